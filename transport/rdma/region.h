#pragma once

#include <errand/transport/link_memory.h>
#include <errand/transport/rdma/handles.h>
#include <errand/transport/rdma/pin_budget.h>

namespace errand::detail {

/// Pinned memory that a device knows. Once this has been destroyed, neither the device nor a peer can reach
/// it.
class Region : Immovable {
 public:
  Region(Owned<ibv_mr> region, Bytes bytes, int access, PinBudget& budget, size_t chargedBytes)
      : region_(std::move(region)),
        bytes_(bytes),
        access_(access),
        budget_(budget),
        chargedBytes_(chargedBytes) {}
  ~Region() {
    region_.reset();
    budget_.giveBack(chargedBytes_);
  }

  ibv_mr* get() const { return region_.get(); }
  size_t size() const { return bytes_.size(); }
  bool allowsWindows() const { return (access_ & IBV_ACCESS_MW_BIND) != 0; }
  uint32_t localKey() const { return region_->lkey; }
  uint32_t remoteKey() const { return region_->rkey; }
  /// As many of the first of `wanted` as lie in it.
  Bytes cover(Bytes wanted) const {
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(wanted.data()) - reinterpret_cast<uintptr_t>(bytes_.data());
    return wanted.first(offset < bytes_.size() ? std::min(wanted.size(), bytes_.size() - offset) : 0);
  }

 private:
  Owned<ibv_mr> region_;
  const Bytes bytes_;
  const int access_;
  PinBudget& budget_;
  const size_t chargedBytes_;
};

/// Some of a region. Without one, it stands for none.
struct Pinned {
  Bytes bytes{};
  std::shared_ptr<Region> region = nullptr;
};

/// The words of a RemoteKey on an RDMA link. The size and the rights let the initiator refuse a mistake that
/// the device would answer by failing the queue pair.
struct RegionKey {
  uint64_t address = 0;
  uint32_t remoteKey = 0;
  Rights rights = 0;
  /// The rail to read it through, and which opening of that. Both are 0 for the one that carries the
  /// messages.
  uint8_t rail = 0;
  uint16_t generation = 0;
  uint64_t sizeBytes = 0;
};
static_assert(sizeof(RegionKey) == sizeof(RemoteKey));

/// As ibv_access_flags, the remote ones alone.
inline int remoteAccessFor(Rights rights) {
  return ((rights & kMayRead) != 0 ? IBV_ACCESS_REMOTE_READ : 0) |
         ((rights & kMayWrite) != 0 ? IBV_ACCESS_REMOTE_WRITE : 0) |
         ((rights & kMayUpdateAtomically) != 0 ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}
inline bool allowsChange(Rights rights) { return (rights & (kMayWrite | kMayUpdateAtomically)) != 0; }

/// How much more may be asked of the kernel before the loop should have a turn: a few milliseconds' worth.
class KernelAllowance {
 public:
  /// Stable memory is pinned in steps of this size.
  static constexpr size_t kStepBytes = 16 << 20;

  bool left() const { return spentBytes_ < kStepBytes; }
  /// For one call, which pins that much.
  void spend(size_t sizeBytes) { spentBytes_ += std::max(sizeBytes, kStepBytes / kCalls); }

 private:
  static constexpr size_t kCalls = 32;

  size_t spentBytes_ = 0;
};

}  // namespace errand::detail
