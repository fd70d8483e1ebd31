#include <errand/transport/rdma/memory_domain.h>

#include <errand/transport/base/text.h>
#include <errand/transport/memory/buffer_pool.h>

#include <cerrno>

namespace errand::detail {
namespace {

size_t offsetInPage(const std::byte* address) { return reinterpret_cast<uintptr_t>(address) % pageBytes(); }

}  // namespace

MemoryDomain::MemoryDomain(Loop& loop, PinBudget& budget, Owned<ibv_pd> domain, bool hasWindows)
    : counters_(loop.counters()),
      budget_(budget),
      stable_(loop.buffers().stableMemory()),
      domain_(std::move(domain)),
      relaxed_(loop.options().rdmaRelaxedOrdering ? IBV_ACCESS_RELAXED_ORDERING : 0),
      bindable_(hasWindows ? IBV_ACCESS_MW_BIND : 0),
      devices_(loop, budget, domain_.get(), accessFor({.writable = true}) | bindable_) {
  stable_.observe(*this);
  budget_.domains().pushBack(*this);
}

MemoryDomain::~MemoryDomain() {
  // Under the lock, so that no other thread frees a Buffer that is still registered.
  const std::lock_guard lock(stable_.mutex());
  cache_.clear();
  stable_.forget(*this);
}

Result<std::shared_ptr<Region>> MemoryDomain::pin(Bytes bytes, int access, uint64_t address) {
  if (address == 0) address = reinterpret_cast<uintptr_t>(bytes.data());
  const size_t chargedBytes = roundUp(offsetInPage(bytes.data()) + bytes.size(), pageBytes());
  while (!budget_.tryTake(chargedBytes)) {
    if (chargedBytes > budget_.limitBytes() || !evictOne()) return budget_.shortage(chargedBytes);
  }
  for (bool retried = false;; retried = true) {
    if (Owned<ibv_mr> region{
            ibv_reg_mr_iova2(get(), const_cast<std::byte*>(bytes.data()), bytes.size(), address, access)}) {
      ++counters_.rdmaRegistrations;
      return std::make_shared<Region>(std::move(region), bytes, access, budget_, chargedBytes);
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

bool MemoryDomain::isStable(Bytes bytes) {
  const std::lock_guard lock(stable_.mutex());
  return stable_.find(bytes) != nullptr;
}

Pinned MemoryDomain::lasting(Bytes bytes, Use use, KernelAllowance& allowance) {
  constexpr size_t kStepBytes = KernelAllowance::kStepBytes;
  const std::lock_guard lock(stable_.mutex());
  const StableMemory::Range* range = stable_.find(bytes);
  if (range == nullptr) return {};
  // Steps meet between pages, so that no word lies in two.
  const Bytes whole = range->bytes;
  const size_t lead = offsetInPage(whole.data());
  const size_t number = (lead + (bytes.data() - whole.data())) / kStepBytes;
  const Step step(whole.data(), number, use.strict && relaxed_ != 0);
  auto cached = cache_.find(step);
  if (cached == cache_.end()) {
    if (!allowance.left()) return {};
    const size_t begin = std::max(number * kStepBytes, lead) - lead;
    const Bytes part = whole.first(std::min(whole.size(), (number + 1) * kStepBytes - lead)).subspan(begin);
    auto region = pin(part, accessFor({true, use.strict}) | bindable_);
    const bool readOnly = !region && region.error().code() != ErrorCode::Overloaded && range->requested;
    // The kernel wants to write to whatever a window could be bound to.
    if (readOnly) region = pin(part, accessFor({false, use.strict}));
    if (!region) return {};
    allowance.spend(part.size());
    // A region that fits the budget once need not fit it once for each card.
    const bool evictable = !range->requested || whole.size() > budget_.limitBytes() || isKeptOnAnyCard(step);
    cached = cache_.emplace(step, CachedRegistration{*std::move(region), !readOnly, evictable, 0}).first;
  }
  CachedRegistration& found = cached->second;
  found.lastUse = budget_.nextUse();
  return found.writable || !use.writable ? Pinned{found.region->cover(bytes), found.region} : Pinned();
}

std::shared_ptr<Region> MemoryDomain::cachedRegistration(Bytes bytes, bool writable) {
  KernelAllowance allowance;
  Pinned found = lasting(bytes, {writable}, allowance);
  return found.bytes.size() == bytes.size() ? std::move(found.region) : nullptr;
}

// Whoever holds one has kept its memory mapped ever since it was made, so it cannot be stale.
Result<std::shared_ptr<Region>> MemoryDomain::shared(Bytes bytes, Use use) {
  if (shared_.size() > 2 * sharedAfterSweep_) {
    std::erase_if(shared_, [](const auto& entry) { return entry.second.expired(); });
    sharedAfterSweep_ = shared_.size();
  }
  std::weak_ptr<Region>& known = shared_[{bytes.data(), bytes.size(), use.writable}];
  if (auto region = known.lock()) return region;
  auto region = pin(bytes, accessFor(use) | bindable_);
  if (!region && !use.writable && region.error().code() != ErrorCode::Overloaded)
    region = pin(bytes, accessFor(use));
  if (region) known = *region;
  return region;
}

bool MemoryDomain::isKeptOnAnyCard(const Step& step) {
  for (const MemoryDomain& domain : budget_.domains()) {
    const auto found = domain.cache_.find(step);
    if (found != domain.cache_.end() && !found->second.evictable) return true;
  }
  return false;
}

// The domains of one budget are those of one node, so one mutex guards all their caches.
bool MemoryDomain::evictOne() {
  const std::lock_guard lock(stable_.mutex());
  MemoryDomain* owner = nullptr;
  auto oldest = cache_.end();
  for (MemoryDomain& domain : budget_.domains()) {
    for (auto it = domain.cache_.begin(); it != domain.cache_.end(); ++it) {
      if (!it->second.evictable || it->second.region.use_count() > 1) continue;
      if (owner != nullptr && it->second.lastUse >= oldest->second.lastUse) continue;
      owner = &domain;
      oldest = it;
    }
  }
  if (owner == nullptr) return false;
  owner->cache_.erase(oldest);
  return true;
}

void MemoryDomain::onGone(const std::byte* start) {
  cache_.erase(cache_.lower_bound({start, 0, false}), cache_.lower_bound({start, SIZE_MAX, false}));
}

}  // namespace errand::detail
