#pragma once

#include <errand/rpc/libevent.h>
#include <errand/rpc/node.h>

#include <memory>
#include <optional>

namespace errand::cli {

/// Drives a node from a libevent loop with the default settings, as a host would.
class HostLoop {
 public:
  explicit HostLoop(Node& node) : driver_(node, base_.get()) {}

  void run() {
    if (event_base_dispatch(base_.get()) != 0) throw Exception(ErrorCode::Failed, "libevent's loop failed");
  }

  template <class T>
  Result<T> runUntil(Pending<T> pending) {
    std::optional<Result<T>> outcome;
    pending.then([&](Result<T> result) {
      outcome.emplace(std::move(result));
      event_base_loopbreak(base_.get());
    });
    run();
    return std::move(outcome).value();
  }

 private:
  static event_base* newBase() {
    if (event_base* base = event_base_new()) return base;
    throw Exception(ErrorCode::Failed, "libevent cannot make a loop");
  }

  std::unique_ptr<event_base, decltype(&event_base_free)> base_{newBase(), event_base_free};
  LibeventDriver driver_;
};

}  // namespace errand::cli
