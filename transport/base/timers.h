#pragma once

#include <errand/transport/base/list.h>
#include <errand/transport/base/types.h>

namespace errand::detail {

/// Runs once, no earlier than the time it was started for. Destroying it stops it.
class Timer : public Listed<Timer> {
 public:
  virtual void run() = 0;

  bool running() const { return linked(); }
  void stop() { unlink(); }
  TimePoint due() const { return due_; }
  /// Only while it is not running.
  void setDue(TimePoint due) { due_ = due; }

 protected:
  ~Timer() = default;

 private:
  friend class TimerWheel;
  TimePoint due_;
};

/// A hierarchical wheel: starting and stopping take constant time, since every call has a deadline.
class TimerWheel : Immovable {
 public:
  explicit TimerWheel(TimePoint now, Duration slack = {}) : tick_(tickOf(now)), slack_(slack) {}

  /// Restarts a timer that is running. kNever stops it.
  void start(Timer& timer, TimePoint due) {
    timer.stop();
    timer.due_ = due;
    if (due != kNever) slotFor(due).pushBack(timer);
  }

  /// As `start`, for a timer that is not running and will most likely be stopped soon. It gets a place in the
  /// wheel only when the loop sleeps, or when one such timer is due. It fires `slack` late.
  void startLazily(Timer& timer) {
    lazy_.pushBack(timer);
    if (timer.due_ < firstLazyDue_) firstLazyDue_ = timer.due_;
  }

  /// Of a timer that is running.
  static Duration remaining(const Timer& timer, TimePoint now) { return timer.due_ - now; }

  /// Runs the timers that are due, in order of their ticks, and says whether there were any.
  bool advance(TimePoint now);

  /// When `advance` next has work, or kNever. This can be before the first timer is due.
  TimePoint next();

  /// A quick test that errs towards true.
  bool maybeDue(TimePoint now) const { return tickOf(now) >= earliestTick_ || now >= firstLazyDue_; }

 private:
  static constexpr int kTickShift = 16;  // 66 microseconds.
  static constexpr int kLevels = 8;
  struct Slot {
    int level;
    int index;
    uint64_t tick;
  };

  static uint64_t tickOf(TimePoint time) {
    return time < TimePoint() ? 0 : static_cast<uint64_t>(time.time_since_epoch().count()) >> kTickShift;
  }
  List<Timer>& slotFor(TimePoint due);
  Slot firstSlot();
  void placeLazyTimers();

  uint64_t tick_;
  const Duration slack_;
  uint64_t earliestTick_ = UINT64_MAX;
  uint64_t occupied_[kLevels] = {};  // May include slots whose timers have all stopped.
  List<Timer> lazy_;
  TimePoint firstLazyDue_ = kNever;
  List<Timer> slots_[kLevels][64];
};

}  // namespace errand::detail
