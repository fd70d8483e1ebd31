#include <errand/transport/base/timers.h>

#include <support/checks.h>

#include <functional>
#include <random>

namespace errand::detail {
namespace {

using namespace std::chrono_literals;

constexpr Duration kTick = 65536ns;
constexpr TimePoint kStart(1h);

struct Alarm final : Timer {
  void run() override {
    ++runs;
    if (action) action();
  }
  int runs = 0;
  TimePoint due = kNever;  // The model: kNever unless it should be running.
  std::function<void()> action;
};

BOOST_AUTO_TEST_SUITE(timers)

BOOST_AUTO_TEST_CASE(fire_once_in_order_never_early_and_at_most_a_tick_late) {
  std::mt19937_64 dice;
  const auto someTime = [&](int bits) { return Duration(dice() % (1ULL << dice() % bits)); };
  TimePoint now = kStart;
  TimerWheel wheel(now);
  std::vector<Alarm> alarms(40);
  const auto start = [&](Alarm& alarm) { wheel.start(alarm, alarm.due = now + someTime(52)); };
  const auto stop = [](Alarm& alarm) {
    alarm.stop();
    alarm.due = kNever;
  };
  int fired = 0;
  for (Alarm& alarm : alarms) {
    alarm.action = [&] {
      ++fired;
      if (alarm.due > now) BOOST_FAIL("a timer fired early, twice, or after it was stopped");
      for (const Alarm& other : alarms) {
        if (other.due < alarm.due - kTick) BOOST_FAIL("a timer overtook one of an earlier tick");
      }
      alarm.due = kNever;
      // Callbacks change the wheel while it turns.
      if (dice() % 4 == 0) start(alarms[dice() % alarms.size()]);
      if (dice() % 8 == 0) stop(alarms[dice() % alarms.size()]);
    };
  }
  for (int step = 0; step < 20'000; ++step) {
    Alarm& chosen = alarms[dice() % alarms.size()];
    dice() % 8 == 0 ? stop(chosen) : start(chosen);
    const TimePoint next = wheel.next();
    for (const Alarm& alarm : alarms) {
      if (alarm.due < next - kTick) BOOST_FAIL("next() would oversleep a timer");
    }
    now = dice() % 4 == 0 && next - now < 1h ? std::max(now, next) : now + someTime(44);
    const bool suspected = wheel.maybeDue(now);
    const int before = fired;
    if (wheel.advance(now) != (fired > before)) BOOST_FAIL("advance() misreports whether any fired");
    if (fired > before && !suspected) BOOST_FAIL("maybeDue() missed a timer");
    for (const Alarm& alarm : alarms) {
      if (alarm.due <= now - kTick) BOOST_FAIL("a timer is more than a tick late");
      if (alarm.running() != (alarm.due != kNever)) BOOST_FAIL("running() is wrong");
    }
  }
  BOOST_TEST(fired > 5000);
}

BOOST_AUTO_TEST_CASE(a_distant_timer_costs_few_wake_ups) {
  TimerWheel wheel(kStart);
  Alarm alarm;
  wheel.start(alarm, kStart + 24h * 365 * 100);
  int wakeUps = 0;
  for (; alarm.runs == 0 && wakeUps < 100; ++wakeUps) wheel.advance(wheel.next());
  BOOST_TEST(wakeUps <= 8);
  BOOST_TEST((wheel.next() == kNever));
}

BOOST_AUTO_TEST_CASE(a_timer_that_restarts_itself_for_the_past_waits_for_the_next_tick) {
  TimerWheel wheel(kStart);
  Alarm alarm;
  alarm.action = [&] { wheel.start(alarm, TimePoint()); };
  wheel.start(alarm, kStart);
  wheel.advance(kStart + kTick);
  BOOST_TEST(alarm.runs == 1);
  wheel.advance(kStart + 2 * kTick);
  BOOST_TEST(alarm.runs == 2);
}

BOOST_AUTO_TEST_CASE(a_timer_that_is_destroyed_or_set_for_never_does_not_fire) {
  TimerWheel wheel(kStart);
  wheel.start(*std::make_unique<Alarm>(), kStart + 1s);
  Alarm never;
  wheel.start(never, kStart + 1s);
  wheel.start(never, kNever);
  BOOST_TEST(!never.running());
  BOOST_TEST((wheel.next() == kNever));
  BOOST_TEST(!wheel.advance(kStart + 1h));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::detail
