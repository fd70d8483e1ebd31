#include <errand/protocols/receive/region_table.h>

#include <algorithm>

namespace errand::detail {

bool RegionTable::addBatch(uint64_t offset, Bytes encoded, uint64_t limit) {
  const size_t count = encoded.size() / sizeof(wire::Region);
  if (encoded.size() % sizeof(wire::Region) != 0 || offset < end_ || offset > limit ||
      size() + count > wire::kMaxKeyBatches * wire::kMaxRegionsPerBatch)
    return false;
  for (ByteReader reader(encoded); !reader.rest().empty(); offset = end_) {
    const auto region = reader.read<wire::Region>();
    if (region.sizeBytes == 0 || region.sizeBytes > limit - offset) return false;
    entries_.push({offset, region, reader.rest().empty()});
    end_ = offset + region.sizeBytes;
  }
  return true;
}

const RegionTable::Entry* RegionTable::find(uint64_t offset) const {
  const auto entries = entries_.items();
  const auto found = std::ranges::upper_bound(entries, offset, {}, &Entry::end);
  return found != entries.end() && found->offset <= offset ? &*found : nullptr;
}

bool RegionTable::dropBefore(uint64_t offset) {
  bool finishedBatch = false;
  while (!entries_.empty() && entries_.front().end() <= offset) finishedBatch |= entries_.pop().endsBatch;
  return finishedBatch;
}

}  // namespace errand::detail
