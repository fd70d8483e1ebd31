#include "rig.h"

namespace errand::test {
namespace {

struct Hedged : Simulated {
  Hedged() {
    actors[0]->script = [this](MemoCall) { return stall(); };
  }

  Task<> stall() {
    const Status slept = co_await sleep(1s);
    cancelled += slept ? 0 : 1;
  }
  /// Its calls go to s0 first, which is slow.
  Ref<Peer> replicas(BalanceOptions options = {}) {
    options.hedgeAfter = 10ms;
    const auto slow = std::exchange(actors[0]->script, nullptr);
    Ref<Peer> ref = warmCluster(options).among({addresses[0], addresses[1]});
    actors[0]->script = slow;
    return ref;
  }
  ~Hedged() {
    sim.runFor(2s);
    const Gauges gauges = client.gauges();
    BOOST_TEST(gauges.outgoingCalls + gauges.queuedCalls + gauges.openTransfers == 0U);
    BOOST_TEST(succeeded(client.drain(1s).wait()));
  }

  int cancelled = 0;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(hedging, Hedged)

BOOST_AUTO_TEST_CASE(the_hedge_wins_and_the_loser_is_cancelled) {
  const Ref<Peer> ref = replicas();
  for (const size_t sizeBytes : {8, 1 << 20}) {
    const std::vector stored(sizeBytes, std::byte{7});
    actors[1]->script = [&](MemoCall call) {
      call.replyMetadata().set("saw", call.metadata().get("tag").value_or(""));
      call.results().setData(call.params().getData());
      if (sizeBytes > 8) call.results().setBulk(call.attach(SharedBuffer(stored, nullptr)));
      return Task<>();
    };
    std::vector<std::byte> landed(sizeBytes);
    auto request = ref.readRequest();
    request.initData(sizeBytes)[sizeBytes - 1] = 42;
    const TimePoint start = sim.now();
    const auto reply = request.metadata("tag", "t").receiveInto(&Memo::Reader::getBulk, landed).send().wait();
    BOOST_TEST_REQUIRE(numberIn(reply) == 1U);
    BOOST_TEST((sim.now() - start >= 10ms && sim.now() - start < 50ms));
    BOOST_TEST(reply->getData()[sizeBytes - 1] == 42);
    BOOST_TEST((reply->metadata().get("saw") == "t"));
    BOOST_TEST((sizeBytes == 8 || landed == stored));
  }
  sim.runFor(1ms);
  BOOST_TEST(cancelled == 2);
  BOOST_TEST(client.counters().hedges == 2U);
  for (const MethodStatistics& method : client.statistics().methods)
    BOOST_TEST((method.errors.empty() && (method.methodName != "read" || method.calls == 2)));
}

BOOST_AUTO_TEST_CASE(the_first_attempt_can_still_win) {
  const Ref<Peer> ref = replicas();
  actors[1]->script = actors[0]->script;
  BOOST_TEST(numberIn(ref.readRequest().send().wait()) == 0U);
  sim.runFor(1ms);
  BOOST_TEST((actors[1]->calls == 1 && cancelled == 1));
}

BOOST_AUTO_TEST_CASE(cancelling_or_a_deadline_ends_both) {
  const Ref<Peer> ref = replicas();
  actors[1]->script = actors[0]->script;
  BOOST_TEST(failed(ref.readRequest().timeout(50ms).send().wait(), ErrorCode::DeadlineExceeded));
  auto dropped = ref.readRequest().send();
  sim.runFor(50ms);
  dropped = {};
  sim.runFor(1ms);
  BOOST_TEST(cancelled == 4);
}

BOOST_AUTO_TEST_CASE(one_attempt_outlasts_the_loss_of_the_other) {
  const Ref<Peer> ref = replicas();
  actors[1]->script = actors[0]->script;
  for (const size_t lost : {1, 0}) {
    auto call = ref.readRequest().send();
    sim.runFor(50ms);
    sim.reset("client", hostOf(lost));
    BOOST_TEST(numberIn(call.wait()) == 1 - lost);
  }
}

BOOST_AUTO_TEST_CASE(the_error_of_a_hedges_handler_is_the_answer) {
  const Ref<Peer> ref = replicas();
  actors[1]->script = [](MemoCall call) { return call.fail(ErrorCode::NotFound, "no such key"), Task<>(); };
  BOOST_TEST(failed(ref.readRequest().send().wait(), ErrorCode::NotFound, Delivery::Delivered, "to s1:7000"));
}

BOOST_AUTO_TEST_CASE(only_idempotent_calls_are_hedged_and_within_the_budget) {
  const Ref<Peer> ref = replicas({.retryBurst = 2, .retryRatio = 0});
  BOOST_TEST(numberIn(ref.writeRequest().send().wait()) == 0U);
  for (const uint64_t answerer : {1, 1, 0}) BOOST_TEST(numberIn(ref.readRequest().send().wait()) == answerer);
  BOOST_TEST(actors[2]->calls == 0);
}

BOOST_AUTO_TEST_CASE(round_robin_hedges_anywhere_and_a_consistent_hash_nowhere_unnamed) {
  const auto hashed = warmCluster({.strategy = Strategy::ConsistentHash, .hedgeAfter = 10ms});
  std::string key = "k";
  while (hashed.owners(key)[0] != addresses[0]) key += "k";
  BOOST_TEST(numberIn(hashed.ref().readRequest().balanceKey(key).send().wait()) == 0U);
  BOOST_TEST(client.counters().hedges == 0U);
  const Ref<Peer> any = warmCluster({.hedgeAfter = 10ms}).ref();
  for (int i = 0; i < 6; ++i) BOOST_TEST(succeeded(any.readRequest().timeout(100ms).send().wait()));
  BOOST_TEST(client.counters().hedges >= 2U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
