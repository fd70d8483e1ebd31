#pragma once

#include <chrono>

namespace errand {

using Duration = std::chrono::nanoseconds;
using TimePoint = std::chrono::steady_clock::time_point;

/// A timeout that never expires.
inline constexpr Duration kForever = Duration::max();

/// A Duration as the API takes it, in any unit. From 291 years up it is kForever, where a plain conversion
/// would overflow: so `std::chrono::seconds::max()` means no limit.
class SaturatingDuration : public Duration {
 public:
  constexpr SaturatingDuration() : Duration(0) {}
  template <class Rep, class Period>
  constexpr SaturatingDuration(const std::chrono::duration<Rep, Period>& from) : Duration(saturate(from)) {}

 private:
  // Short enough of the true limit that rounding to a double cannot hide an overflow.
  static constexpr Duration kMost{9'200'000'000'000'000'000};

  template <class Rep, class Period>
  static constexpr Duration saturate(const std::chrono::duration<Rep, Period>& from) {
    const std::chrono::duration<double, std::nano> roughly = from;
    if (roughly > -kMost && roughly < kMost) return std::chrono::duration_cast<Duration>(from);
    return roughly > Duration(0) ? kForever : -kMost;
  }
};

namespace detail {

inline constexpr TimePoint kNever = TimePoint::max();

/// `from + wait`, saturating at kNever.
inline TimePoint after(TimePoint from, Duration wait) { return wait >= kNever - from ? kNever : from + wait; }

}  // namespace detail
}  // namespace errand
