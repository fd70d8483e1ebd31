#pragma once

#include <errand/transport/base/codec.h>

#include <algorithm>

namespace errand::detail {

/// Copies past the cache, where the CPU can. Later stores become visible after these.
void copyPastCache(std::byte* to, Bytes from);

/// Copies large pieces to one kind of place, through the cache or past it. A store must first fetch its line,
/// which is several times slower than writing to memory if the line is in a far core's cache or in none. Only
/// a clock can tell, and the answer changes when a thread moves.
class LargeCopier {
 public:
  /// A trial goes the way that is thought to be slower. It takes several pieces, since the first finds the
  /// cache as the other way left it.
  static constexpr uint32_t kPiecesOfATrial = 4;
  static constexpr uint32_t kPiecesBetweenTrials = 512;

  /// How much faster it must be to go past the cache. Whoever reads the copy then has to fetch from memory,
  /// which cannot be timed here.
  explicit LargeCopier(double leastGain = 1.5) : leastGain_(leastGain) {}

  void copy(std::byte* to, Bytes piece, auto& clock) {
    const TimePoint start = clock.now();
    if (pastCache()) {
      copyPastCache(to, piece);
    } else {
      copyBytes(to, piece);
    }
    record(piece.size(), clock.now() - start);
  }

  /// Which way the next piece goes.
  bool pastCache() const {
    return (pieces_ % kPiecesBetweenTrials / kPiecesOfATrial == 1) != prefersMemory();
  }

  void record(size_t sizeBytes, Duration took) {
    const double sample = static_cast<double>(took.count()) / static_cast<double>(sizeBytes);
    double& cost = pastCache() ? memoryCost_ : cacheCost_;
    // An interrupt can only make a piece slower, so a cost rises by half the least gain at most.
    cost = cost == 0 ? sample : std::min(sample, cost * (1 + leastGain_) / 2);
    ++pieces_;
  }

 private:
  bool prefersMemory() const { return memoryCost_ != 0 && memoryCost_ * leastGain_ < cacheCost_; }

  double leastGain_;
  // Nanoseconds for a byte, or 0 if not known.
  double cacheCost_ = 0;
  double memoryCost_ = 0;
  uint32_t pieces_ = 0;
};

}  // namespace errand::detail
