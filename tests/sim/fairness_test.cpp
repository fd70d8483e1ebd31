// Crowds, greedy clients and slow senders, as the other clients see them.
#include <errand/builtin.errand.h>

#include "load_checks.h"

namespace workload {
namespace {

using namespace errand;
using namespace errand::test;

/// Thirty clients that keep a handler of 10 ms busy, with a backlog that takes longer than `peerTimeout`.
struct Crowd : CheckedRig {
  void setup() {
    connectClients(30);
    for (size_t client = 0; client < 30; ++client) keepBusy(client, 40, {.compute = 10ms}, now() + 3s);
    runFor(1s);
  }
};

/// A client whose message of 8 MiB is on its way, and another.
struct Trickle : CheckedRig {
  void setup() {
    connectClients(2);
    simulation.slowSends(hostOf(0), 2 * kMiB);
    send(0, {.paramBytes = 8 * kMiB});
    send(0, {});
    runFor(100ms);
  }

  void checkThatOnlyItsConnectionWaits() {
    for (int i = 0; i < 30; ++i) {
      const Outcome& other = call(1, {});
      BOOST_TEST_REQUIRE(served(other));
      BOOST_TEST_REQUIRE(milliseconds(other.latency()) < 1);
      runFor(100ms);
    }
    BOOST_TEST((!started(outcomes[0]) && !started(outcomes[1])));
    simulation.heal();
    awaitEndings();
    BOOST_TEST(count(served) == outcomes.size());
  }
};

BOOST_FIXTURE_TEST_SUITE(fairness, CheckedRig)

BOOST_FIXTURE_TEST_CASE(a_server_that_a_crowd_keeps_busy_is_never_given_up_and_its_turns_are_short, Crowd) {
  awaitEndings();
  BOOST_TEST(count(served) == outcomes.size());
  BOOST_TEST((outcomes.back().latency() > server.options().peerTimeout));
  BOOST_TEST(milliseconds(simulation.longestTurn("server")) < 11.1);
}

BOOST_FIXTURE_TEST_CASE(a_newcomer_connects_and_is_served_in_its_turn, Crowd) {
  const Outcome& first = call(addClient(), {.compute = 10ms});
  BOOST_TEST(served(first));
  // A few turns of the loop for the handshake, and one round of the others.
  BOOST_TEST(milliseconds(first.latency()) < 80 + 31 * 10);
}

BOOST_FIXTURE_TEST_CASE(health_other_actors_and_timers_wait_for_a_handler_or_two, Crowd) {
  const size_t newcomer = addClient();
  const auto health = node(newcomer).connect<builtin::Health>("server:7000/errand.health");
  BOOST_TEST(succeeded(health.checkRequest().timeout(100ms).send().wait()));
  for (int i = 0; i < 10; ++i) {
    BOOST_TEST(succeeded(health.checkRequest().timeout(25ms).send().wait()));
    BOOST_TEST(milliseconds(call(newcomer, {.aside = true}).latency()) < 25);

    std::optional<Duration> late;
    server.sleep(3ms).then([&, due = now() + 3ms](const Status&) { late = now() - due; });
    simulation.runUntil([&] { return late.has_value(); });
    BOOST_TEST(milliseconds(*late) < 35);
  }
}

BOOST_AUTO_TEST_CASE(a_turn_of_many_quick_handlers_ends_after_about_a_millisecond) {
  connectClients(4);
  for (size_t i = 0; i < 2000; ++i) send(i % 4, {.compute = 20us, .aside = i % 3 == 0});
  awaitEndings();
  BOOST_TEST(count(served) == 2000U);
  BOOST_TEST(milliseconds(simulation.longestTurn("server")) < 1.1);
}

BOOST_AUTO_TEST_CASE(a_client_with_one_call_takes_turns_with_one_that_has_a_thousand) {
  connectClients(2);
  for (const Demand& demand : {Demand{.compute = 1ms}, Demand{.sleep = 1ms}}) {
    keepBusy(0, 1000, demand, now() + 500ms);
    runFor(50ms);
    Duration worst{};
    for (int i = 0; i < 50; ++i) worst = std::max(worst, call(1, demand).latency());
    BOOST_TEST(milliseconds(worst) < 4.5);
    awaitEndings();
  }
  BOOST_TEST(count(served) == outcomes.size());
}

BOOST_AUTO_TEST_CASE(the_backlog_of_a_greedy_client_does_not_get_the_calls_of_another_refused) {
  connectClients(2);
  keepBusy(0, 1000, {.compute = 1ms}, now() + 500ms);
  runFor(100ms);
  for (int i = 0; i < 50; ++i) BOOST_TEST_REQUIRE(served(call(1, {.compute = 1ms, .timeout = 20ms})));
}

BOOST_FIXTURE_TEST_CASE(a_message_that_trickles_in_holds_up_only_its_own_connection, Trickle) {
  checkThatOnlyItsConnectionWaits();
}

BOOST_FIXTURE_TEST_CASE(so_does_one_that_stalls, Trickle) {
  simulation.stall(hostOf(0), 5s);
  checkThatOnlyItsConnectionWaits();
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace workload
