#pragma once

#include <errand/protocols/base/wire.h>
#include <errand/transport/base/fifo.h>

namespace errand::detail {

/// The keys that a receiver holds for the bytes of one part, in rising order. They come in batches, each of
/// which the sender revokes as a whole.
class RegionTable {
 public:
  struct Entry {
    uint64_t offset;
    wire::Region region;
    bool endsBatch;

    uint64_t end() const { return offset + region.sizeBytes; }
  };

  size_t size() const { return entries_.size(); }
  /// Of the last that was added.
  uint64_t end() const { return end_; }

  /// False unless the regions lie after the others and before `limit`, and there is room for them.
  [[nodiscard]] bool addBatch(uint64_t offset, Bytes encoded, uint64_t limit);
  /// The one that holds the byte at `offset`, or null.
  const Entry* find(uint64_t offset) const;
  /// Says whether that finished a batch.
  bool dropBefore(uint64_t offset);

 private:
  Fifo<Entry> entries_;
  uint64_t end_ = 0;
};

}  // namespace errand::detail
