#pragma once

#include <errand/rpc/driver.h>

#include <uv.h>

namespace errand {

/// Runs a node or a worker from the host's `uv_loop_t`, for as long as it and this exist. It waits as
/// `Options::waiting` says, and gives way to the host's own handles after each turn or slice of a spin.
///
/// Destroying it closes its two handles, so do that before any `uv_walk` that closes them all, and run the
/// loop once more before `uv_loop_close`.
class LibuvDriver {
 public:
  LibuvDriver(Drivable auto& driven, uv_loop_t* loop)
      : again_(open<uv_idle_t>([&](uv_idle_t* handle) { return uv_idle_init(loop, handle); })),
        driver_(driven, [this] { runSoon(); }),
        readable_(open<uv_poll_t>(
            [&](uv_poll_t* handle) { return uv_poll_init(loop, handle, driver_.descriptor()); })) {
    check(uv_poll_start(readable_.get(), UV_READABLE, [](uv_poll_t* handle, int, int) {
      static_cast<LibuvDriver*>(handle->data)->service();
    }));
    runSoon();
  }

 private:
  // libuv uses a handle's memory until a later pass of the loop says that it is closed.
  template <class Kind>
  struct Close {
    void operator()(Kind* handle) const {
      uv_close(reinterpret_cast<uv_handle_t*>(handle),
               [](uv_handle_t* closed) { delete reinterpret_cast<Kind*>(closed); });
    }
  };
  template <class Kind>
  using Handle = std::unique_ptr<Kind, Close<Kind>>;

  static void check(int status) {
    if (status == 0) return;
    throw Exception(ErrorCode::Failed,
                    std::string("libuv cannot watch Errand's descriptor: ") + uv_strerror(status));
  }

  template <class Kind, class Init>
  Handle<Kind> open(Init init) {
    auto handle = std::make_unique<Kind>();
    check(init(handle.get()));
    handle->data = this;
    return Handle<Kind>(handle.release());
  }

  // An idle handle, since libuv would run a zero timer again without polling the host's own.
  void runSoon() {
    uv_idle_start(again_.get(), [](uv_idle_t* handle) {
      uv_idle_stop(handle);
      static_cast<LibuvDriver*>(handle->data)->service();
    });
  }

  void service() {
    if (driver_.finished()) return readable_.reset();
    driver_.service();
  }

  Handle<uv_idle_t> again_;
  detail::Driver driver_;
  Handle<uv_poll_t> readable_;
};

}  // namespace errand
