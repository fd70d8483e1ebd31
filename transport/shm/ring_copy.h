#pragma once

#include <errand/transport/base/types.h>

#include <algorithm>

namespace errand::detail {

/// Copies past the cache, where the CPU can. Later stores become visible after these.
void copyPastCache(std::byte* to, Bytes from);

/// Chooses how to copy large pieces into a ring. Its lines are in the reader's cache, and on some CPUs, or
/// between some cores, taking them back is several times slower than writing to memory. Only a clock can
/// tell, and the answer changes when a thread moves.
class RingCopyChoice {
 public:
  /// A piece in this many goes the way that is thought to be slower.
  static constexpr uint32_t kPiecesPerTrial = 128;

  bool pastCache() const { return (pieces_ % kPiecesPerTrial == 1) != prefersMemory(); }

  /// Of a piece that was copied as `pastCache` said.
  void record(size_t sizeBytes, Duration took) {
    const double sample = static_cast<double>(took.count()) / static_cast<double>(sizeBytes);
    double& cost = pastCache() ? memoryCost_ : cacheCost_;
    // An interrupt can only make a piece slower, so that is believed less.
    cost = cost == 0 ? sample : std::min(sample, cost * kSteepestRise);
    ++pieces_;
  }

 private:
  static constexpr double kSteepestRise = 1.25;
  // The reader then has to fetch from memory, which this side cannot time.
  static constexpr double kLeastGain = 1.5;

  bool prefersMemory() const { return memoryCost_ != 0 && memoryCost_ * kLeastGain < cacheCost_; }

  // Nanoseconds for a byte, or 0 if not known.
  double cacheCost_ = 0;
  double memoryCost_ = 0;
  uint32_t pieces_ = 0;
};

}  // namespace errand::detail
