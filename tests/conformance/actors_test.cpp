// Mailboxes, order and re-entrancy.
#include "rig.h"

namespace errand::test {
namespace {

/// Passes the call on, with its tag one less. At 0 it asks for an echo.
Task<> relay(NoteCall call, Ref<Probe> next) {
  const uint64_t hops = call.params().getTag();
  NoteRequest request = hops == 0 ? next.echoRequest() : noted(next.scriptRequest(), hops - 1);
  const Result<NoteReply> reply = co_await request.send();
  if (!reply) call.fail(reply.error());
}

/// Two actors on different nodes, each of which relays to the other.
struct Cycle : Pair {
  template <class T>
  Ref<Probe> join() {
    const auto [first, toFirst] = addActor<T>("first");
    const Local<T> second = client->spawn<T>();
    client->publish("second", second);
    const Ref<Probe> toSecond = connect(*server, client->listen(freshAddress()), "second");
    first->onScript = [toSecond](NoteCall call) { return relay(std::move(call), toSecond); };
    second->onScript = [next = toFirst](NoteCall call) { return relay(std::move(call), next); };
    return toFirst;
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(actors, Pair)

BOOST_FIXTURE_TEST_CASE(calls_start_in_order_whatever_their_size_from_before_the_connection_is_up, Rig) {
  startApart();
  probe = client->connect<Probe>(address + "/probe");
  const size_t sizes[] = {2 * kMiB, 0, 100 * kKiB, 8, 20 * kKiB, 300 * kKiB, 1000, 0};
  std::vector<PendingNote> calls;
  for (uint64_t tag = 0; tag < 32; ++tag) {
    if (tag == 16) until([&] { return !actor->started.empty(); });
    calls.push_back(noted(probe.echoRequest(), tag, sizes[tag % 8]).send());
    if (tag == 15) BOOST_TEST(client->gauges().queuedCalls == 16U);
  }
  for (uint64_t tag = 0; tag < 32; ++tag) BOOST_TEST(isNote(finish(calls[tag]).value(), tag, sizes[tag % 8]));
  BOOST_TEST(actor->started == firstTags(32));
}

BOOST_AUTO_TEST_CASE(references_to_one_actor_share_one_order) {
  const Ref<Probe> again = client->connect<Probe>(address + "/probe");
  auto calls =
      sendMany([&, turn = 0]() mutable { return (++turn % 2 ? probe : again).echoRequest(); }, 20, 30 * kKiB);
  BOOST_TEST(allEchoed(calls, 30 * kKiB));
  BOOST_TEST(actor->started == firstTags(20));
  BOOST_TEST(client->gauges().connections == 1U);
}

BOOST_AUTO_TEST_CASE(a_failed_call_leaves_a_gap_in_the_order) {
  PendingNote first = hold(0);
  PendingNote large = noted(probe.echoRequest(), 1, 2 * kMiB).send();
  PendingNote last = noted(probe.echoRequest(), 2).send();
  large.cancel();
  until([&] { return client->gauges().outgoingCalls == 2; });
  actor->releaseAll();
  BOOST_TEST(succeeded(finish(last)));
  BOOST_TEST(actor->started == (Tags{0, 2}));
}

BOOST_AUTO_TEST_CASE(a_large_message_does_not_hold_up_other_actors) {
  const auto [other, toOther] = addActor("other");
  // More than is read at a time, which Soft-RoCE can finish before the next frame arrives.
  PendingNote large = noted(probe.echoRequest(), 1, std::max(cappedBytes(32 * kMiB), 8 * kMiB)).send();
  bool largeHadStarted = true;
  other->onScript = [&](NoteCall) -> Task<> {
    largeHadStarted = !actor->started.empty();
    return {};
  };
  BOOST_TEST(succeeded(finish(toOther.scriptRequest().send())));
  BOOST_TEST(!largeHadStarted);
  BOOST_TEST(succeeded(finish(large)));
}

BOOST_AUTO_TEST_CASE(a_serial_actor_handles_one_call_at_a_time_across_awaits) {
  auto calls = sendMany([&] { return probe.holdRequest(); }, 3);
  BOOST_TEST(succeeded(finish(calls.back().delivered())));
  for (size_t running = 1; running <= 3; ++running) {
    until([&] { return actor->started.size() >= running; });
    runFor(1ms);
    BOOST_TEST(actor->started == firstTags(running));
    actor->release();
  }
  BOOST_TEST(allEchoed(calls));
}

BOOST_AUTO_TEST_CASE(a_reentrant_actor_overlaps_its_calls) {
  const Local<ReentrantProber> reentrant = server->spawn<ReentrantProber>();
  server->publish("reentrant", reentrant);
  probe = connect(*client, address, "reentrant");
  auto calls = sendMany([&] { return probe.holdRequest(); }, 5);
  until([&] { return reentrant->holding() == 5; });
  BOOST_TEST(reentrant->started == firstTags(5));
  BOOST_TEST(echoes(probe));
  reentrant->releaseAll();
  BOOST_TEST(allEchoed(calls));
}

BOOST_AUTO_TEST_CASE(a_reentrant_method_lets_other_calls_start) {
  auto calls = sendMany([&] { return probe.holdAsideRequest(); }, 5);
  until([&] { return actor->holding() == 5; });
  BOOST_TEST(echoes(probe));
  actor->releaseAll();
  BOOST_TEST(allEchoed(calls));
}

BOOST_AUTO_TEST_CASE(a_serial_actor_that_awaits_itself_fails_at_once) {
  actor->onScript = [&](NoteCall call) { return relay(std::move(call), actor.ref()); };
  BOOST_TEST(failed(finish(probe.scriptRequest().send()), ErrorCode::Deadlock, "script is waiting"));
  BOOST_TEST(echoes(probe));
}

BOOST_FIXTURE_TEST_CASE(a_chain_that_returns_to_a_serial_actor_fails_at_once, Cycle) {
  const Ref<Probe> first = join<Prober>();
  BOOST_TEST(succeeded(finish(noted(first.scriptRequest(), 0).send())));
  BOOST_TEST(failed(finish(noted(first.scriptRequest(), 1).send()), ErrorCode::Deadlock));
  BOOST_TEST(echoes(first));
}

BOOST_FIXTURE_TEST_CASE(a_chain_may_return_to_a_reentrant_actor, Cycle) {
  BOOST_TEST(succeeded(finish(noted(join<ReentrantProber>().scriptRequest(), 100).send())));
}

BOOST_AUTO_TEST_CASE(a_deadlock_is_seen_through_when_all_and_through_a_started_task) {
  const auto echo = [&]() -> Task<> { (co_await actor.ref().echoRequest().send()).value(); };
  actor->onScript = [&](NoteCall call) -> Task<> {
    if (call.params().getTag() == 0) {
      auto all = whenAll(sleep(0ms), actor.ref().echoRequest().send());
      std::get<1>((co_await all).value()).value();
    } else {
      Pending<void> started = server->start(echo());
      (co_await started).value();
    }
  };
  for (const uint64_t way : {0, 1}) {
    PendingNote call = noted(probe.scriptRequest(), way).timeout(patience() / 10).send();
    BOOST_TEST(failed(finish(call), ErrorCode::Deadlock));
  }
}

BOOST_AUTO_TEST_CASE(a_serial_actor_may_send_to_itself_what_it_does_not_await) {
  bool answered = false;
  actor->onScript = [&](NoteCall) -> Task<> {
    noted(actor.ref().echoRequest(), 1).sendOneWay();
    noted(actor.ref().echoRequest(), 2).send().then([&](Result<NoteReply> reply) { answered = reply.ok(); });
    (void)co_await sleep(2ms);
  };
  BOOST_TEST(succeeded(finish(probe.scriptRequest().send())));
  until([&] { return answered; });
  BOOST_TEST(actor->started == firstTags(3));
}

BOOST_AUTO_TEST_CASE(stopping_an_actor_ends_its_calls_and_then_destroys_it) {
  const Ref<Probe> identity = actor.ref();
  const auto witness = std::make_shared<int>();
  actor->onScript = [witness](NoteCall) { return Task<>(); };
  PendingNote running = hold();
  PendingNote waiting = probe.echoRequest().send();
  BOOST_TEST(succeeded(finish(waiting.delivered())));
  actor.stop();
  BOOST_TEST(witness.use_count() == 2);
  BOOST_TEST(failed(finish(running), ErrorCode::Cancelled, Delivery::Delivered, "the actor was stopped"));
  BOOST_TEST(failed(finish(waiting), ErrorCode::Cancelled, Delivery::Delivered, "the actor was stopped"));
  until([&] { return witness.use_count() == 1; });
  BOOST_TEST(server->gauges().actors == 0U);
  BOOST_TEST(failed(finish(probe.echoRequest().send()), ErrorCode::NotFound, Delivery::NotDelivered));

  server->publish("probe", server->spawn<Prober>());
  BOOST_TEST(echoes(probe));
  BOOST_TEST(failed(finish(identity.echoRequest().send()), ErrorCode::Stale, Delivery::NotDelivered));
}

BOOST_AUTO_TEST_CASE(a_name_has_one_actor_until_it_is_unpublished) {
  const Local<Prober> heir = server->spawn<Prober>();
  BOOST_TEST(failed(thrownBy([&] { server->publish("probe", heir); }), ErrorCode::InvalidArgument, "taken"));
  BOOST_TEST(failed(thrownBy([&] { server->publish("a/b", heir); }), ErrorCode::InvalidArgument, "expected"));
  BOOST_TEST(echoes(probe));
  server->unpublish("probe");
  BOOST_TEST(failed(finish(probe.echoRequest().send()), ErrorCode::NotFound));
  server->publish("probe", heir);
  BOOST_TEST(echoes(probe));
  BOOST_TEST(heir->started.size() == 1U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
