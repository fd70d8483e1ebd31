#include <errand/transport/rdma/device_registrations.h>

#include <errand/transport/base/text.h>

#include <cerrno>

namespace errand::detail {
namespace {

// A registration keeps a device's memory from being reused, so one that has been freed must not wait for
// long.
constexpr Duration kSweepInterval = std::chrono::seconds(2);

}  // namespace

Result<std::shared_ptr<Region>> DeviceRegistrations::pin(DeviceKind& kind,
                                                         const DeviceKind::Allocation& allocation,
                                                         Bytes bytes, int access, uint64_t address) {
  Owned<ibv_mr> region;
  const Result<int> exported = kind.exportDmaBuf(allocation);
  Status dmaBuf = exported.status();
  if (exported) {
    const Fd file(*exported);
    // The kernel refuses that flag here.
    region.reset(ibv_reg_dmabuf_mr(domain_, bytes.data() - allocation.bytes.data(), bytes.size(), address,
                                   file.get(), access & ~IBV_ACCESS_MW_BIND));
    if (!region) dmaBuf = systemError("ibv_reg_dmabuf_mr", errno);
  }
  if (!region) {
    Status peerMemory = kind.prepareForPeerMemory(allocation);
    if (peerMemory) {
      region.reset(
          ibv_reg_mr_iova2(domain_, const_cast<std::byte*>(bytes.data()), bytes.size(), address, access));
      if (!region) peerMemory = systemError("ibv_reg_mr", errno);
    }
    if (!region) {
      return Error(ErrorCode::Unimplemented,
                   concat("the card cannot reach the device's memory (", dmaBuf.error().message(), "; ",
                          peerMemory.error().message(), ")"));
    }
  }
  ++loop_.counters().rdmaRegistrations;
  return std::make_shared<Region>(std::move(region), bytes, access & ~IBV_ACCESS_MW_BIND, budget_, 0);
}

Result<std::shared_ptr<Region>> DeviceRegistrations::pin(DeviceKind& kind, Bytes bytes, int access,
                                                         uint64_t address) {
  const auto allocation = kind.allocationOf(bytes);
  if (!allocation) return allocation.error();
  return pin(kind, *allocation, bytes, access, address);
}

Result<std::shared_ptr<Region>> DeviceRegistrations::lasting(DeviceKind& kind, Bytes bytes,
                                                             KernelAllowance& allowance) {
  const auto allocation = kind.allocationOf(bytes);
  if (!allocation) return allocation.error();
  const Bytes whole = allocation->bytes;
  auto found = entries_.find({allocation->id, whole.data()});
  if (found == entries_.end()) {
    auto region = pin(kind, *allocation, whole, access_, reinterpret_cast<uintptr_t>(whole.data()));
    // The window through which the bus sees a device is small, and what has been freed may be filling it.
    if (const size_t before = entries_.size(); !region && (dropFreed(), entries_.size() < before))
      region = pin(kind, *allocation, whole, access_, reinterpret_cast<uintptr_t>(whole.data()));
    allowance.spend(whole.size());
    auto exists = region ? kind.watch(*allocation) : nullptr;
    found =
        entries_.emplace(std::pair(allocation->id, whole.data()), Entry{std::move(region), std::move(exists)})
            .first;
    if (!running()) loop_.startTimer(*this, kSweepInterval);
  }
  // A failure is forgotten soon, however often it is met.
  found->second.usedLately |= found->second.region.ok();
  return found->second.region;
}

void DeviceRegistrations::dropFreed() {
  std::erase_if(entries_, [](const auto& entry) { return entry.second.exists && !entry.second.exists(); });
}

void DeviceRegistrations::run() {
  dropFreed();
  std::erase_if(entries_, [](const auto& entry) { return !entry.second.exists && !entry.second.usedLately; });
  for (auto& [key, entry] : entries_) entry.usedLately = entry.region && entry.region->use_count() > 1;
  if (!entries_.empty()) loop_.startTimer(*this, kSweepInterval);
}

}  // namespace errand::detail
