#pragma once

#include <errand/transport/link.h>
#include <errand/transport/loop.h>
#include <errand/transport/memory/stable_memory.h>
#include <errand/transport/rdma/device_registrations.h>

namespace errand::detail {

/// Below this, copying costs less than the two system calls that pin and unpin.
inline constexpr size_t kPinningPaysBytes = 32 << 10;

/// A protection domain and what is registered in it. Lasting registrations have no remote rights.
class MemoryDomain final : public Listed<MemoryDomain>, StableMemory::Observer, Immovable {
 public:
  struct Use {
    bool writable = false;
    /// Accesses must reach it in order, as `fence` promises of regions that are exposed.
    bool strict = false;
  };

  MemoryDomain(Loop& loop, PinBudget& budget, Owned<ibv_pd> domain, bool hasWindows);
  ~MemoryDomain();

  ibv_pd* get() const { return domain_.get(); }
  DeviceRegistrations& devices() { return devices_; }
  /// As ibv_access_flags.
  int accessFor(Use use) const {
    return (use.writable ? IBV_ACCESS_LOCAL_WRITE : 0) | (use.strict ? 0 : relaxed_);
  }

  /// Registers exactly `bytes`, with ibv_access_flags. Idle Buffers make way if need be, on any card. The
  /// device knows them by `address`, unless that is 0.
  Result<std::shared_ptr<Region>> pin(Bytes bytes, int access, uint64_t address = 0);

  bool isStable(Bytes bytes);
  /// The first of `bytes`, in the lasting registration of their step, which is made now if need be. None if
  /// the memory is not stable, or the step cannot be pinned, or the allowance is spent.
  Pinned lasting(Bytes bytes, Use use, KernelAllowance& allowance);
  /// The same, if it has all of `bytes`. Otherwise null.
  std::shared_ptr<Region> cachedRegistration(Bytes bytes, bool writable);
  /// A registration of exactly `bytes` to bind windows to, shared by all who ask while it is in use.
  Result<std::shared_ptr<Region>> shared(Bytes bytes, Use use);

 private:
  struct CachedRegistration {
    std::shared_ptr<Region> region;
    bool writable;
    bool evictable;
    uint64_t lastUse;
  };
  /// The start of a range, the number of a step, and whether it is strict.
  using Step = std::tuple<const std::byte*, size_t, bool>;

  bool isKeptOnAnyCard(const Step& step);
  bool evictOne();
  void onGone(const std::byte* start) override;

  Counters& counters_;
  PinBudget& budget_;
  StableMemory& stable_;
  const Owned<ibv_pd> domain_;
  const int relaxed_;
  const int bindable_;
  std::map<Step, CachedRegistration> cache_;  // Under the mutex of `stable_`.
  std::map<std::tuple<const std::byte*, size_t, bool>, std::weak_ptr<Region>> shared_;
  size_t sharedAfterSweep_ = 0;
  DeviceRegistrations devices_;
};

}  // namespace errand::detail
