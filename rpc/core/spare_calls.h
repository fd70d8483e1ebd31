#pragma once

#include <errand/transport/base/block_pool.h>

#include <memory>

namespace errand::detail {

struct SpareLink {
  SpareLink* nextFree = nullptr;
};

/// Plain calls that have ended, kept as objects: destroying one and making another is a tenth of a call's
/// cost. A Call is a SpareLink in a pool's block. `Call::guard` hides it from use while it is here, and is
/// static because UBSan reads an object on every member call.
template <class Call>
class SpareCalls : Immovable {
 public:
  SpareCalls() = default;
  ~SpareCalls() {
    while (Call* call = take()) discard(*call);
  }

  /// Null if there is none.
  Call* take() {
    SpareLink* link = freeList_.take();
    return link != nullptr ? &revive(*link) : nullptr;
  }
  bool hasRoom() const { return count_ < kMostCalls; }
  /// It must have no owner, and must not keep its node alive.
  void give(Call& call) {
    ++count_;
    freeList_.give(&call);
    Call::guard(call, true);
  }
  /// Frees those that have not been needed since the last call.
  void trim() {
    freeList_.trim([this](SpareLink* link) { discard(revive(*link)); });
  }

 private:
  static constexpr size_t kMostCalls = 16384;

  Call& revive(SpareLink& link) {
    --count_;
    auto& call = static_cast<Call&>(link);
    Call::guard(call, false);
    return call;
  }
  static void discard(Call& call) {
    std::destroy_at(&call);
    BlockPool::deallocate(&call);
  }

  FreeList<SpareLink> freeList_;
  size_t count_ = 0;
};

}  // namespace errand::detail
