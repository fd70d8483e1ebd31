#pragma once

#include <errand/transport/base/block_pool.h>

namespace errand::detail {

class IncomingCall;
class Scheduler;

/// Where a node's IncomingCalls come from. The next is constructed when one goes, after its reply has left,
/// so that a call which comes alone does not wait for that.
class BlankCall : Immovable {
 public:
  BlankCall() = default;
  ~BlankCall();

  IncomingCall* take(Scheduler& node);
  /// Destroys it.
  void give(IncomingCall* call);

 private:
  IncomingCall* blank_ = nullptr;
};

}  // namespace errand::detail
