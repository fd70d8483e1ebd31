#pragma once

#include <errand/transport/base/options.h>
#include <errand/transport/base/types.h>

#include <algorithm>

namespace errand::detail {

/// Decides whether a loop that has run out of work spins or sleeps.
///
/// An adaptive loop spins for up to `spinTime`, out of a budget. A spin that catches no work is charged to
/// the budget. It refills at 1/128 of real time, and by an eighth of `spinTime` for each spin that catches
/// work. So a ping-pong never sleeps, while sparse calls, or a peer on the same core, waste under 1% of a
/// core.
class SpinPolicy {
 public:
  SpinPolicy(Waiting waiting, Duration spinTime, TimePoint now)
      : spinTime_(std::min<Duration>(spinTime, std::chrono::hours(1))),
        waiting_(waiting == Waiting::Adaptive && spinTime <= Duration(0) ? Waiting::Sleep : waiting),
        solventAt_(now - fullBudget()) {}

  /// Whether the next poll should come without a sleep.
  bool spins(TimePoint now) {
    if (waiting_ != Waiting::Adaptive) return waiting_ == Waiting::Spin;
    if (state_ == State::Busy && now < solventAt_) state_ = State::Resting;
    return state_ != State::Resting;
  }

  /// A turn had nothing to do.
  void onIdle(TimePoint now) {
    if (state_ == State::Busy) {
      state_ = now < solventAt_ ? State::Resting : State::Spinning;
      spinBegan_ = now;
    } else if (state_ == State::Spinning && now - spinBegan_ >= spinTime_) {
      state_ = State::Resting;
      charge(now, spinTime_);
    }
  }

  /// A turn had work. It was `caught` if it came between two polls of a spin. Work that was there when the
  /// host called, or that the host made, would have been found as soon without spinning.
  void onWork(TimePoint now, bool caught) {
    if (caught) {
      solventAt_ = std::max(solventAt_ - spinTime_ / 8 * kRefillDivisor, now - fullBudget());
    } else if (state_ == State::Spinning) {
      charge(now, std::min(now - spinBegan_, spinTime_));
    }
    state_ = State::Busy;
  }

 private:
  enum class State : uint8_t { Busy, Spinning, Resting };
  static constexpr int kRefillDivisor = 128;
  static constexpr int kSpinsInFullBudget = 4;

  Duration fullBudget() const { return spinTime_ * kSpinsInFullBudget * kRefillDivisor; }
  void charge(TimePoint now, Duration wasted) {
    solventAt_ = std::max(solventAt_, now - fullBudget()) + wasted * kRefillDivisor;
  }

  const Duration spinTime_;
  const Waiting waiting_;
  State state_ = State::Busy;
  TimePoint solventAt_;  // The budget, as the time at which it was or will be zero.
  TimePoint spinBegan_;
};

}  // namespace errand::detail
