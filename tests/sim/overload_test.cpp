// More calls than an actor can serve, and bursts that it can.
#include "load_checks.h"

namespace workload {
namespace {

using namespace errand;
using namespace errand::test;

constexpr Duration kTimeToLive = 100ms;

Demand costing(Duration cost, bool awaits) {
  return {.compute = awaits ? 0s : cost, .sleep = awaits ? cost : 0s, .timeout = kTimeToLive};
}

/// What a closed loop gets from such handlers. A sleep ends on a timer's tick, a little late.
double capacityPerSecond(const Demand& demand) {
  CheckedRig rig;
  rig.connectClients(1);
  rig.keepBusy(0, 4, demand, rig.now() + 200ms);
  const TimePoint start = rig.now();
  rig.awaitEndings();
  return static_cast<double>(rig.count(served)) * 1000 / milliseconds(rig.now() - start);
}

/// Calls that succeeded in a second, once the first deadlines have passed.
double goodputPerSecond(LoadRig& rig, double offeredPerSecond, const std::function<Demand()>& demand) {
  const Duration length = quickOrFull(600, 5000) * 1ms;
  const TimePoint from = rig.now() + 2 * kTimeToLive, to = rig.now() + length;
  rig.offer(offeredPerSecond, length, demand);
  rig.awaitEndings();
  const size_t good = rig.count([&](const Outcome& outcome) {
    return outcome.succeeded() && outcome.endedAt >= from && outcome.endedAt < to;
  });
  return static_cast<double>(good) * 1000 / milliseconds(to - from);
}

void checkGoodput(double load, bool awaits, size_t connections) {
  const Demand demand = costing(1ms, awaits);
  const double capacity = capacityPerSecond(demand);
  BOOST_TEST_REQUIRE(capacity > 850);
  CheckedRig rig;
  rig.connectClients(connections);
  const double goodput = goodputPerSecond(rig, load * capacity, [&] { return demand; });
  BOOST_TEST_MESSAGE("at " << load << " times, " << (awaits ? "awaiting, " : "computing, ") << connections
                           << " connections: goodput " << goodput / capacity);
  BOOST_TEST(goodput / capacity > 0.8);

  for (size_t client = 0; client < connections; ++client) {
    const size_t share =
        rig.count([&](const Outcome& outcome) { return outcome.client == client && served(outcome); });
    BOOST_TEST(share >= rig.count(served) / connections * 3 / 4);
  }

  const size_t failures = rig.outcomes.size() - rig.count(served);
  const size_t refused = rig.count(&Outcome::refused);
  const size_t refusedEarly = rig.count(
      [](const Outcome& outcome) { return outcome.refused() && outcome.latency() < kTimeToLive / 10; });
  BOOST_TEST(refusedEarly >= failures * 9 / 10);
  BOOST_TEST(rig.server.counters().callsShed >= refused);
  BOOST_TEST(rig.server.counters().callsShed <= failures);
  rig.teardown();
}

/// Sends `calls` at once, from each client in turn, and gives how many did not succeed.
size_t lostOfBurst(LoadRig& rig, size_t clients, size_t calls, const std::function<Demand(size_t)>& demand) {
  const size_t before = rig.count(served);
  for (size_t i = 0; i < calls; ++i) rig.send(i % clients, demand(i));
  rig.awaitEndings();
  return calls - (rig.count(served) - before);
}

/// Runs `test` for handlers that compute and that await, with one connection and with twenty.
void inEachShape(const std::function<void(bool awaits, size_t connections)>& test) {
  for (const bool awaits : {false, true}) {
    for (const size_t connections : {1, 20}) {
      BOOST_TEST_CONTEXT((awaits ? "awaiting, " : "computing, ") << connections << " connections") {
        test(awaits, connections);
      }
    }
  }
}

/// The same, on a rig whose actor has served 100 calls of 1 ms.
void onEachWarmRig(const std::function<void(CheckedRig&, bool awaits, size_t connections)>& test) {
  inEachShape([&](bool awaits, size_t connections) {
    CheckedRig rig;
    rig.connectClients(connections);
    for (int i = 0; i < 100; ++i) rig.call(0, costing(1ms, awaits));
    test(rig, awaits, connections);
    rig.teardown();
  });
}

BOOST_AUTO_TEST_SUITE(overload)

BOOST_AUTO_TEST_CASE(goodput_holds_and_refusals_are_early_at_a_little_over_capacity) {
  inEachShape([](bool awaits, size_t connections) { checkGoodput(1.3, awaits, connections); });
}

BOOST_AUTO_TEST_CASE(goodput_holds_and_refusals_are_early_at_four_times_capacity) {
  inEachShape([](bool awaits, size_t connections) { checkGoodput(4, awaits, connections); });
}

BOOST_AUTO_TEST_CASE(goodput_holds_and_refusals_are_early_at_ten_times_capacity) {
  inEachShape([](bool awaits, size_t connections) { checkGoodput(10, awaits, connections); });
}

BOOST_AUTO_TEST_CASE(goodput_holds_when_costs_vary) {
  onEachWarmRig([](CheckedRig& rig, bool awaits, size_t) {
    // One call in ten costs 5.5 ms and the others 0.5 ms, which is 1 ms on average.
    const auto demand = [&] { return costing(rig.simulation.random(10) == 0 ? 5500us : 500us, awaits); };
    BOOST_TEST(goodputPerSecond(rig, 4000, demand) / capacityPerSecond(costing(1ms, awaits)) > 0.8);
  });
}

BOOST_AUTO_TEST_CASE(goodput_holds_when_two_actors_share_the_thread) {
  CheckedRig rig;
  rig.connectClients(3);
  const auto demand = [&] {
    return Demand{.compute = 1ms, .timeout = kTimeToLive, .aside = rig.simulation.random(2) == 0};
  };
  BOOST_TEST(goodputPerSecond(rig, 4000, demand) > 800);
  rig.teardown();
}

BOOST_AUTO_TEST_CASE(goodput_holds_when_a_reentrant_method_computes) {
  CheckedRig rig;
  rig.connectClients(3);
  const auto demand = [] { return Demand{.compute = 1ms, .timeout = kTimeToLive, .reentrant = true}; };
  BOOST_TEST(goodputPerSecond(rig, 4000, demand) > 800);
  rig.teardown();
}

BOOST_AUTO_TEST_CASE(a_burst_whose_deadlines_can_be_met_loses_nothing) {
  onEachWarmRig([](CheckedRig& rig, bool awaits, size_t connections) {
    BOOST_TEST(lostOfBurst(rig, connections, 85, [&](size_t) { return costing(1ms, awaits); }) == 0U);
  });
}

BOOST_AUTO_TEST_CASE(nor_does_it_when_costs_vary) {
  onEachWarmRig([](CheckedRig& rig, bool awaits, size_t connections) {
    const auto demand = [&](size_t i) { return costing(i % 10 == 9 ? 5500us : 500us, awaits); };
    // The first round teaches the actor those costs, and ends on a dear one.
    for (size_t i = 0; i < 100; ++i) rig.call(0, demand(i));
    for (int round = 0; round < 3; ++round) BOOST_TEST(lostOfBurst(rig, connections, 80, demand) == 0U);
  });
}

BOOST_AUTO_TEST_CASE(nor_does_it_when_the_actor_was_slow_once) {
  onEachWarmRig([](CheckedRig& rig, bool awaits, size_t connections) {
    Demand slow = costing(2s, awaits);
    slow.timeout = 5s;
    BOOST_TEST(served(rig.call(0, slow)));
    BOOST_TEST(lostOfBurst(rig, connections, 80, [&](size_t) { return costing(1ms, awaits); }) == 0U);
  });
}

BOOST_AUTO_TEST_CASE(nor_does_it_when_only_the_first_call_ever_was_slow) {
  CheckedRig rig;
  rig.addClient();
  BOOST_TEST(served(rig.call(0, {.compute = 2s})));
  BOOST_TEST(lostOfBurst(rig, 1, 80, [](size_t) { return costing(1ms, false); }) == 0U);
  rig.teardown();
}

BOOST_AUTO_TEST_CASE(nor_does_a_burst_of_calls_that_await_side_by_side) {
  CheckedRig rig;
  rig.connectClients(1);
  const auto demand = [](size_t) { return Demand{.sleep = 50ms, .timeout = kTimeToLive, .reentrant = true}; };
  for (int round = 0; round < 3; ++round) BOOST_TEST(lostOfBurst(rig, 1, 500, demand) == 0U);
  rig.teardown();
}

BOOST_AUTO_TEST_CASE(nothing_is_refused_below_capacity_even_just_after_an_overload) {
  onEachWarmRig([](CheckedRig& rig, bool awaits, size_t) {
    const auto demand = [&] { return costing(1ms, awaits); };
    rig.offer(4000, 200ms, demand);
    rig.awaitEndings();
    const size_t lost = rig.outcomes.size() - rig.count(served);
    rig.offer(800, 500ms, demand);
    rig.awaitEndings();
    BOOST_TEST(rig.outcomes.size() - rig.count(served) == lost);
  });
}

BOOST_AUTO_TEST_CASE(an_actor_that_was_too_slow_for_every_deadline_serves_again_once_it_is_quick) {
  onEachWarmRig([](CheckedRig& rig, bool awaits, size_t) {
    rig.offer(20, 2s, [&] { return costing(3 * kTimeToLive, awaits); });
    rig.runFor(1s);
    const size_t sent = rig.outcomes.size(), before = rig.count(served);
    rig.offer(500, 400ms, [&] { return costing(1ms, awaits); });
    rig.awaitEndings();
    BOOST_TEST(rig.count(served) - before >= (rig.outcomes.size() - sent) * 9 / 10);
  });
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace workload
