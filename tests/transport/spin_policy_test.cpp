#include <errand/transport/base/spin_policy.h>

#include <support/checks.h>

namespace errand::detail {
namespace {

using namespace std::chrono_literals;

/// A loop whose work comes at times that the test chooses.
struct Waiter {
  /// Passes `gap` with nothing to do, and then has work. That comes from a peer, or else from the host.
  void await(Duration gap, bool fromPeer = true) {
    const TimePoint end = now + gap;
    for (; now < end && policy.spins(now); now += 1us, spun += 1us) policy.onIdle(now);
    const bool slept = now < end;
    sleeps += slept ? 1 : 0;
    policy.onWork(now = end, fromPeer && !slept);
  }
  double shareSpun() const { return std::chrono::duration<double>(spun) / (now - TimePoint()); }

  TimePoint now;
  SpinPolicy policy{Waiting::Adaptive, Options().spinTime, now};
  Duration spun{};
  int sleeps = 0;
};

BOOST_FIXTURE_TEST_SUITE(spin_policy, Waiter)

BOOST_AUTO_TEST_CASE(a_ping_pong_sleeps_only_in_its_long_pauses) {
  for (int call = 1; call <= 10'000; ++call) await(call % 50 == 0 ? 1ms : 20us);
  BOOST_TEST(sleeps == 10'000 / 50);
}

BOOST_AUTO_TEST_CASE(a_server_of_a_thousand_calls_a_second_hardly_spins) {
  for (int call = 0; call < 2000; ++call) await(1ms);
  BOOST_TEST(shareSpun() < 0.01);
}

BOOST_AUTO_TEST_CASE(their_client_hardly_spins_though_every_reply_is_quick) {
  for (int call = 0; call < 2000; ++call) {
    await(50us);
    await(950us, false);
  }
  BOOST_TEST(shareSpun() < 0.015);
}

BOOST_AUTO_TEST_CASE(work_that_comes_only_while_the_host_runs_is_not_spun_for) {
  for (int call = 0; call < 100'000; ++call) await(10us, false);
  BOOST_TEST(shareSpun() < 0.01);
}

BOOST_AUTO_TEST_CASE(it_spins_again_soon_after_calls_speed_up) {
  for (int call = 0; call < 100; ++call) await(1ms);
  for (const TimePoint end = now + 30ms; now < end;) await(50us);
  sleeps = 0;
  for (int call = 0; call < 1000; ++call) await(50us);
  BOOST_TEST(sleeps == 0);
}

BOOST_AUTO_TEST_CASE(the_other_modes_never_change_their_minds) {
  SpinPolicy spin(Waiting::Spin, 1us, now), sleep(Waiting::Sleep, 1s, now), zero(Waiting::Adaptive, 0s, now);
  for (int turn = 0; turn < 3; ++turn, now += 1s) {
    BOOST_TEST((spin.spins(now) && !sleep.spins(now) && !zero.spins(now)));
    for (SpinPolicy* each : {&spin, &sleep, &zero}) each->onIdle(now);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::detail
