#pragma once

#include <errand/transport/link.h>
#include <errand/transport/loop.h>
#include <errand/transport/memory/stable_memory.h>
#include <errand/transport/rdma/handles.h>
#include <errand/transport/rdma/pin_budget.h>

namespace errand::detail {

/// Below this, copying costs less than the two system calls that pin and unpin.
inline constexpr size_t kPinningPaysBytes = 32 << 10;

/// Pinned memory that a device knows. Once this has been destroyed, neither the device nor a peer can reach
/// it.
class Region : Immovable {
 public:
  Region(ibv_mr* region, PinBudget& budget, size_t chargedBytes)
      : region_(region), budget_(budget), chargedBytes_(chargedBytes) {}
  ~Region();

  uint32_t localKey() const { return region_->lkey; }
  uint32_t remoteKey() const { return region_->rkey; }

 private:
  ibv_mr* const region_;
  PinBudget& budget_;
  const size_t chargedBytes_;
};

/// The words of a RemoteKey on an RDMA link. The size and the rights let the initiator refuse a mistake that
/// the device would answer by failing the queue pair.
struct RegionKey {
  uint64_t address;
  uint32_t remoteKey;
  uint32_t rights;
  uint64_t sizeBytes;
};
static_assert(sizeof(RegionKey) == sizeof(RemoteKey));

/// A protection domain and what is registered in it. Only grants have remote rights.
class MemoryDomain final : StableMemory::Observer, Immovable {
 public:
  MemoryDomain(Loop& loop, PinBudget& budget, Owned<ibv_pd> domain);
  ~MemoryDomain();

  ibv_pd* get() const { return domain_.get(); }

  /// Registers exactly `bytes`, with ibv_access_flags. Idle Buffers make way if need be.
  Result<std::shared_ptr<Region>> pin(Bytes bytes, int access, uint64_t address = 0);
  /// The cached registration that covers `bytes`, made now if need be. Null if the memory is not stable, or
  /// the whole of its range cannot be pinned.
  std::shared_ptr<Region> cachedRegistration(Bytes bytes, bool writable);
  Result<std::unique_ptr<MemoryGrant>> expose(Bytes bytes, Rights rights, uint64_t address);

 private:
  struct CachedRegistration {
    std::shared_ptr<Region> region;
    bool writable;
    bool requested;
    uint64_t lastUse;
  };

  bool evictOne();
  void onGone(const std::byte* start) override { cache_.erase(start); }

  Counters& counters_;
  PinBudget& budget_;
  StableMemory& stable_;
  const Owned<ibv_pd> domain_;
  std::map<const std::byte*, CachedRegistration> cache_;  // Under the mutex of `stable_`.
  uint64_t uses_ = 0;
};

}  // namespace errand::detail
