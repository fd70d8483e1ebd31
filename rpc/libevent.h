#pragma once

#include <errand/rpc/driver.h>

#include <event2/event.h>

namespace errand {

/// Runs a node or a worker from the host's `event_base`, for as long as it and this exist. It waits as
/// `Options::waiting` says, and gives way to the host's own events after each turn or slice of a spin. It
/// must be destroyed before the base.
class LibeventDriver {
 public:
  LibeventDriver(Drivable auto& driven, event_base* base)
      : again_(checked(event_new(base, -1, 0, onEvent, this))), driver_(driven, [this] { runSoon(); }) {
    readable_.reset(checked(event_new(base, driver_.descriptor(), EV_READ | EV_PERSIST, onEvent, this)));
    if (event_add(readable_.get(), nullptr) != 0)
      throw Exception(ErrorCode::Failed, "libevent cannot watch Errand's descriptor");
    runSoon();
  }

 private:
  struct Free {
    void operator()(event* e) const { event_free(e); }
  };

  static event* checked(event* e) {
    if (e == nullptr) throw Exception(ErrorCode::Failed, "libevent cannot make an event");
    return e;
  }

  // A zero timeout, since libevent would run an activated event again without polling the host's own.
  void runSoon() {
    const timeval now{};
    event_add(again_.get(), &now);
  }

  static void onEvent(evutil_socket_t, short, void* argument) {
    auto& self = *static_cast<LibeventDriver*>(argument);
    if (self.driver_.finished()) return self.readable_.reset();
    self.driver_.service();
  }

  std::unique_ptr<event, Free> again_;
  detail::Driver driver_;
  std::unique_ptr<event, Free> readable_;
};

}  // namespace errand
