// What holds for a first call still holds once traffic has settled into a ping-pong.
#include <poll.h>

#include "rig.h"

namespace errand::test {
namespace {

struct PingPong : Rig {
  /// Enough calls in turn, with no node armed, for every adaptation to have happened.
  void converse(const Ref<Probe>& target) {
    const TimePoint limit = now() + patience();
    for (uint64_t tag = 0; tag < cappedCount(300); ++tag) {
      PendingNote call = noted(target.echoRequest(), tag, 8).send();
      while (!call.ready() && now() < limit) turn();
      BOOST_REQUIRE(call.ready() && isNote(*call.wait(), tag, 8));
    }
    actor->started.clear();
  }

  void setup() {
    clientOptions.peerTimeout = serverOptions.peerTimeout = kForever;
    serverOptions.windowCalls = 4;
    start();
    converse(probe);
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(ping_pong, PingPong)

BOOST_AUTO_TEST_CASE(a_node_that_then_sleeps_is_woken_by_the_next_call) {
  pollfd woken{server->descriptor(), POLLIN, 0};
  while (!server->arm() || poll(&woken, 1, 0) > 0) server->progress();
  pause(*server);
  PendingNote call = probe.echoRequest().send();
  until([&] { return poll(&woken, 1, 0) > 0; });
  resume(*server);
  BOOST_TEST(succeeded(finish(call)));
}

BOOST_AUTO_TEST_CASE(two_callers_take_over_from_each_other) {
  const Ref<Probe> other = connect(addNode(clientOptions), address);
  for (const Ref<Probe>& target : {other, probe, other, probe}) converse(target);
  BOOST_TEST(server->connections().size() == 2U);
}

BOOST_AUTO_TEST_CASE(the_end_of_the_peer_is_noticed) {
  probe = {};
  destroy(*client);
  until([&] { return server->connections().empty(); });
  BOOST_TEST(server->gauges().incomingCalls == 0U);
}

BOOST_AUTO_TEST_CASE(delivery_can_be_asked_for_before_and_after_the_ack) {
  PendingNote early = probe.holdRequest().send();
  PendingNote late = probe.holdRequest().send();
  PendingNote last = probe.holdRequest().send();
  DeliveryEvent asked = early.delivered();
  BOOST_TEST(succeeded(finish(last.delivered())));
  BOOST_TEST(asked.ready());
  BOOST_TEST(late.delivered().ready());
  BOOST_TEST(!early.ready());
}

BOOST_AUTO_TEST_CASE(queued_calls_of_mixed_sizes_keep_their_order_and_their_contents) {
  // Later rounds use the calls of earlier ones again, each for another size.
  for (uint64_t round = 0; round < 4; ++round) {
    const auto sizeOf = [&](uint64_t tag) { return tag % 7 == 6 ? 40 * kKiB : (tag + round) % 7 * 24; };
    std::vector<PendingNote> calls;
    for (uint64_t tag = 0; tag < 50; ++tag)
      calls.push_back(noted(probe.echoRequest(), tag, sizeOf(tag)).send());
    for (uint64_t tag = 0; tag < 50; ++tag) BOOST_TEST(isNote(*finish(calls[tag]), tag, sizeOf(tag)));
    BOOST_TEST(std::exchange(actor->started, {}) == firstTags(50));
  }
}

BOOST_AUTO_TEST_CASE(a_queued_call_takes_only_what_is_left_of_its_timeout_to_the_actor) {
  constexpr Duration kTimeout = 1000s, kWait = 20ms;
  auto ahead = sendMany([&] { return probe.holdRequest(); }, 6);
  TimePoint deadline;
  actor->onScript = [&](const NoteCall& call) -> Task<> {
    deadline = call.deadline();
    return {};
  };
  PendingNote call = probe.scriptRequest().timeout(kTimeout).send();
  runFor(kWait);
  actor->releaseAll();
  BOOST_TEST(succeeded(finish(call)));
  BOOST_TEST((deadline < now() + kTimeout - kWait));
  BOOST_TEST((deadline > now() + kTimeout / 2));
}

BOOST_AUTO_TEST_CASE(a_call_does_not_take_on_the_timeout_of_the_one_before) {
  TimePoint deadline;
  actor->onScript = [&](const NoteCall& call) -> Task<> {
    deadline = call.deadline();
    return {};
  };
  const Duration usual = clientOptions.callTimeout;
  BOOST_TEST(succeeded(finish(probe.scriptRequest().timeout(usual * 100).send())));
  BOOST_TEST((deadline > now() + usual * 2));
  BOOST_TEST(succeeded(finish(probe.scriptRequest().send())));
  BOOST_TEST((deadline < now() + usual * 2));
}

BOOST_AUTO_TEST_CASE(a_call_does_not_take_on_the_delivery_of_the_one_before) {
  BOOST_TEST(failed(finish(probe.echoRequest().timeout(0s).send()), ErrorCode::DeadlineExceeded,
                    Delivery::NotDelivered));
  converse(probe);
  pause(*server);
  PendingNote unheard = probe.echoRequest().send();
  BOOST_TEST(!unheard.delivered().ready());
  unheard.cancel();
  BOOST_TEST(failed(finish(unheard), ErrorCode::Cancelled, Delivery::Unknown));
  resume(*server);
}

BOOST_AUTO_TEST_CASE(a_call_does_not_take_on_the_results_of_the_one_before) {
  actor->onScript = [](const NoteCall&) -> Task<> { return {}; };
  BOOST_TEST(isNote(*finish(probe.scriptRequest().send()), 0));
}

BOOST_AUTO_TEST_CASE(a_call_that_its_handler_keeps_outlasts_later_ones_and_leaves_them_nothing) {
  std::optional<NoteCall> kept;
  actor->onScript = [&](const NoteCall& call) -> Task<> {
    kept.emplace(call);
    return {};
  };
  for (const bool fails : {true, false}) {
    BOOST_TEST(succeeded(finish(noted(probe.scriptRequest(), 1000, 64).send())));
    converse(probe);
    BOOST_REQUIRE(kept.has_value());
    BOOST_TEST(isNote(kept->params(), 1000, 64));
    if (fails) {
      kept->fail(ErrorCode::Failed, "too late");
    } else {
      kept->replyMetadata().set("too", "late");
    }
    kept.reset();
    const auto next = finish(probe.echoRequest().send());
    BOOST_REQUIRE(succeeded(next));
    BOOST_TEST(next->metadata().empty());
  }
}

BOOST_AUTO_TEST_CASE(a_reply_that_is_kept_outlasts_later_calls_and_its_node) {
  const auto kept = finish(noted(probe.echoRequest(), 1000, 64).send());
  converse(probe);
  probe = {};
  destroy(*client);
  BOOST_TEST(isNote(*kept, 1000, 64));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
