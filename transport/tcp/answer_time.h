#pragma once

#include <errand/transport/base/types.h>

#include <algorithm>

namespace errand::detail {

/// How long a spinning loop leaves a socket alone after it has written. A read that finds nothing holds the
/// socket's lock and cache lines just when the kernel needs them to deliver. The wait settles where nine
/// first reads in ten find the answer, counting only the quickest kind of answer.
class AnswerTime {
 public:
  /// Answers that take longer are not waited for.
  static constexpr Duration kLongest = std::chrono::microseconds(8);

  Duration wait() const { return wait_; }

  /// The first read found the answer.
  void onFound() { wait_ -= std::min(wait_, kFall); }
  /// A later one did, this long after the wait began.
  void onFoundAfter(Duration time) {
    quickest_ = std::min(time, quickest_ + quickest_ / 64);
    if (time <= quickest_ + quickest_ / 4) wait_ = std::min(wait_ + 9 * kFall, time);
  }

 private:
  static constexpr Duration kFall = std::chrono::nanoseconds(12);

  Duration wait_{};
  Duration quickest_ = kLongest;  // Of late. It creeps up, in case such answers have stopped.
};

}  // namespace errand::detail
