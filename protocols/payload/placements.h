#pragma once

#include <errand/protocols/bulk_data.h>
#include <errand/transport/base/fifo.h>

#include <algorithm>

namespace errand::detail {

/// Consecutive bytes of a part, and the memory that they go to.
struct Placement {
  uint64_t offset = 0;
  uint64_t sizeBytes = 0;
  /// Null if they go to an Unpacker.
  std::byte* to = nullptr;

  uint64_t end() const { return offset + sizeBytes; }
  Placement after(uint64_t skippedBytes) const {
    return {offset + skippedBytes, sizeBytes - skippedBytes, to != nullptr ? to + skippedBytes : nullptr};
  }
};

/// The bytes of a part that are wanted and have yet to arrive, in rising order.
class Placements {
 public:
  bool empty() const { return queue_.empty(); }
  size_t size() const { return queue_.size(); }
  uint64_t sizeBytes() const { return sizeBytes_; }
  const Placement& front() const { return queue_.front(); }

  void add(const Placement& placement) {
    queue_.push(placement);
    sizeBytes_ += placement.sizeBytes;
  }
  /// The first bytes of the front one have arrived.
  void advance(uint64_t sizeBytes) {
    sizeBytes_ -= sizeBytes;
    if ((queue_.front() = front().after(sizeBytes)).sizeBytes == 0) queue_.pop();
  }

  /// The first that is wanted at or after `offset`, or an empty one.
  Placement from(uint64_t offset) const {
    const auto rest = restFrom(offset);
    return rest.empty() ? Placement() : rest[0].after(std::max(offset, rest[0].offset) - rest[0].offset);
  }
  /// The same, joined with those that follow it without a gap.
  ByteRange runFrom(uint64_t offset) const {
    const auto rest = restFrom(offset);
    if (rest.empty()) return {};
    uint64_t end = rest[0].offset;
    for (size_t i = 0; i < rest.size() && rest[i].offset == end; ++i) end = rest[i].end();
    offset = std::max(offset, rest[0].offset);
    return {offset, end - offset};
  }

 private:
  std::span<const Placement> restFrom(uint64_t offset) const {
    const auto all = queue_.items();
    if (all.empty() || all.back().end() <= offset) return {};
    return {std::ranges::upper_bound(all, offset, {}, &Placement::end), all.end()};
  }

  Fifo<Placement> queue_;
  uint64_t sizeBytes_ = 0;
};

}  // namespace errand::detail
