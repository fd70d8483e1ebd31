#pragma once

#include <errand/rpc/node.h>

namespace errand::detail {

/// What every loop driver does, whatever the loop. The node may go before it, and either may go in a
/// callback.
class Driver : Immovable {
 public:
  /// `again` asks the host to call `service` soon, after its other work. Throws if the node has a driver.
  Driver(Node& node, std::function<void()> again);
  ~Driver();

  int descriptor() const;
  /// Call when the descriptor is readable, and when asked to. This object may be gone when it returns.
  void service();
  /// Once true, the host should stop watching the descriptor.
  bool nodeIsGone() const { return scheduler_->finished(); }

 private:
  Rc<Scheduler> scheduler_;
};

}  // namespace errand::detail
