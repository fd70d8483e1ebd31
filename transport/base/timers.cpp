#include <errand/transport/base/timers.h>

#include <algorithm>
#include <bit>

namespace errand::detail {

List<Timer>& TimerWheel::slotFor(TimePoint due) {
  // The tick after the one that holds the due time: never early, and never in the past.
  const uint64_t tick = std::max(tickOf(due), tick_) + 1;
  const int level = static_cast<int>(std::bit_width(tick ^ tick_) - 1) / 6;
  const uint64_t slot = tick >> (6 * level);
  occupied_[level] |= 1ULL << (slot & 63);
  earliestTick_ = std::min(earliestTick_, slot << (6 * level));
  return slots_[level][slot & 63];
}

TimerWheel::Slot TimerWheel::firstSlot() {
  for (int level = 0; level < kLevels; ++level) {
    for (uint64_t& bits = occupied_[level]; bits != 0; bits &= bits - 1) {
      const int index = std::countr_zero(bits);
      if (slots_[level][index].empty()) continue;
      earliestTick_ = ((tick_ >> (6 * level) & ~63ULL) | index) << (6 * level);
      return {level, index, earliestTick_};
    }
  }
  earliestTick_ = UINT64_MAX;
  return {0, 0, UINT64_MAX};
}

void TimerWheel::placeLazyTimers() {
  while (Timer* timer = lazy_.popFront()) start(*timer, after(timer->due_, slack_));
  firstLazyDue_ = kNever;
}

bool TimerWheel::advance(TimePoint now) {
  if (now >= firstLazyDue_) placeLazyTimers();
  const uint64_t nowTick = tickOf(now);
  bool ran = false;
  for (Slot slot = firstSlot(); slot.tick <= nowTick; slot = firstSlot()) {
    tick_ = slot.tick;
    List<Timer> timers;
    timers.takeAll(slots_[slot.level][slot.index]);
    while (Timer* timer = timers.popFront()) {
      if (tickOf(timer->due_) >= tick_) {
        slotFor(timer->due_).pushBack(*timer);
      } else {
        timer->run();
        ran = true;
      }
    }
  }
  tick_ = std::max(tick_, nowTick);
  return ran;
}

TimePoint TimerWheel::next() {
  placeLazyTimers();
  const uint64_t tick = firstSlot().tick;
  return tick >= (1ULL << (63 - kTickShift)) ? kNever : TimePoint(Duration(tick << kTickShift));
}

}  // namespace errand::detail
