// How a node connects, drains and goes.
#include "rig.h"

namespace errand::test {

BOOST_FIXTURE_TEST_SUITE(wire_up, Rig)

BOOST_AUTO_TEST_CASE(both_sides_report_the_transport_and_references_share_the_connection) {
  start();
  BOOST_TEST(echoes(addActor("other").second));
  for (const Node* node : {client, server}) {
    BOOST_REQUIRE(node->connections().size() == 1U);
    BOOST_TEST(node->connections()[0].transport == transportUnderTest());
  }
  BOOST_TEST(probe.connection().value().peer == address);
  for (const TransportInfo& transport : client->transports()) {
    if (transport.name == transportUnderTest()) BOOST_TEST(transport.usable, transport.detail);
  }
}

BOOST_AUTO_TEST_CASE(a_transport_that_the_peer_lacks_falls_back_with_its_reason) {
  const std::string preferred = transportUnderTest() == "tcp" ? "shm" : transportUnderTest();
  clientOptions.transports = preferred + ",tcp";
  serverOptions.transports = expectedTransport = "tcp";
  start();
  BOOST_TEST(echoes(probe, kMiB));
  for (const Node* node : {client, server}) {
    BOOST_TEST(contains(node->connections().at(0).reason, preferred + ": the peer does not have it enabled"));
  }
}

BOOST_AUTO_TEST_CASE(with_no_transport_in_common_calls_fail_and_say_so) {
  serverOptions.transports = transportUnderTest();
  clientOptions.transports = transportUnderTest() == "tcp" ? "shm" : "tcp";
  startApart();
  BOOST_TEST(failed(finish(client->connect<Probe>(address + "/probe").echoRequest().send()),
                    ErrorCode::Disconnected, Delivery::NotDelivered, "no transport works"));
}

BOOST_AUTO_TEST_CASE(the_transport_under_test_needs_no_other_to_be_enabled) {
  clientOptions.transports = serverOptions.transports = transportUnderTest();
  start();
  BOOST_TEST(echoes(probe, kMiB));
}

BOOST_AUTO_TEST_CASE(an_address_that_is_taken_or_malformed_is_refused) {
  start();
  BOOST_TEST(
      contains(thrownBy([&] { client->listen(address); }).error().message(), "cannot listen on " + address));
  BOOST_TEST(failed(thrownBy([&] { client->listen("no port"); }), ErrorCode::InvalidArgument, "expected"));
  BOOST_TEST(echoes(probe));
}

BOOST_AUTO_TEST_CASE(many_clients_connect_at_once) {
  startApart();
  auto calls =
      sendMany([&] { return addNode().connect<Probe>(address + "/probe").echoRequest(); }, 12, 40 * kKiB);
  BOOST_TEST(allEchoed(calls, 40 * kKiB));
  BOOST_TEST(server->connections().size() == 12U);
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_FIXTURE_TEST_SUITE(draining, Pair)

BOOST_AUTO_TEST_CASE(a_server_finishes_what_it_admitted_and_refuses_the_rest) {
  auto calls = sendMany([&] { return probe.holdRequest(); }, 3, kMiB);
  BOOST_TEST(succeeded(finish(calls.back().delivered())));
  Pending<void> drained = server->drain(patience());
  BOOST_TEST(failed(finish(probe.echoRequest().send()), ErrorCode::Disconnected, Delivery::NotDelivered,
                    "shutting down"));
  BOOST_TEST(failed(finish(addNode().connect<Probe>(address + "/probe").echoRequest().send()),
                    ErrorCode::Disconnected, Delivery::NotDelivered));
  BOOST_TEST(!drained.ready());
  actor->releaseAll();
  BOOST_TEST(succeeded(finish(drained)));
  BOOST_TEST(server->gauges().connections == 0U);
  destroy(*server);
  BOOST_TEST(allEchoed(calls, kMiB));
}

BOOST_AUTO_TEST_CASE(a_client_finishes_its_calls_and_one_way_sends) {
  PendingNote call = hold(0);
  for (uint64_t tag = 1; tag < 10; ++tag) noted(probe.echoRequest(), tag, tag * 40 * kKiB).sendOneWay();
  Pending<void> drained = client->drain(patience());
  actor->releaseAll();
  BOOST_TEST(succeeded(finish(drained)));
  BOOST_TEST(succeeded(call.wait()));
  BOOST_TEST(
      failed(probe.echoRequest().send().wait(), ErrorCode::Disconnected, Delivery::NotDelivered, "drained"));
  untilAtRest();
  BOOST_TEST(actor->started == firstTags(10));
}

BOOST_AUTO_TEST_CASE(a_handler_may_still_call_out_while_its_node_drains) {
  client->publish("probe", client->spawn<Prober>());
  const std::string back = client->listen(freshAddress()) + "/probe";
  Promise<void> mayGoOn(*server);
  actor->onScript = [&](NoteCall) -> Task<> {
    (co_await mayGoOn.pending()).value();
    const Ref<Probe> other = server->connect<Probe>(back);
    (co_await other.echoRequest().send()).value();
  };
  PendingNote call = probe.scriptRequest().send();
  until([&] { return !actor->started.empty(); });
  Pending<void> drained = server->drain(patience());
  mayGoOn.fulfil();
  BOOST_TEST(succeeded(finish(call)));
  BOOST_TEST(succeeded(finish(drained)));
}

BOOST_AUTO_TEST_CASE(the_timeout_cuts_off_what_remains_and_says_so) {
  PendingNote call = hold();
  BOOST_TEST(failed(finish(server->drain(10ms)), ErrorCode::DeadlineExceeded, "cut off 1 call"));
  BOOST_TEST(failed(finish(call), ErrorCode::Disconnected, Delivery::Delivered));
  until([&] { return actor->interruptions.size() == 1; });
}

BOOST_FIXTURE_TEST_CASE(closing_needs_no_help_from_the_peer, Rig) {
  serverOptions.graceTime = 20ms;
  start();
  pause(*client);
  BOOST_TEST(succeeded(finish(server->drain(kForever))));
  BOOST_TEST(server->gauges().connections == 0U);
}

BOOST_AUTO_TEST_CASE(a_call_that_crosses_the_goodbye_is_not_delivered) {
  BOOST_TEST(echoes(probe));
  pause(*client);
  Pending<void> drained = server->drain(patience());
  const uint64_t framesBefore = server->counters().framesSent;
  until([&] { return server->counters().framesSent > framesBefore; });
  PendingNote call = probe.echoRequest().send();
  resume(*client);
  BOOST_TEST(failed(finish(call), ErrorCode::Disconnected, Delivery::NotDelivered));
  BOOST_TEST(succeeded(finish(drained)));
  BOOST_TEST(actor->started.size() == 1U);
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_FIXTURE_TEST_SUITE(destruction, Pair)

BOOST_AUTO_TEST_CASE(a_node_that_goes_ends_its_calls_tasks_and_sleeps) {
  PendingNote running = hold();
  BOOST_TEST(succeeded(finish(running.delivered())));
  std::vector<Status> endings;
  const auto record = [&](const auto& result) { endings.push_back(statusOf(result)); };
  const auto body = []() -> Task<> { (co_await sleep(kForever)).value(); };
  Promise<void> promise(*client);
  promise.pending().then(record);
  client->start(body()).then(record);
  client->sleep(kForever).then(record);
  turn();
  noted(probe.echoRequest(), 1, 2 * kMiB).send().then(record);
  destroy(*client);
  BOOST_TEST(endings.size() == 4U);
  for (const Status& ending : endings)
    BOOST_TEST(failed(ending, ErrorCode::Cancelled, "the node was destroyed"));
  BOOST_TEST(failed(running.wait(), ErrorCode::Cancelled, Delivery::Delivered));
  until([&] { return actor->interruptions.size() == 1; });
}

BOOST_AUTO_TEST_CASE(a_node_that_goes_runs_its_handlers_to_their_end_and_destroys_its_actors) {
  const auto witness = std::make_shared<Status>();
  actor->onScript = [witness](NoteCall) -> Task<> { *witness = co_await sleep(kForever); };
  PendingNote call = probe.scriptRequest().send();
  until([&] { return !actor->started.empty(); });
  destroy(*server);
  BOOST_TEST(failed(*witness, ErrorCode::Cancelled));
  BOOST_TEST(witness.use_count() == 1);
  BOOST_TEST(actor.stopped());
  BOOST_TEST(!finish(call).ok());
}

BOOST_AUTO_TEST_CASE(handles_may_outlive_their_node) {
  NoteRequest mirror = noted(probe.mirrorRequest(), 1, kMiB);
  mirror.setBulk(mirror.attach(patternBuffer(*client, kMiB, 2)));
  const NoteReply reply = finish(mirror.send()).value();
  const NoteReply small = finish(noted(probe.echoRequest(), 3, 64).send()).value();
  IncomingBulk unread = reply.bulk(reply.getBulk());
  NoteRequest unsent = noted(probe.echoRequest(), 4, kMiB);
  const Buffer buffer = patternBuffer(*client, kMiB, 5);
  destroy(*client);
  destroy(*server);

  BOOST_TEST(isNote(reply, 1, kMiB));
  BOOST_TEST(isNote(small, 3, 64));
  BOOST_TEST(isPattern(buffer.bytes(), kMiB, 5));
  BOOST_TEST(failed(unread.read().wait(), ErrorCode::Disconnected));
  BOOST_TEST(failed(unsent.send().wait(), ErrorCode::Cancelled, Delivery::NotDelivered));
  BOOST_TEST(!probe.connection());
  bool called = false;
  probe.echoRequest().send().then([&](Result<NoteReply> late) { called = !late; });
  BOOST_TEST(called);
  BOOST_TEST(failed(thrownBy([&] { actor->release(); }), ErrorCode::InvalidArgument, "stopped"));
}

BOOST_AUTO_TEST_CASE(a_node_may_be_destroyed_from_its_own_callback) {
  PendingNote other = probe.holdAsideRequest().send();
  probe.echoRequest().send().then([&](Result<NoteReply>) { destroy(*client); });
  BOOST_TEST(failed(finish(other), ErrorCode::Cancelled, "the node was destroyed"));
}

BOOST_AUTO_TEST_CASE(a_node_may_be_destroyed_from_its_own_handler) {
  actor->onScript = [&](NoteCall call) -> Task<> {
    destroy(*server);
    call.results().setTag(1);
    return {};
  };
  BOOST_TEST(isNote(finish(probe.scriptRequest().send()).value(), 1));
  until([&] { return !probe.connection(); });
}

BOOST_AUTO_TEST_CASE(run_returns_when_a_callback_destroys_the_node) {
  Pending<void> endless = client->sleep(kForever);
  client->sleep(1ms).then([&](Status) { destroy(*client); });
  client->run();
  BOOST_TEST(failed(endless.wait(), ErrorCode::Cancelled));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
