#pragma once

#include <cstddef>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace errand::detail {

/// The unused parts of an address range. Each operation takes logarithmic time.
class FreeRanges {
 public:
  struct Range {
    size_t offset;
    size_t sizeBytes;
  };

  /// Takes the start of the smallest range that is large enough, and of those the lowest.
  std::optional<size_t> take(size_t sizeBytes) {
    const auto best = bySize_.lower_bound({sizeBytes, 0});
    if (best == bySize_.end()) return std::nullopt;
    const Range range = remove(byOffset_.find(best->second));
    if (range.sizeBytes > sizeBytes) insert({range.offset + sizeBytes, range.sizeBytes - sizeBytes});
    return range.offset;
  }

  /// Returns the range that this one has become, joined with its free neighbours.
  Range give(Range range) {
    if (const auto next = byOffset_.find(range.offset + range.sizeBytes); next != byOffset_.end())
      range.sizeBytes += remove(next).sizeBytes;
    if (const auto after = byOffset_.lower_bound(range.offset); after != byOffset_.begin()) {
      const auto before = std::prev(after);
      if (before->first + before->second == range.offset) {
        const Range joined = remove(before);
        range = {joined.offset, joined.sizeBytes + range.sizeBytes};
      }
    }
    insert(range);
    return range;
  }

 private:
  using ByOffset = std::map<size_t, size_t>;

  void insert(Range range) {
    byOffset_.emplace(range.offset, range.sizeBytes);
    bySize_.emplace(range.sizeBytes, range.offset);
  }
  Range remove(ByOffset::iterator at) {
    const Range range{at->first, at->second};
    bySize_.erase({range.sizeBytes, range.offset});
    byOffset_.erase(at);
    return range;
  }

  ByOffset byOffset_;
  std::set<std::pair<size_t, size_t>> bySize_;
};

}  // namespace errand::detail
