#pragma once

#include <errand/rpc/node.h>

#include <functional>

namespace errand {

class Worker;

/// What a loop driver can run. It has one driver at most: making a second throws.
template <class T>
concept Drivable = std::is_convertible_v<T*, Node*> || std::is_convertible_v<T*, Worker*>;

namespace detail {

/// What every loop driver does, whatever the loop. The node or worker may go before it, and either may go in
/// a callback.
class Driver : Immovable {
 public:
  /// `again` asks the host to call `service` soon, after its other work.
  Driver(Node& node, std::function<void()> again);
  Driver(Worker& worker, std::function<void()> again);
  ~Driver();

  int descriptor() const;
  /// Call when the descriptor is readable, and when asked to. This object may be gone when it returns.
  void service() { service_(*core_); }
  /// Once true, the host should stop watching the descriptor.
  bool finished() const { return finished_(*core_); }

 private:
  template <class Core>
  Driver(Core& core, const char* ifTaken, std::function<void()> again);

  const Rc<Counted> core_;
  Loop& loop_;
  void (*const service_)(Counted& core);
  bool (*const finished_)(Counted& core);
};

}  // namespace detail
}  // namespace errand
