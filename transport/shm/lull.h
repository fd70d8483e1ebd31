#pragma once

#include <algorithm>
#include <cstdint>

namespace errand::detail {

/// How long to leave a box alone before looking for an answer in it. A look that comes too early takes the
/// box's lines from its writer, who must then fetch them back: two journeys more, where one would do. The
/// wait settles where about three first looks in four find the answer.
class Lull {
 public:
  /// Some 0.7 microseconds.
  static constexpr uint32_t kMaxPauses = 160;

  uint32_t pauses() const { return sixteenths_ / kRise; }

  void wait() const {
#if defined(__x86_64__)
    // The last of these also keeps the CPU from looking ahead of time.
    for (uint32_t left = pauses() + 1; left > 0; --left) __builtin_ia32_lfence();
#endif
  }

  /// What the first look found.
  void record(bool answered) {
    before_ = sixteenths_;
    sixteenths_ = answered ? sixteenths_ - std::min(sixteenths_, kFall)
                           : std::min(sixteenths_ + kRise, kMaxPauses * kRise);
  }
  /// No wait would have been long enough, so this answer must not delay the quick ones.
  void onLateAnswer() { sixteenths_ = std::min(sixteenths_, before_); }

 private:
  static constexpr uint32_t kRise = 16;
  static constexpr uint32_t kFall = 5;

  uint32_t sixteenths_ = 0;
  uint32_t before_ = 0;
};

}  // namespace errand::detail
