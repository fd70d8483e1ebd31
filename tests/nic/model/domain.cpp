#include "domain.h"

#include <infiniband/mlx5dv.h>
#include <sys/mman.h>

#include <algorithm>
#include <cinttypes>

#include "report.h"

namespace nic {
namespace {

std::span<uint8_t> pagesOf(const Domain::Region& region) {
  if (region.onDevice) return {};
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
}

void Domain::add(uint32_t key, const Region& region, uint64_t pinLimitBytes) {
  constexpr uint32_t kRemoteChange = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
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
  require(pinLimitBytes == 0 || counters.pinnedBytes + pages.size() <= pinLimitBytes, ENOMEM,
          "past pin_limit_bytes");
  require(touch(pages, writable), EFAULT, "the memory is not mapped with that access");
  require(regions_.emplace(key, region).second, ENOMEM, "out of keys");
  counters.pinnedBytes += pages.size();
  ++counters.regions;
  ++counters.registrations;
}

void Domain::remove(uint32_t key) {
  counters.pinnedBytes -= pagesOf(regions_.at(key)).size();
  --counters.regions;
  regions_.erase(key);
}

uint8_t* Domain::find(const Segment& range, uint32_t access) const {
  const char* problem = "is not registered in this protection domain";
  if (auto found = regions_.find(range.key); found != regions_.end()) {
    const Region& region = found->second;
    uint64_t offset = range.address - region.deviceAddress;
    bool inside = offset <= region.length && range.length <= region.length - offset;
    if (inside && (region.access & access) == access) {
      return reinterpret_cast<uint8_t*>(region.start + offset);
    }
    problem = inside ? "lacks the right" : "does not cover them";
  }
  explain("access %#x to %" PRIu64 " bytes at %#" PRIx64 ": key %#x %s", access, range.length, range.address,
          range.key, problem);
  return nullptr;
}

template <typename Visit>
bool Domain::walk(std::span<const Segment> list, uint64_t offset, uint64_t length, uint32_t access,
                  Visit visit) const {
  uint64_t done = 0;
  for (const Segment& segment : list) {
    if (done == length) break;
    if (offset >= segment.length) {
      offset -= segment.length;
      continue;
    }
    uint64_t size = std::min(segment.length - offset, length - done);
    // Only WQEs that are read from have inline data.
    uint8_t* memory = segment.inlineData != nullptr
                          ? const_cast<uint8_t*>(segment.inlineData) + offset
                          : find({segment.address + offset, size, segment.key}, access);
    if (memory == nullptr) return false;
    visit(memory, done, size);
    done += size;
    offset = 0;
  }
  return done == length;
}

bool Domain::allows(std::span<const Segment> list, uint64_t offset, uint64_t length, uint32_t access) const {
  return walk(list, offset, length, access, [](uint8_t*, uint64_t, uint64_t) {});
}

bool Domain::onDevice(std::span<const Segment> list) const {
  return std::ranges::any_of(list, [&](const Segment& segment) {
    auto found = regions_.find(segment.key);
    return found != regions_.end() && found->second.onDevice != nullptr;
  });
}

bool Domain::gather(std::span<const Segment> list, uint64_t offset, std::span<uint8_t> to) const {
  return walk(list, offset, to.size(), 0,
              [&](uint8_t* memory, uint64_t done, uint64_t size) { std::memcpy(&to[done], memory, size); });
}

bool Domain::scatter(std::span<const Segment> list, uint64_t offset, Bytes from) const {
  return walk(list, offset, from.size(), IBV_ACCESS_LOCAL_WRITE,
              [&](uint8_t* memory, uint64_t done, uint64_t size) { std::memcpy(memory, &from[done], size); });
}

}  // namespace nic
