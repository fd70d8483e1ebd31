#include <errand/transport/rdma/memory_domain.h>

#include <errand/transport/base/text.h>
#include <errand/transport/memory/buffer_pool.h>

#include <cerrno>

namespace errand::detail {
namespace {

struct RegionGrant final : MemoryGrant {
  std::shared_ptr<Region> region;
};

size_t bytesInPagesOf(Bytes bytes) {
  return roundUp(reinterpret_cast<uintptr_t>(bytes.data()) % pageBytes() + bytes.size(), pageBytes());
}

int accessFor(Rights rights) {
  int access = 0;
  if ((rights & kMayRead) != 0) access |= IBV_ACCESS_REMOTE_READ;
  if ((rights & kMayWrite) != 0) access |= IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE;
  if ((rights & kMayUpdateAtomically) != 0) access |= IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_LOCAL_WRITE;
  return access;
}

}  // namespace

Region::~Region() {
  ibv_dereg_mr(region_);
  budget_.giveBack(chargedBytes_);
}

MemoryDomain::MemoryDomain(Loop& loop, PinBudget& budget, Owned<ibv_pd> domain)
    : counters_(loop.counters()),
      budget_(budget),
      stable_(loop.buffers().stableMemory()),
      domain_(std::move(domain)) {
  stable_.observe(*this);
}

MemoryDomain::~MemoryDomain() {
  // Under the lock, so that no other thread frees a Buffer that is still registered.
  const std::lock_guard lock(stable_.mutex());
  cache_.clear();
  stable_.forget(*this);
}

Result<std::shared_ptr<Region>> MemoryDomain::pin(Bytes bytes, int access, uint64_t address) {
  if (address == 0) address = reinterpret_cast<uintptr_t>(bytes.data());
  const size_t chargedBytes = bytesInPagesOf(bytes);
  while (!budget_.tryTake(chargedBytes)) {
    if (chargedBytes > budget_.limitBytes() || !evictOne()) return budget_.shortage(chargedBytes);
  }
  for (bool retried = false;; retried = true) {
    if (ibv_mr* region =
            ibv_reg_mr_iova2(get(), const_cast<std::byte*>(bytes.data()), bytes.size(), address, access)) {
      ++counters_.rdmaRegistrations;
      return std::make_shared<Region>(region, budget_, chargedBytes);
    }
    const int error = errno;
    // The kernel's limit is for the whole process, so it can be met within the budget.
    bool evicted = false;
    while (error == ENOMEM && !retried && evictOne()) evicted = true;
    if (evicted) continue;
    budget_.giveBack(chargedBytes);
    return pinningError(concat("pinning ", formatBytes(bytes.size())), error);
  }
}

std::shared_ptr<Region> MemoryDomain::cachedRegistration(Bytes bytes, bool writable) {
  const std::lock_guard lock(stable_.mutex());
  const StableMemory::Range* range = stable_.find(bytes);
  if (range == nullptr) return nullptr;
  auto cached = cache_.find(range->bytes.data());
  if (cached == cache_.end()) {
    auto region = pin(range->bytes, IBV_ACCESS_LOCAL_WRITE);
    const bool readOnly = !region && region.error().code() != ErrorCode::Overloaded && range->requested;
    if (readOnly) region = pin(range->bytes, 0);
    if (!region) return nullptr;
    cached = cache_
                 .emplace(range->bytes.data(),
                          CachedRegistration{*std::move(region), !readOnly, range->requested, 0})
                 .first;
  }
  cached->second.lastUse = ++uses_;
  return cached->second.writable || !writable ? cached->second.region : nullptr;
}

bool MemoryDomain::evictOne() {
  const std::lock_guard lock(stable_.mutex());
  auto oldest = cache_.end();
  for (auto it = cache_.begin(); it != cache_.end(); ++it) {
    if (it->second.requested || it->second.region.use_count() > 1) continue;
    if (oldest == cache_.end() || it->second.lastUse < oldest->second.lastUse) oldest = it;
  }
  if (oldest == cache_.end()) return false;
  cache_.erase(oldest);
  return true;
}

Result<std::unique_ptr<MemoryGrant>> MemoryDomain::expose(Bytes bytes, Rights rights, uint64_t address) {
  auto region = pin(bytes, accessFor(rights), address);
  if (!region) return region.error();
  auto grant = std::make_unique<RegionGrant>();
  grant->key = std::bit_cast<RemoteKey>(RegionKey{address, (*region)->remoteKey(), rights, bytes.size()});
  grant->region = *std::move(region);
  return std::unique_ptr<MemoryGrant>(std::move(grant));
}

}  // namespace errand::detail
