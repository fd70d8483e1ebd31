#pragma once

#include <errand/rpc/statistics.h>

#include <array>

namespace errand::detail {

/// What a Histogram is made from: 1, 2 and 5 times each power of ten from 1 µs to 100 s, and the rest.
class TimeTally {
 public:
  void add(Duration time, uint64_t calls);
  /// `histogram` is empty, or has been given to this function before.
  void addTo(Histogram& histogram) const;

 private:
  static constexpr size_t kBuckets = 26;
  static const std::array<Duration, kBuckets> kBounds;

  std::array<uint64_t, kBuckets> counts_{};
  std::chrono::duration<double> sum_{};
};

}  // namespace errand::detail
