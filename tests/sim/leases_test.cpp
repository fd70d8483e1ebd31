// Holders of owned actors that freeze or vanish.
#include "load_checks.h"

namespace workload {
namespace {

using namespace errand;
using namespace errand::test;

/// `once` returns a new owned actor, whose lease is as many seconds as its `index`, if that is not 0.
struct Owner final : DoerActor {
  explicit Owner(int& count) : alive(++count) {}
  ~Owner() override { --alive; }

  Task<> once(OnceCall call) override {
    const std::chrono::seconds silence(call.params().getIndex());
    const auto owned =
        silence == 0s ? node().spawnOwned<Owner>(alive) : node().spawnOwned<Owner>(Lease{silence}, alive);
    call.results().setDoer(owned.ref());
    return {};
  }
  Task<> again(AgainCall /*call*/) override { return {}; }

  int& alive;
};

struct Counted {
  int alive = 0;
};

struct Holder : Counted, CheckedRig {
  void setup() {
    server.publish("owner", server.spawn<Owner>(alive));
    connectClients(1);
  }

  Ref<Doer> open(Duration lease, size_t client = 0) {
    auto request = node(client).connect<Doer>("server:7000/owner").onceRequest();
    request.setIndex(lease / 1s);
    Ref<Doer> owned = request.send().wait()->getDoer();
    runFor(1ms);
    return owned;
  }
  /// The seconds until only so many owned actors are left.
  double secondsUntil(int owned) {
    const TimePoint start = now();
    simulation.runUntil([&] { return alive == 1 + owned; }, 1h);
    return milliseconds(now() - start) / 1000;
  }
};

BOOST_FIXTURE_TEST_SUITE(leases, Holder)

BOOST_AUTO_TEST_CASE(a_holder_whose_loop_runs_keeps_a_leased_actor_without_calling) {
  const Ref<Doer> leased = open(5s);
  simulation.runFor(10min);
  BOOST_TEST(succeeded(leased.againRequest().send().wait()));
}

BOOST_AUTO_TEST_CASE(a_frozen_holder_loses_each_leased_actor_after_its_own_lease_and_keeps_the_others) {
  const Ref<Doer> brief = open(5s), lengthy = open(20s), plain = open(0s);
  simulation.stall(hostOf(0), 1min);
  const double first = secondsUntil(2), second = first + secondsUntil(1);
  BOOST_TEST((first > 4.99 && first < 6.3), first);
  BOOST_TEST((second > 19.99 && second < 25.1), second);
  simulation.runFor(1min);
  BOOST_TEST(failed(brief.againRequest().send().wait(), ErrorCode::Stale, Delivery::NotDelivered));
  BOOST_TEST(succeeded(plain.againRequest().send().wait()));
}

BOOST_AUTO_TEST_CASE(a_holder_that_freezes_before_it_has_read_the_reference_loses_it_too) {
  auto request = node(0).connect<Doer>("server:7000/owner").onceRequest();
  request.setIndex(5);
  const auto opening = request.send();
  simulation.runUntil([&] { return alive == 2; });
  simulation.stall(hostOf(0), 1min);
  BOOST_TEST(secondsUntil(0) < 6.3);
}

BOOST_AUTO_TEST_CASE(a_stall_of_the_actors_own_node_costs_no_lease) {
  const Ref<Doer> leased = open(5s);
  runFor(2s);
  simulation.stall("server", 1min);
  simulation.runFor(2min);
  BOOST_TEST(succeeded(leased.againRequest().send().wait()));
}

BOOST_AUTO_TEST_CASE(a_host_that_loses_power_loses_its_holds_without_a_lease) {
  const Ref<Doer> plain = open(0s);
  simulation.crash(hostOf(0), Simulation::Crash::Power);
  BOOST_TEST(secondsUntil(0) <= 20.1);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace workload
