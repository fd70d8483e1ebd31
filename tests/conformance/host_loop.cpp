#include "host_loop.h"

#include <errand/rpc/asio.h>
#include <errand/rpc/libevent.h>
#include <errand/rpc/libuv.h>

#include <boost/asio/steady_timer.hpp>

namespace errand::test {
namespace {

using std::chrono::milliseconds;

class LibeventLoop final : public HostLoop {
 public:
  ~LibeventLoop() override {
    event_free(timer_);
    if (event_base_get_num_events(base_, EVENT_BASE_COUNT_ADDED | EVENT_BASE_COUNT_ACTIVE) != 0) abort();
    event_base_free(base_);
  }

  std::shared_ptr<void> drive(Node& node) override { return std::make_shared<LibeventDriver>(node, base_); }
  std::shared_ptr<void> drive(Worker& worker) override {
    return std::make_shared<LibeventDriver>(worker, base_);
  }

  void after(milliseconds delay, std::function<void()> callback) override {
    callback_ = std::move(callback);
    const timeval wait{delay.count() / 1000, delay.count() % 1000 * 1000};
    event_add(timer_, &wait);
  }
  void run() override { event_base_dispatch(base_); }
  void runOnce() override { event_base_loop(base_, EVLOOP_ONCE); }
  void stop() override { event_base_loopbreak(base_); }

 private:
  static void onTimer(evutil_socket_t, short, void* self) {
    std::exchange(static_cast<LibeventLoop*>(self)->callback_, nullptr)();
  }

  event_base* base_ = event_base_new();
  event* timer_ = evtimer_new(base_, onTimer, this);
  std::function<void()> callback_;
};

class AsioLoop final : public HostLoop {
 public:
  std::shared_ptr<void> drive(Node& node) override { return std::make_shared<AsioDriver>(node, context_); }
  std::shared_ptr<void> drive(Worker& worker) override {
    return std::make_shared<AsioDriver>(worker, context_);
  }

  void after(milliseconds delay, std::function<void()> callback) override {
    timer_.expires_after(delay);
    timer_.async_wait([callback = std::move(callback)](const boost::system::error_code& problem) {
      if (!problem) callback();
    });
  }
  void run() override {
    context_.restart();
    context_.run();
  }
  void runOnce() override {
    context_.restart();
    context_.run_one();
  }
  void stop() override { context_.stop(); }

 private:
  boost::asio::io_context context_;
  boost::asio::steady_timer timer_{context_};
};

class LibuvLoop final : public HostLoop {
 public:
  LibuvLoop() {
    uv_loop_init(&loop_);
    uv_timer_init(&loop_, &timer_);
    timer_.data = this;
  }
  ~LibuvLoop() override {
    uv_close(reinterpret_cast<uv_handle_t*>(&timer_), nullptr);
    uv_run(&loop_, UV_RUN_NOWAIT);
    if (uv_loop_close(&loop_) != 0) abort();
  }

  std::shared_ptr<void> drive(Node& node) override { return std::make_shared<LibuvDriver>(node, &loop_); }
  std::shared_ptr<void> drive(Worker& worker) override {
    return std::make_shared<LibuvDriver>(worker, &loop_);
  }

  void after(milliseconds delay, std::function<void()> callback) override {
    callback_ = std::move(callback);
    uv_update_time(&loop_);
    uv_timer_start(&timer_, onTimer, delay.count(), 0);
  }
  void run() override { uv_run(&loop_, UV_RUN_DEFAULT); }
  void runOnce() override {
    once_ = true;
    uv_run(&loop_, UV_RUN_ONCE);
    once_ = false;
  }
  void stop() override { uv_stop(&loop_); }

 private:
  static void onTimer(uv_timer_t* timer) {
    auto& self = *static_cast<LibuvLoop*>(timer->data);
    std::exchange(self.callback_, nullptr)();
    // A timer that is due at the start of a pass would otherwise be followed by a sleep.
    if (self.once_) self.stop();
  }

  uv_loop_t loop_{};
  uv_timer_t timer_{};
  std::function<void()> callback_;
  bool once_ = false;
};

}  // namespace

std::unique_ptr<HostLoop> HostLoop::make(std::string_view name) {
  if (name == "libevent") return std::make_unique<LibeventLoop>();
  if (name == "asio") return std::make_unique<AsioLoop>();
  if (name == "libuv") return std::make_unique<LibuvLoop>();
  throw std::invalid_argument("no such loop");
}

}  // namespace errand::test
