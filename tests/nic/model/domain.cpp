#include "domain.h"

#include <infiniband/mlx5dv.h>
#include <sys/mman.h>

#include <algorithm>
#include <cinttypes>

#include "key_change.h"
#include "report.h"

namespace nic {
namespace {

constexpr uint32_t kRemoteChange = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr int kMaxDepth = 3;

bool isRelaxed(const Domain::Region& region) { return (region.access & IBV_ACCESS_RELAXED_ORDERING) != 0; }

std::span<uint8_t> pagesOf(const Domain::Region& region) {
  if (region.onDevice || region.view) return {};
  uint64_t pageMask = getpagesize() - 1;
  uint64_t first = region.start & ~pageMask;
  return {reinterpret_cast<uint8_t*>(first), ((region.start + region.length + pageMask) & ~pageMask) - first};
}

// Faults the pages in as pinning would, which fails if they are absent or lack the permission.
bool touch(std::span<uint8_t> pages, bool writable) {
  static const bool kCanPopulate = madvise(nullptr, 0, MADV_POPULATE_READ) == 0;
  if (!kCanPopulate) return msync(pages.data(), pages.size(), MS_ASYNC) == 0;
  return madvise(pages.data(), pages.size(), writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0;
}

}  // namespace

Segment decodeSegment(const uint8_t* bytes) {
  auto segment = load<mlx5_wqe_data_seg>(bytes);
  uint32_t length = be32toh(segment.byte_count);
  return {be64toh(segment.addr), length == 0 ? uint64_t{1} << 31 : length, be32toh(segment.lkey)};
}

uint64_t totalLength(std::span<const Segment> segments) {
  uint64_t total = 0;
  for (const Segment& segment : segments) total += segment.length;
  return total;
}

Domain::~Domain() {
  while (!regions_.empty()) remove(regions_.begin()->first);
  counters.windows -= indirect_.size();
}

void Domain::add(uint32_t key, const Region& region, uint64_t pinLimitBytes) {
  constexpr uint32_t kKnown = kRemoteChange | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                              IBV_ACCESS_MW_BIND | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE;
  bool writable = (region.access & IBV_ACCESS_LOCAL_WRITE) != 0;
  require((region.access & IBV_ACCESS_ON_DEMAND) == 0, EOPNOTSUPP, "on-demand paging is not modelled");
  require((region.access & ~kKnown) == (region.onDevice ? IBV_ACCESS_ZERO_BASED : 0), EINVAL,
          "unknown access flags");
  require(writable || (region.access & kRemoteChange) == 0, EINVAL, "remote write needs local write");
  require(region.onDevice || region.start + region.length > region.start, EINVAL, "bad length");
  require(region.onDevice || (region.start - region.deviceAddress) % getpagesize() == 0, EINVAL,
          "iova has another page offset");
  std::span<uint8_t> pages = pagesOf(region);
  require(pinLimitBytes == 0 || pages.empty() || counters.pinnedBytes + pages.size() <= pinLimitBytes, ENOMEM,
          "past pin_limit_bytes");
  // The kernel pins for writing what a window could be bound to.
  require(touch(pages, writable || (region.access & IBV_ACCESS_MW_BIND) != 0), EFAULT,
          "the memory is not mapped with that access");
  require(regions_.emplace(key, region).second, ENOMEM, "out of keys");
  counters.pinnedBytes += pages.size();
  ++counters.regions;
  ++counters.registrations;
  counters.relaxedRegions += isRelaxed(region) ? 1 : 0;
  counters.largestRegistrationBytes = std::max<uint64_t>(counters.largestRegistrationBytes, pages.size());
}

uint64_t Domain::remove(uint32_t key) {
  Region region = std::move(regions_.extract(key).mapped());
  counters.pinnedBytes -= pagesOf(region).size();
  counters.relaxedRegions -= isRelaxed(region) ? 1 : 0;
  --counters.regions;
  return region.length;
}

void Domain::addIndirect(uint32_t key, uint32_t maxEntries) {
  require(indirect_.emplace(key >> 8, Indirect{key, maxEntries}).second, ENOMEM, "out of keys");
  ++counters.windows;
}

void Domain::removeIndirect(uint32_t key) { counters.windows -= indirect_.erase(key >> 8); }

bool Domain::change(const KeyChange& change, uint32_t qp) {
  auto refuse = [&](const char* why) {
    explain("QP %#x: cannot change key %#x: %s", qp, change.key, why);
    return false;
  };
  auto found = indirect_.find(change.key >> 8);
  if (found == indirect_.end()) return refuse("it is no window or indirect key of this protection domain");
  Indirect next = found->second;
  if (change.checksFree && !next.free) return refuse("it is bound already");
  if (change.checksQp && next.qp != kAnyQp && next.qp != qp)
    return refuse("it is bound to another queue pair");
  if (change.entries > next.maxEntries) return refuse("it has no room for so many entries");
  if (change.entries != 0) {
    std::vector<uint8_t> table = change.inlineTable;
    if (table.empty()) {
      table.resize(change.entries * sizeof(mlx5_wqe_umr_klm_seg));
      if (!gather({&change.table, 1}, 0, table)) return refuse("its list of entries cannot be read");
    }
    next.entries.clear();
    for (size_t at = 0; at < table.size(); at += sizeof(mlx5_wqe_umr_klm_seg)) {
      // An entry is laid out as a data segment, and the list is padded with zeros.
      if (load<uint32_t>(&table[at]) != 0) next.entries.push_back(decodeSegment(&table[at]));
    }
  }
  next.free = change.free.value_or(next.free);
  next.qp = change.qp.value_or(next.qp);
  next.start = change.start.value_or(next.start);
  next.length = change.length.value_or(next.length);
  next.access = (next.access & ~change.accessMask) | (change.access & change.accessMask);
  if (change.variant) next.key = (next.key & ~0xffU) | *change.variant;
  ++(next.free ? counters.invalidations : counters.binds);
  found->second = std::move(next);
  return true;
}

bool Domain::walkKey(const Segment& range, uint32_t access, uint32_t qp, const Visit& visit,
                     int depth) const {
  auto refuse = [&](const char* problem) {
    explain("access %#x to %" PRIu64 " bytes at %#" PRIx64 ": key %#x %s", access, range.length,
            range.address, range.key, problem);
    return false;
  };
  auto check = [&](uint64_t start, uint64_t length, uint32_t rights) {
    uint64_t offset = range.address - start;
    if (offset > length || range.length > length - offset) return refuse("does not cover them");
    return (rights & access) == access || refuse("lacks the right");
  };
  if (auto found = regions_.find(range.key); found != regions_.end()) {
    const Region& region = found->second;
    if (!check(region.deviceAddress, region.length, region.access)) return false;
    visit(reinterpret_cast<uint8_t*>(region.start + (range.address - region.deviceAddress)), range.length,
          &region);
    return true;
  }
  auto found = indirect_.find(range.key >> 8);
  if (found == indirect_.end() || found->second.key != range.key || found->second.free || depth > kMaxDepth)
    return refuse("is not registered in this protection domain");
  const Indirect& key = found->second;
  if (qp != kAnyQp && key.qp != kAnyQp && key.qp != qp) return refuse("is bound to another queue pair");
  // What lies beneath needs no remote right, but must be writable if it is to change.
  uint32_t beneath = (access & (kRemoteChange | IBV_ACCESS_LOCAL_WRITE)) != 0 ? IBV_ACCESS_LOCAL_WRITE : 0;
  return check(key.start, key.length, key.access) &&
         walk(key.entries, range.address - key.start, range.length, beneath, kAnyQp, visit, depth + 1);
}

bool Domain::walk(std::span<const Segment> list, uint64_t offset, uint64_t length, uint32_t access,
                  uint32_t qp, const Visit& visit, int depth) const {
  uint64_t done = 0;
  for (const Segment& segment : list) {
    if (done == length) break;
    if (offset >= segment.length) {
      offset -= segment.length;
      continue;
    }
    uint64_t size = std::min(segment.length - offset, length - done);
    // Only WQEs that are read from have inline data.
    if (segment.inlineData != nullptr) {
      visit(const_cast<uint8_t*>(segment.inlineData) + offset, size, nullptr);
    } else if (!walkKey({segment.address + offset, size, segment.key}, access, qp, visit, depth)) {
      return false;
    }
    done += size;
    offset = 0;
  }
  return done == length;
}

bool Domain::allows(std::span<const Segment> list, uint64_t offset, uint64_t length, uint32_t access,
                    uint32_t qp) const {
  return walk(list, offset, length, access, qp, [&](uint8_t*, uint64_t, const Region* region) {
    if ((access & kRemoteChange) != 0 && isRelaxed(*region)) ++counters.relaxedRemoteChanges;
  });
}

uint8_t* Domain::contiguous(const Segment& range) const {
  uint8_t* whole = nullptr;
  walk({&range, 1}, 0, range.length, 0, kAnyQp, [&](uint8_t* memory, uint64_t size, const Region*) {
    if (size == range.length) whole = memory;
  });
  return whole;
}

bool Domain::onDevice(std::span<const Segment> list) const {
  return std::ranges::any_of(list, [&](const Segment& segment) {
    auto found = regions_.find(segment.key);
    return found != regions_.end() && found->second.onDevice != nullptr;
  });
}

bool Domain::gather(std::span<const Segment> list, uint64_t offset, std::span<uint8_t> to) const {
  return walk(list, offset, to.size(), 0, kAnyQp, [&](uint8_t* memory, uint64_t size, const Region*) {
    std::memcpy(to.data(), memory, size);
    to = to.subspan(size);
  });
}

bool Domain::scatter(std::span<const Segment> list, uint64_t offset, Bytes from, uint32_t access) const {
  return walk(list, offset, from.size(), access, kAnyQp, [&](uint8_t* memory, uint64_t size, const Region*) {
    std::memcpy(memory, from.data(), size);
    from = from.subspan(size);
  });
}

}  // namespace nic
