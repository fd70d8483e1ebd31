#pragma once

#include <errand/transport/loop.h>
#include <errand/transport/rdma/region.h>

#include <map>

namespace errand::detail {

/// The memory of other devices, such as GPUs, in one protection domain. Each allocation is registered once,
/// by dma-buf or else through a peer-memory module. None of it counts against the budget for pinning.
class DeviceRegistrations final : Timer, Immovable {
 public:
  /// `access` is for the lasting registrations.
  DeviceRegistrations(Loop& loop, PinBudget& budget, ibv_pd* domain, int access)
      : loop_(loop), budget_(budget), domain_(domain), access_(access) {}

  /// The registration of the allocation that holds `bytes`, made now if need be.
  Result<std::shared_ptr<Region>> lasting(DeviceKind& kind, Bytes bytes, KernelAllowance& allowance);
  /// As MemoryDomain::pin.
  Result<std::shared_ptr<Region>> pin(DeviceKind& kind, Bytes bytes, int access, uint64_t address);

 private:
  struct Entry {
    Result<std::shared_ptr<Region>> region;
    std::function<bool()> exists;
    bool usedLately = true;
  };

  Result<std::shared_ptr<Region>> pin(DeviceKind& kind, const DeviceKind::Allocation& allocation, Bytes bytes,
                                      int access, uint64_t address);
  void dropFreed();
  void run() override;

  Loop& loop_;
  PinBudget& budget_;
  ibv_pd* const domain_;
  const int access_;
  /// By the allocation's id and address.
  std::map<std::pair<uint64_t, const std::byte*>, Entry> entries_;
};

}  // namespace errand::detail
