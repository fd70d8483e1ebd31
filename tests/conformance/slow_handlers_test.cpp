// Handlers that take real time. These assert counts; tests/sim checks the same situations against the clock.
#include <errand/builtin.errand.h>

#include <thread>

#include "rig.h"

namespace errand::test {
namespace {

/// `script` blocks the thread for `cost`.
struct SlowPair : Rig {
  void setup() {
    start();
    actor->onScript = [this](const NoteCall&) {
      std::this_thread::sleep_for(cost);
      return Task<>();
    };
  }

  /// Gives whether a handler that waits for `done`, without awaiting, got that far.
  bool handlerSees(const std::function<bool(const NoteCall&)>& done) {
    std::optional<bool> seen;
    actor->onScript = [&](const NoteCall& call) {
      const TimePoint limit = now() + patience() / 4;
      while (!done(call) && now() < limit) std::this_thread::sleep_for(1ms);
      seen = done(call);
      return Task<>();
    };
    // On a machine that stalls, a call may expire before it starts.
    until([&] {
      (void)finish(probe.scriptRequest().timeout(scaled(50ms)).send());
      untilAtRest();
      return seen.has_value();
    });
    return *seen;
  }

  Duration cost = scaled(20ms);
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(slow_handlers, SlowPair)

BOOST_AUTO_TEST_CASE(a_handler_that_works_until_its_deadline_ends) {
  BOOST_TEST(handlerSees([](const NoteCall& call) { return now() > call.deadline() + 1ms; }));
}

BOOST_AUTO_TEST_CASE(cancelled_becomes_true_in_a_handler_that_never_awaits) {
  BOOST_TEST(
      handlerSees([](const NoteCall& call) { return call.cancelled() && now() > call.deadline() + 1ms; }));
}

BOOST_AUTO_TEST_CASE(expired_calls_never_start) {
  auto calls = sendMany([&] { return std::move(probe.scriptRequest().timeout(cost * 5 / 2)); }, 60);
  finish(whenAll(std::move(calls))).value();
  untilAtRest();
  BOOST_TEST(actor->started.size() <= 10U);
}

BOOST_AUTO_TEST_CASE(cancels_overtake_the_backlog) {
  auto calls = sendMany([&] { return probe.scriptRequest(); }, 60);
  until([&] { return !actor->started.empty(); });
  for (PendingNote& call : calls) call.cancel();
  untilAtRest();
  BOOST_TEST(actor->started.size() <= 20U);
}

BOOST_AUTO_TEST_CASE(calls_that_cannot_be_served_in_time_are_refused_and_never_run) {
  cost = scaled(2ms);
  auto warmUp = sendMany([&] { return probe.scriptRequest(); }, 20);
  finish(whenAll(std::move(warmUp))).value();
  size_t refused = 0;
  // On a machine that stalls, all may expire before their refusals are read.
  until([&] {
    actor->started.clear();
    auto calls = sendMany([&] { return std::move(probe.scriptRequest().timeout(30 * cost)); }, 100);
    const auto replies = finish(whenAll(std::move(calls))).value();
    untilAtRest();
    for (size_t tag = 0; tag < replies.size(); ++tag) {
      if (!failed(replies[tag], ErrorCode::Overloaded)) continue;
      ++refused;
      BOOST_TEST(replies[tag].error().delivery() == Delivery::NotDelivered);
      BOOST_TEST(std::ranges::count(actor->started, tag) == 0);
    }
    return refused > 0;
  });
  BOOST_TEST(server->counters().callsShed >= refused);
}

BOOST_AUTO_TEST_CASE(beside_a_crowd_a_turn_runs_few_handlers_and_a_newcomer_is_served) {
  cost = 2ms;
  bool crowding = true;
  size_t failures = 0;
  std::function<void(const Ref<Probe>&)> keepCalling = [&](const Ref<Probe>& target) {
    target.scriptRequest().send().then([&, target](const Result<NoteReply>& reply) {
      failures += reply ? 0 : 1;
      if (reply && crowding) keepCalling(target);
    });
  };
  std::vector<Ref<Probe>> crowd(quickOrFull(4, 30));
  for (Ref<Probe>& target : crowd) target = connect(addNode(), address);
  for (size_t i = 0; i < 20 * crowd.size(); ++i) keepCalling(crowd[i % crowd.size()]);

  // The rig gives the server one `progress` between two looks.
  size_t mostInATurn = 0;
  const auto watch = [&](const std::function<bool()>& done) {
    until([&, seen = actor->started.size()]() mutable {
      mostInATurn = std::max(mostInATurn, actor->started.size() - seen);
      seen = actor->started.size();
      return done();
    });
  };
  watch([&] { return actor->started.size() > 10; });
  Node& newcomer = addNode();
  auto health = newcomer.connect<builtin::Health>(address + "/errand.health").checkRequest().send();
  auto call = newcomer.connect<Probe>(address + "/probe").echoRequest().send();
  watch([&] { return health.ready() && call.ready(); });
  BOOST_TEST(succeeded(health.wait()));
  BOOST_TEST(succeeded(call.wait()));
  BOOST_TEST(mostInATurn <= 2U);
  crowding = false;
  cost = 0s;
  untilAtRest();
  turn();
  BOOST_TEST(failures == 0U);
}

BOOST_AUTO_TEST_CASE(connections_take_turns_at_an_actor_and_each_keeps_its_order) {
  constexpr uint64_t kPolite = 1 << 20;
  const size_t count = cappedCount(1000) - 1;
  const Ref<Probe> polite = connect(addNode(), address);
  PendingNote held = hold();
  actor->started.clear();
  auto greedy = sendMany([&] { return probe.echoRequest(); }, count);
  until([&] { return server->gauges().incomingCalls == count + 1; });
  PendingNote single = noted(polite.echoRequest(), kPolite).send();
  until([&] { return server->gauges().incomingCalls == count + 2; });
  actor->release();
  BOOST_TEST(allEchoed(greedy));
  BOOST_TEST(succeeded(finish(single)));
  BOOST_TEST((std::ranges::find(actor->started, kPolite) - actor->started.begin()) <= 2);
  std::erase(actor->started, kPolite);
  BOOST_TEST(actor->started == firstTags(count));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
