#include <errand/rpc/observe/histogram.h>

#include <algorithm>

namespace errand {
namespace detail {

constinit const std::array<Duration, TimeTally::kBuckets> TimeTally::kBounds = [] {
  std::array<Duration, kBuckets> bounds{std::chrono::microseconds(1)};
  for (size_t i = 1; i < kBuckets; ++i) bounds[i] = i % 3 == 2 ? bounds[i - 2] * 5 : bounds[i - 1] * 2;
  bounds.back() = kForever;
  return bounds;
}();

void TimeTally::add(Duration time, uint64_t calls) {
  counts_[std::ranges::lower_bound(kBounds, time) - kBounds.begin()] += calls;
  sum_ += std::chrono::duration<double>(time) * static_cast<double>(calls);
}

void TimeTally::addTo(Histogram& histogram) const {
  histogram.buckets.resize(kBuckets);
  for (size_t i = 0; i < kBuckets; ++i) {
    histogram.buckets[i].upTo = kBounds[i];
    histogram.buckets[i].count += counts_[i];
  }
  histogram.sum += sum_;
}

}  // namespace detail

uint64_t Histogram::count() const {
  uint64_t total = 0;
  for (const Bucket& bucket : buckets) total += bucket.count;
  return total;
}

Duration Histogram::quantile(double fraction) const {
  double rank = (fraction > 0 ? std::min(fraction, 1.0) : 0) * static_cast<double>(count());
  Duration from{};
  for (const Bucket& bucket : buckets) {
    const auto here = static_cast<double>(bucket.count);
    if (here > 0 && rank <= here) {
      if (bucket.upTo == kForever) return from;
      return from + std::chrono::duration_cast<Duration>((bucket.upTo - from) * (rank / here));
    }
    rank -= here;
    from = bucket.upTo;
  }
  return {};
}

}  // namespace errand
