// Tags, active messages and remote memory on the connections of nodes.
#include <errand/rpc/messaging.h>

#include <kj/debug.h>

#include "worker_rig.h"

namespace errand::test {
namespace {

struct MessagingPair : Pair {
  using Pair::finish;
  template <class T>
  Result<T> finish(Future<T>&& future, Where where = {}) {
    return finish(Pending<T>(std::move(future)), where);
  }
  /// The server's endpoint for the client, which only a call gives.
  Endpoint endpointOfCaller() {
    Endpoint caller;
    actor->onScript = [&](NoteCall call) {
      caller = server->messaging().endpoint(call).value();
      return Task<>();
    };
    BOOST_REQUIRE(succeeded(finish(probe.scriptRequest().send())));
    return caller;
  }
};

constexpr SendOptions kAwaitAck{.sync = true};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(node_messaging, MessagingPair)

BOOST_AUTO_TEST_CASE(messages_are_refused_until_the_program_enables_them) {
  const Endpoint out = client->messaging().endpoint(probe).value();
  BOOST_TEST(failed(finish(out.sendTag(1, {}, kAwaitAck)), ErrorCode::Unimplemented, Delivery::NotDelivered));
  BOOST_TEST(failed(finish(out.push({}, {}, kAwaitAck)), ErrorCode::Unimplemented));
  BOOST_TEST(failed(finish(out.put({}, 0, {})), ErrorCode::Unimplemented));
  BOOST_TEST(echoes(probe));
  Future<TagInfo> received = server->messaging().receiveTag({.tag = 1}, {});
  BOOST_TEST(succeeded(finish(out.sendTag(1, {}, kAwaitAck))));
  BOOST_TEST(succeeded(received.result()));
}

BOOST_AUTO_TEST_CASE(a_handler_exchanges_tags_with_its_caller_on_the_connection_of_the_call) {
  NodeMessenger& messenger = server->messaging();
  actor->onScript = [&](NoteCall call) -> Task<> {
    const Endpoint caller = messenger.endpoint(call).value();
    ByteList bytes(call.params().getTag());
    const Result<TagInfo> info = co_await messenger.receiveTag({.tag = 1, .from = caller}, bytes);
    const Status sent = co_await info->from.sendTag(2, bytes);
    sent.value();
  };
  const Endpoint out = client->messaging().endpoint(probe).value();
  for (const size_t size : kSizes) {
    const ByteList data = pattern(size, 1);
    ByteList answer(size);
    const auto [reply, sent, received] =
        finish(whenAll(noted(probe.scriptRequest(), size).send(), out.sendTag(1, data),
                       client->messaging().receiveTag({.tag = 2}, answer)))
            .value();
    BOOST_TEST((reply && sent && received && answer == data));
  }
  BOOST_TEST((client->connections().size() == 1 && server->connections().size() == 1));
  BOOST_TEST((client->messaging().endpoint(address).value() == out));
}

BOOST_AUTO_TEST_CASE(a_handlers_cancellation_and_deadline_end_the_operation_that_it_awaits) {
  std::vector<Status> endings;
  actor->onScript = [&](NoteCall) -> Task<> {
    const Result<TagInfo> info = co_await server->messaging().receiveTag({}, {});
    endings.push_back(info.status());
  };
  PendingNote call = probe.scriptRequest().send();
  until([&] { return server->messaging().gauges().waitingReceives == 1; });
  call.cancel();
  until([&] { return endings.size() == 1; });
  BOOST_TEST(failed(endings[0], ErrorCode::Cancelled));
  // A call whose deadline passes before its handler starts never runs.
  for (Duration timeout = 5ms; endings.size() == 1 && timeout < patience(); timeout *= 2) {
    BOOST_TEST(!finish(probe.scriptRequest().timeout(timeout).send()).ok());
    untilAtRest();
  }
  BOOST_TEST(!endings.at(1).ok());
  BOOST_TEST(server->messaging().gauges().operations == 0U);
}

BOOST_AUTO_TEST_CASE(a_dialled_peer_may_send_messages_only_once_its_endpoint_was_asked_for) {
  int handled = 0;
  client->messaging().onMessage(7, [&](Message&) { ++handled; });
  client->messaging().onMessage({"owner", 1}, [&](Message&) { ++handled; });
  const Endpoint back = endpointOfCaller();
  BOOST_TEST(failed(finish(back.send(7, {}, {}, kAwaitAck)), ErrorCode::PermissionDenied));
  BOOST_TEST(failed(finish(back.send({"owner", 1}, {}, {}, kAwaitAck)), ErrorCode::PermissionDenied));
  BOOST_TEST(failed(finish(back.push({}, {}, kAwaitAck)), ErrorCode::PermissionDenied));
  BOOST_TEST(failed(finish(back.sendTag(1, {}, kAwaitAck)), ErrorCode::PermissionDenied));
  BOOST_TEST((handled == 0 && client->messaging().endpoints().empty()));
  BOOST_TEST(succeeded(client->messaging().endpoint(probe)));
  BOOST_TEST(succeeded(finish(back.send(7, {}, {}, kAwaitAck))));
  BOOST_TEST(handled == 1);
}

BOOST_AUTO_TEST_CASE(a_key_opens_its_region_to_a_dialled_peer_and_nothing_else) {
  ByteList bytes = pattern(kMiB, 1), copy(kMiB);
  ExposedMemory region = client->messaging().expose(bytes, {.read = true}).value();
  const Endpoint back = endpointOfCaller();
  BOOST_TEST(failed(finish(back.get({}, 0, copy)), ErrorCode::Stale));
  BOOST_TEST(succeeded(finish(back.get(region.key(), 0, copy))));
  BOOST_TEST((copy == bytes));
  BOOST_TEST(failed(finish(back.put(region.key(), 0, copy)), ErrorCode::PermissionDenied));
  BOOST_TEST(failed(finish(back.sendTag(1, {}, kAwaitAck)), ErrorCode::PermissionDenied));
  BOOST_TEST(client->messaging().endpoints().empty());
  BOOST_TEST(succeeded(finish(region.revoke())));
}

BOOST_AUTO_TEST_CASE(a_message_handler_may_make_calls_and_throw_what_capnp_does) {
  Status echoed = Error(ErrorCode::Failed, "not yet");
  server->messaging().onMessage(7, [&](Message&) {
    actor.ref().echoRequest().send().then([&](const Result<NoteReply>& reply) { echoed = reply.status(); });
    KJ_FAIL_REQUIRE("a bad header");
  });
  expectedCallbackExceptions = 1;
  const Status sent = finish(client->messaging().endpoint(probe)->send(7, {}, {}, kAwaitAck));
  BOOST_TEST(failed(sent, ErrorCode::Failed, "a bad header"));
  BOOST_TEST(!contains(sent.error().message(), "node_messaging_test"));
  until([&] { return echoed.ok(); });
}

BOOST_AUTO_TEST_CASE(a_refused_call_is_no_lost_message_and_a_lost_message_fails_no_call) {
  std::vector<Error> losses;
  server->messaging();
  client->messaging().onLoss([&](const Endpoint&, const Error& error) { losses.push_back(error); });
  const Endpoint out = client->messaging().endpoint(probe).value();
  BOOST_TEST(
      failed(finish(client->connect<Probe>(address + "/nobody").echoRequest().send()), ErrorCode::NotFound));
  PendingNote held = hold();
  BOOST_TEST(succeeded(out.send(9, {}, {}).result()));
  until([&] { return !losses.empty(); });
  actor->releaseAll();
  BOOST_TEST(succeeded(finish(held)));
  BOOST_TEST((losses.size() == 1 && losses[0].code() == ErrorCode::Unimplemented));
}

BOOST_AUTO_TEST_CASE(a_node_can_send_to_itself) {
  NodeMessenger& messenger = server->messaging();
  const Endpoint self = messenger.endpoint(actor.ref()).value();
  actor->onScript = [&](NoteCall call) -> Task<> {
    const Status sent = co_await messenger.endpoint(call)->sendTag(1, {});
    sent.value();
  };
  BOOST_TEST(succeeded(finish(actor.ref().scriptRequest().send())));
  BOOST_TEST((finish(messenger.receiveTag({.tag = 1}, {}))->from == self));
}

BOOST_AUTO_TEST_CASE(a_worker_and_a_node_can_dial_each_other) {
  Worker worker(testOptions());
  const Endpoint toNode = worker.connect(address);
  const Endpoint toWorker = server->messaging().endpoint(worker.listen(freshAddress())).value();
  auto all = whenAll(toNode.sendTag(1, {}), server->messaging().receiveTag({.tag = 1}, {}),
                     toWorker.sendTag(2, {}), worker.receiveTag({.tag = 2}, {}));
  until([&] { return (worker.progress(), all.ready()); });
  BOOST_TEST(std::apply([](const auto&... each) { return (each.ok() && ...); }, all.wait().value()));
}

BOOST_AUTO_TEST_CASE(an_endpoint_is_refused_for_what_leads_to_no_one_node) {
  NodeMessenger& messenger = client->messaging();
  BOOST_TEST(!messenger.endpoint(client->balance<Probe>("probe", Members::list({address}))).ok());
  BOOST_TEST(failed(messenger.endpoint("nowhere"), ErrorCode::InvalidArgument, "nowhere"));
  BOOST_TEST(failed(thrownBy([&] { (void)messenger.endpoint(AnyRef()); }), ErrorCode::InvalidArgument));
  BOOST_TEST(failed(thrownBy([&] { (void)messenger.endpoint(actor.ref()); }), ErrorCode::InvalidArgument,
                    "another node"));
}

BOOST_AUTO_TEST_CASE(aborting_an_endpoint_ends_its_calls_and_the_next_call_connects_again) {
  const Endpoint first = client->messaging().endpoint(probe).value();
  PendingNote held = hold();
  first.abort();
  BOOST_TEST(failed(finish(held), ErrorCode::Disconnected));
  untilEchoes(probe);
  const Endpoint second = client->messaging().endpoint(probe).value();
  BOOST_TEST((second != first && second.status()));
}

BOOST_AUTO_TEST_CASE(operations_end_with_their_node_and_handles_outlive_it) {
  server->messaging();
  const Endpoint out = client->messaging().endpoint(probe).value();
  const auto captured = std::make_shared<Endpoint>(out);
  client->messaging().onMessage(7, [captured](Message&) {});
  Future<TagInfo> received = client->messaging().receiveTag({}, {});
  Future<Message> pulled = out.pull();
  Status sent;
  out.sendTag(1, {}, kAwaitAck).then([&](const Status& status) { sent = status; });
  destroy(*client);
  BOOST_TEST(failed(received.result(), ErrorCode::Cancelled, "the node was destroyed"));
  BOOST_TEST(failed(pulled.wait(), ErrorCode::Disconnected, "the node was destroyed"));
  BOOST_TEST((!sent && captured.use_count() == 1));
  BOOST_TEST(failed(out.sendTag(1, {}).wait(), ErrorCode::Disconnected));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
