// The ways to make a call, and how it can end.
#include "rig.h"

namespace errand::test {
namespace {

Task<uint64_t> sumOfEchoes(Ref<Probe> probe, uint64_t count) {
  uint64_t sum = 0;
  for (uint64_t tag = 1; tag <= count; ++tag) {
    NoteRequest request = noted(probe.echoRequest(), tag);
    const Result<NoteReply> reply = co_await request.send();
    sum += reply->getTag();
  }
  co_return sum;
}

/// Makes the data pointer of a note lead far outside the message. It is the word after the tag.
void corruptDataPointer(Note::Builder note) {
  note.initData(8);
  capnp::byte* pointer = capnp::AnyStruct::Builder(Note::Builder(note)).getDataSection().end();
  const uint32_t farList = (1U << 28) | 1;
  std::memcpy(pointer, &farList, sizeof farList);
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(calls, Pair)

BOOST_AUTO_TEST_CASE(a_coroutine_awaits_its_calls) {
  BOOST_TEST(finish(client->start(sumOfEchoes(probe, 10))).value() == 55U);
}

BOOST_AUTO_TEST_CASE(a_callback_runs_once_from_the_run_queue) {
  Tags answers;
  const auto record = [&](Result<NoteReply> reply) { answers.push_back(reply->getTag()); };
  noted(probe.echoRequest(), 1).send().then(record);
  PendingNote ended = noted(probe.echoRequest(), 2).send();
  until([&] { return ended.ready() && answers.size() == 1; });
  ended.then(record);
  BOOST_TEST(answers == Tags{1});
  BOOST_TEST(echoes(probe));
  BOOST_TEST(answers == (Tags{1, 2}));
}

BOOST_AUTO_TEST_CASE(wait_blocks_until_another_process_answers) {
  const Ref<Probe> remote = connect(*client, startChild().address);
  for (const size_t sizeBytes : {size_t{0}, size_t{64}, kMiB}) {
    BOOST_TEST(isNote(noted(remote.echoRequest(), 7, sizeBytes).send().wait().value(), 7, sizeBytes));
  }
}

BOOST_AUTO_TEST_CASE(wait_inside_a_handler_is_an_error) {
  Status waited;
  actor->onScript = [&](NoteCall) -> Task<> {
    waited = server->sleep(1ms).wait();
    return {};
  };
  BOOST_TEST(succeeded(finish(probe.scriptRequest().send())));
  BOOST_TEST(failed(waited, ErrorCode::Deadlock, "wait()"));
}

BOOST_AUTO_TEST_CASE(replies_stay_intact_while_later_calls_come_and_go) {
  std::vector<NoteReply> replies;
  for (uint64_t tag = 0; tag < 40; ++tag) {
    replies.push_back(finish(noted(probe.echoRequest(), tag, tag * tag * 8).send()).value());
  }
  for (uint64_t tag = 0; tag < 40; ++tag) BOOST_TEST(isNote(replies[tag], tag, tag * tag * 8));
}

BOOST_AUTO_TEST_CASE(nothing_of_an_earlier_call_shows_in_fields_that_were_not_set) {
  for (int round = 0; round < 4; ++round) {
    BOOST_TEST(echoes(probe, 100));
    NoteRequest request = probe.echoRequest();
    request.initData(100);
    const NoteReply reply = finish(request.send()).value();
    BOOST_TEST(reply.getTag() == 0U);
    BOOST_TEST(std::count(reply.getData().begin(), reply.getData().end(), 0) == 100);
  }
}

BOOST_AUTO_TEST_CASE(an_earlier_reply_does_not_show_in_place_of_a_large_or_an_empty_one) {
  actor->onScript = [](NoteCall) -> Task<> { return {}; };
  // A call with no deadline takes the long way.
  for (const Duration timeout : {patience(), kForever}) {
    BOOST_TEST(echoes(probe));
    BOOST_TEST(
        isNote(finish(noted(probe.echoRequest(), 7, 4 * kKiB).timeout(timeout).send()).value(), 7, 4 * kKiB));
    BOOST_TEST(echoes(probe));
    BOOST_TEST(isNote(finish(probe.scriptRequest().timeout(timeout).send()).value(), 0));
  }
}

BOOST_AUTO_TEST_CASE(misuse_of_a_request_or_a_result_is_refused) {
  NoteRequest request = probe.echoRequest();
  PendingNote call = request.send();
  BOOST_TEST(failed(thrownBy([&] { (void)request.send(); }), ErrorCode::InvalidArgument, "sent already"));
  BOOST_TEST(succeeded(finish(call)));
  BOOST_TEST(failed(thrownBy([&] { (void)call.wait(); }), ErrorCode::InvalidArgument, "taken already"));
  BOOST_TEST(failed(thrownBy([] { Ref<Probe>().echoRequest(); }), ErrorCode::InvalidArgument, "empty"));
  for (const char* text : {"", "nowhere", "127.0.0.1:1/", "127.0.0.1:99999/probe", "127.0.0.1:1/a b"}) {
    BOOST_TEST(
        failed(thrownBy([&] { client->connect<Probe>(text); }), ErrorCode::InvalidArgument, "expected"));
  }
}

BOOST_AUTO_TEST_CASE(a_local_call_goes_through_the_run_queue) {
  const Ref<Probe> local = actor.ref();
  PendingNote call = noted(local.echoRequest(), 1).send();
  BOOST_TEST(actor->started.empty());
  BOOST_TEST(isNote(call.wait().value(), 1));
  BOOST_TEST(local.connection().value().transport == "local");
  for (const size_t sizeBytes : {20 * kKiB, 200 * kKiB, 2 * kMiB}) BOOST_TEST(echoes(local, sizeBytes));

  const auto source = pattern(kMiB, 2);
  auto destination = canary(kMiB);
  NoteRequest request = local.mirrorRequest();
  request.setBulk(request.attach(source));
  BOOST_TEST(succeeded(request.receiveInto(&Note::Reader::getBulk, destination).send().wait()));
  BOOST_TEST(isPattern(destination, kMiB, 2));
}

BOOST_AUTO_TEST_CASE(delivery_is_known_before_the_result) {
  pause(*server);
  PendingNote call = noted(probe.holdRequest(), 1).send();
  DeliveryEvent delivered = call.delivered();
  (void)call.delivered();
  runFor(5ms);
  BOOST_TEST(!delivered.ready());
  resume(*server);
  BOOST_TEST(succeeded(finish(delivered)));
  BOOST_TEST(succeeded(finish(call.delivered())));
  BOOST_TEST(!call.ready());
  actor->releaseAll();
  BOOST_TEST(isNote(finish(call).value(), 1));
}

BOOST_AUTO_TEST_CASE(delivery_means_admitted_though_perhaps_not_run) {
  PendingNote first = hold(1);
  PendingNote second = noted(probe.echoRequest(), 2).send();
  BOOST_TEST(succeeded(finish(second.delivered())));
  BOOST_TEST(actor->started == Tags{1});
}

BOOST_AUTO_TEST_CASE(a_refusal_is_not_hidden_by_the_acks_around_it) {
  const Ref<Probe> nobody = connect(*client, address, "nobody");
  std::vector<PendingNote> calls;
  std::vector<DeliveryEvent> events;
  for (int i = 0; i < 30; ++i) {
    calls.push_back((i % 3 == 1 ? nobody : probe).holdRequest().send());
    events.push_back(calls.back().delivered());
  }
  for (int i = 0; i < 30; ++i) {
    const Status delivered = finish(events[i]);
    BOOST_TEST(
        (i % 3 == 1 ? failed(delivered, ErrorCode::NotFound, Delivery::NotDelivered) : succeeded(delivered)));
  }
}

BOOST_AUTO_TEST_CASE(one_way_sends_run_in_order_though_nobody_waits) {
  const size_t count = cappedCount(3000);
  for (uint64_t tag = 0; tag < count; ++tag) noted(probe.echoRequest(), tag, 16).sendOneWay();
  until([&] { return actor->started.size() == count; });
  BOOST_TEST(actor->started == firstTags(count));
  const Ref<Probe> nobody = connect(*client, address, "nobody");
  BOOST_TEST(failed(finish(nobody.echoRequest().sendOneWay()), ErrorCode::NotFound, Delivery::NotDelivered));
}

BOOST_AUTO_TEST_CASE(a_one_way_send_runs_after_its_caller_has_gone) {
  BOOST_TEST(succeeded(finish(noted(probe.holdRequest(), 0).sendOneWay())));
  BOOST_TEST(succeeded(finish(noted(probe.echoRequest(), 1).sendOneWay())));
  destroy(*client);
  until([&] { return server->gauges().connections == 0; });
  actor->releaseAll();
  untilAtRest();
  BOOST_TEST(actor->started == firstTags(2));
  BOOST_TEST(actor->interruptions.empty());
}

BOOST_AUTO_TEST_CASE(a_large_one_way_send_that_was_delivered_survives_its_caller) {
  BOOST_TEST(succeeded(finish(noted(probe.echoRequest(), 1, 2 * kMiB).sendOneWay())));
  BOOST_TEST(succeeded(finish(client->drain(patience()))));
  destroy(*client);
  untilAtRest();
  BOOST_TEST(actor->started == Tags{1});
}

BOOST_AUTO_TEST_CASE(an_error_names_the_method_the_peer_and_the_cause) {
  const auto result = finish(connect(*client, address, "nobody").echoRequest().send());
  BOOST_TEST(failed(result, ErrorCode::NotFound, Delivery::NotDelivered,
                    "nobody.echo to " + address + " not delivered: no actor is published as \"nobody\""));
}

BOOST_AUTO_TEST_CASE(a_call_to_a_place_where_nobody_listens_is_not_delivered) {
  destroy(*server);
  until([&] { return !probe.connection(); });
  BOOST_TEST(
      failed(finish(probe.echoRequest().send()), ErrorCode::Disconnected, Delivery::NotDelivered, address));
}

BOOST_AUTO_TEST_CASE(a_method_that_the_actor_lacks_is_unimplemented) {
  BOOST_TEST(failed(finish(probe.unwrittenRequest().send()), ErrorCode::Unimplemented));
  BOOST_TEST(failed(finish(probe.as<Stranger>().greetRequest().send()), ErrorCode::Unimplemented,
                    Delivery::NotDelivered));
  BOOST_TEST(echoes(probe));
}

BOOST_AUTO_TEST_CASE(whatever_a_handler_throws_fails_that_call) {
  const auto misbehave = [](const NoteCall& call) {
    call.results().setTag(1);
    const uint64_t how = call.params().getTag();
    if (how == 0) throw Exception(ErrorCode::PermissionDenied, "not yours");
    if (how == 1) throw std::runtime_error("out of cheese");
    if (how == 2) throw 42;
    if (how == 3) throw std::runtime_error(std::string(100 * kKiB, 'x'));
    call.fail(ErrorCode::NotFound, "no such key");
  };
  const auto atOnce = [&](NoteCall call) -> Task<> {
    misbehave(call);
    return {};
  };
  const auto later = [&](NoteCall call) -> Task<> {
    (void)co_await sleep(0ms);
    misbehave(call);
  };
  const auto outcome = [&](uint64_t how) { return finish(noted(probe.scriptRequest(), how).send()); };
  for (const auto& handler : {decltype(actor->onScript)(atOnce), decltype(actor->onScript)(later)}) {
    actor->onScript = handler;
    BOOST_TEST(failed(outcome(0), ErrorCode::PermissionDenied, Delivery::Delivered, "not yours"));
    BOOST_TEST(failed(outcome(1), ErrorCode::Failed, Delivery::Delivered, "out of cheese"));
    BOOST_TEST(failed(outcome(2), ErrorCode::Failed, Delivery::Delivered));
    BOOST_TEST(failed(outcome(3), ErrorCode::Failed, Delivery::Delivered, "xxxx"));
    BOOST_TEST(failed(outcome(4), ErrorCode::NotFound, Delivery::Delivered, "no such key"));
    BOOST_TEST(echoes(probe));
  }
}

BOOST_AUTO_TEST_CASE(malformed_parameters_fail_that_call) {
  NoteRequest request = probe.echoRequest();
  corruptDataPointer(request);
  BOOST_TEST(failed(finish(request.send()), ErrorCode::Failed, Delivery::Delivered, "out-of-bounds"));

  NoteRequest forged = probe.mirrorRequest();
  forged.initBulk().setSlot(3);
  BOOST_TEST(failed(finish(forged.send()), ErrorCode::InvalidArgument, Delivery::Delivered, "names no data"));
  BOOST_TEST(echoes(probe));
}

BOOST_AUTO_TEST_CASE(an_exception_from_a_callback_is_counted_and_stops_nothing) {
  actor->onScript = [](NoteCall call) -> Task<> {
    corruptDataPointer(call.results());
    return {};
  };
  probe.scriptRequest().send().then([](Result<NoteReply> reply) { reply->getData(); });
  expectedCallbackExceptions = 1;
  until([&] { return client->counters().callbackExceptions == 1; });
  BOOST_TEST(echoes(probe));
}

BOOST_AUTO_TEST_CASE(parameters_outlive_the_handler_while_the_call_is_kept) {
  std::optional<NoteCall> kept;
  actor->onScript = [&](NoteCall call) -> Task<> {
    kept = call;
    return {};
  };
  BOOST_TEST(isNote(finish(noted(probe.scriptRequest(), 5, 300).send()).value(), 0));
  BOOST_TEST(echoes(probe, 300));
  BOOST_TEST(isNote(kept->params(), 5, 300));
  BOOST_TEST(kept->peer() == server->connections().at(0).peer);
  BOOST_TEST(failed(thrownBy([&] { kept->results(); }), ErrorCode::InvalidArgument, "has ended"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
