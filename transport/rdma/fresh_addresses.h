#pragma once

#include <errand/transport/base/types.h>

#include <utility>

namespace errand::detail {

/// The addresses by which one peer names the memory that it is granted. A device may give a revoked key to
/// the very next grant, so no address is used twice: an old access then falls outside the new range.
class FreshAddresses {
 public:
  /// A random start keeps one peer's addresses from being met or guessed by another.
  explicit FreshAddresses(uint64_t random) : next_(random) {}

  /// For `sizeBytes`, of which the first is at `start` in memory.
  uint64_t take(const std::byte* start, uint64_t sizeBytes) {
    // The kernel wants the same offset within a page, and uses huge pages only if that holds for them too.
    const uint64_t alignment = sizeBytes < kHugePageBytes ? kLargestPageBytes : kHugePageBytes;
    next_ += (reinterpret_cast<uintptr_t>(start) - next_) % alignment;
    return kFirst + std::exchange(next_, next_ + sizeBytes) % kSpanBytes;
  }

 private:
  static constexpr uint64_t kLargestPageBytes = 64 << 10;
  static constexpr uint64_t kHugePageBytes = 2 << 20;
  // Clear of every real address. At 50 GB/s, one peer comes round after five years.
  static constexpr uint64_t kFirst = uint64_t{1} << 62;
  static constexpr uint64_t kSpanBytes = uint64_t{1} << 63;

  uint64_t next_;
};

}  // namespace errand::detail
