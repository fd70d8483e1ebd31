#pragma once

#include <errand/transport/base/shelf.h>
#include <errand/transport/base/types.h>

namespace errand::detail {

class OutgoingCall;

/// Plain calls that have ended, kept as objects: destroying one and making another is a tenth of a call's
/// cost.
class SpareCalls : Immovable {
 public:
  struct Link {
    Link* nextSpare = nullptr;
  };

  SpareCalls() = default;
  ~SpareCalls();

  /// Null if there is none.
  OutgoingCall* take();
  bool hasRoom() const { return count_ < kMostCalls; }
  /// It must have no owner, and refer to no node.
  void give(OutgoingCall& call);
  /// Frees those that have not been needed since the last call.
  void trim();

 private:
  static constexpr size_t kMostCalls = 16384;

  OutgoingCall& revive(Link& link);

  Shelf<Link> shelf_;
  size_t count_ = 0;
};

}  // namespace errand::detail
