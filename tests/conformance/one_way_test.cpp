// An ack that lets its sender leave: of a one-way call, and of a `sync` message.
#include "steps.h"
#include "things.h"
#include "worker_rig.h"

namespace errand::test {
namespace {

constexpr size_t kOneWaySizes[] = {100, 20 * kKiB, 48 * kKiB, 300 * kKiB, 3 * kMiB};

struct OneWay : Rig {
  /// `script` counts the calls that it finds whole. Their tag is the size of their bulk field.
  void countWholeCalls() {
    actor->onScript = [this](NoteCall call) -> Task<> {
      const Note::Reader note = call.params();
      const uint64_t tag = note.getTag();
      IncomingBulk field = call.bulk(note.getBulk());
      const Buffer bulk = (co_await field.read()).value();
      if (isNote(note, tag, note.getData().size()) && isPattern(bulk.bytes(), tag, 1)) ++whole;
    };
  }
  static DeliveryEvent tell(const Ref<Probe>& target, size_t dataBytes, size_t bulkBytes) {
    NoteRequest request = noted(target.scriptRequest(), bulkBytes, dataBytes);
    const auto bulk = pattern(bulkBytes, 1);
    if (bulkBytes > 0) request.setBulk(request.attach(bulk));
    return request.sendOneWay();
  }

  size_t whole = 0;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(one_way, OneWay)

BOOST_AUTO_TEST_CASE(a_call_runs_though_its_sender_leaves_at_the_event_and_its_actor_is_busy_until_then) {
  start();
  countWholeCalls();
  const PendingNote busy = hold();
  size_t sent = 0;
  for (const size_t size : kOneWaySizes) {
    for (const auto& [dataBytes, bulkBytes] : {std::pair{size, size_t{0}}, {0, size}, {size, size}}) {
      Node& sender = addNode();
      BOOST_TEST(succeeded(finish(tell(connect(sender, address), dataBytes, bulkBytes))));
      destroy(sender);
      ++sent;
    }
  }
  until([&] { return server->gauges().connections == 1; });
  actor->releaseAll();
  untilAtRest();
  BOOST_TEST(whole == sent);
}

BOOST_AUTO_TEST_CASE(a_call_whose_sender_leaves_at_any_step_runs_if_it_was_reported_delivered) {
  start();
  countWholeCalls();
  bool delivered = false;
  for (size_t steps = 0; !delivered; steps = nextStep(steps)) {
    Node& sender = addNode();
    DeliveryEvent event = tell(connect(sender, address), 300 * kKiB, 600 * kKiB);
    takeSteps(sender, *server, steps, [&] { return event.ready(); });
    const size_t startedBefore = actor->started.size();
    destroy(sender);
    const Status status = event.wait();
    until([&] { return server->gauges().connections == 1; });
    untilAtRest();
    delivered = status.ok();
    if (!delivered && status.error().delivery() == Delivery::NotDelivered)
      BOOST_TEST(actor->started.size() == startedBefore);
    BOOST_TEST(whole == actor->started.size());
  }
  BOOST_TEST(whole > 0U);
}

BOOST_AUTO_TEST_CASE(bulk_that_does_not_fit_waits_at_its_sender_until_there_is_room) {
  serverOptions.maxMailboxBytes = kMiB;
  start();
  countWholeCalls();
  const PendingNote busy = hold();
  BOOST_TEST(failed(finish(tell(probe, 0, kMiB + 1)), ErrorCode::TooLarge, Delivery::NotDelivered,
                    "maxMailboxBytes"));
  BOOST_TEST(succeeded(finish(tell(probe, 0, 600 * kKiB))));
  // Another connection to that actor does not get round it.
  auto second = tell(probe, 0, 600 * kKiB);
  auto third = tell(connect(addNode(), address), 0, 600 * kKiB);
  until([&] { return server->gauges().incomingCalls == 4; });
  BOOST_TEST(server->gauges().memoryBytes < kMiB);
  BOOST_TEST((!second.ready() && !third.ready()));
  actor->releaseAll();
  BOOST_TEST(succeeded(finish(second)));
  BOOST_TEST(succeeded(finish(third)));
  untilAtRest();
  BOOST_TEST(whole == 3U);
  BOOST_TEST(server->gauges().memoryBytes == 0U);
}

BOOST_AUTO_TEST_CASE(bulk_for_which_there_is_no_memory_is_not_delivered) {
  serverOptions.maxBufferBytes = kMiB;
  start();
  BOOST_TEST(failed(finish(tell(probe, 0, 2 * kMiB)), ErrorCode::TooLarge, Delivery::NotDelivered,
                    "maxBufferBytes"));
  BOOST_TEST(echoes(probe));
}

BOOST_AUTO_TEST_CASE(a_call_whose_actor_stops_while_it_arrives_is_not_delivered_and_frees_its_window) {
  serverOptions.windowCalls = 1;
  start();
  Status status;
  // A NIC can fetch it all between two turns.
  for (int attempt = 0; attempt < 5 && status; ++attempt) {
    countWholeCalls();
    DeliveryEvent event = tell(probe, 0, 24 * kMiB);
    takeSteps(*client, *server, SIZE_MAX,
              [&] { return server->gauges().incomingCalls == 1 || event.ready(); });
    actor.stop();
    status = finish(event);
    server->publish("probe", actor = server->spawn<Prober>());
  }
  BOOST_TEST(failed(status, ErrorCode::Cancelled, Delivery::NotDelivered, "stopped"));
  BOOST_TEST(echoes(probe));
}

BOOST_FIXTURE_TEST_CASE(a_call_on_a_promise_is_delivered_only_when_its_actor_has_it, ThingPair) {
  Promise<void> opened(*server), released(*server);
  const Local<PlainThing> target = server->spawn<PlainThing>(ledger, 2);
  ledger->script = [&](ThingCall call) -> Task<> {
    Pending<void> gate = call.params().getNumber() == 1 ? opened.pending() : released.pending();
    (co_await gate).value();
    call.results().setThing(target.ref());
  };
  const auto parent = numbered(thing.scriptRequest(), 1).send();
  const Ref<Thing> promised = parent.pipeline().getThing();
  BOOST_TEST(failed(finish(promised.noteRequest().timeout(50ms).sendOneWay()), ErrorCode::DeadlineExceeded,
                    Delivery::NotDelivered));
  DeliveryEvent event = numbered(promised.scriptRequest(), 2).sendOneWay();
  auto behind = numbered(promised.noteRequest(), 3).send();
  opened.fulfil();
  BOOST_TEST(succeeded(finish(event)));
  BOOST_TEST(ledger->noted.empty());
  released.fulfil();
  BOOST_TEST(succeeded(finish(behind)));
}

BOOST_AUTO_TEST_CASE(a_fetched_field_is_taken_once_in_any_of_the_three_ways) {
  constexpr size_t kBytes = 300 * kKiB;
  start();
  actor->onScript = [&](NoteCall call) -> Task<> {
    const auto fields = call.params().getBulks();
    std::vector<std::byte> small(10), large(kBytes);
    IncomingBulk first = call.bulk(fields[0]), second = call.bulk(fields[1]), third = call.bulk(fields[2]);
    const Status tooSmall = co_await first.readInto(small);
    const Status read = co_await first.readInto(large);
    const Status again = co_await first.readInto(large);
    const Result<SharedBuffer> borrowed = co_await second.borrow();
    third.decline();
    const Result<Buffer> declined = co_await third.read();
    BOOST_TEST(failed(tooSmall, ErrorCode::TooLarge));
    BOOST_TEST((read && isPattern(large, kBytes, 0) && isPattern(borrowed->bytes(), kBytes, 1)));
    BOOST_TEST(failed(again, ErrorCode::InvalidArgument));
    BOOST_TEST(failed(declined, ErrorCode::InvalidArgument));
    ++whole;
  };
  NoteRequest request = probe.scriptRequest();
  auto fields = request.initBulks(3);
  for (unsigned i = 0; i < 3; ++i)
    fields.setWithCaveats(i, request.attach(SharedBuffer(patternBuffer(*client, kBytes, i))));
  BOOST_TEST(succeeded(finish(request.sendOneWay())));
  until([&] { return whole == 1; });
}

BOOST_AUTO_TEST_CASE(an_event_that_is_cancelled_does_not_say_that_its_call_is_safe_to_repeat) {
  start();
  DeliveryEvent event = noted(probe.echoRequest(), 7).sendOneWay();
  event.cancel();
  BOOST_TEST(failed(finish(event), ErrorCode::Cancelled, Delivery::Unknown, "echo to "));
  until([&] { return actor->started == Tags{7}; });
}

BOOST_FIXTURE_TEST_CASE(a_sync_message_in_fragments_succeeds_only_once_the_receiver_has_it_all, WorkerPair) {
  constexpr size_t kBytes = 12 * kMiB;
  const ByteList payload = pattern(kBytes, 1);
  for (const bool expected : {true, false}) {
    ByteList destination = canary(kBytes);
    Future<TagInfo> received;
    if (expected) received = receiver->receiveTag({.tag = 1}, destination);
    Future<> sent = out.sendTag(1, payload, {.protocol = Protocol::Eager, .sync = true});
    if (!expected) {
      until([&] { return receiver->probeTag({.tag = 1}).has_value(); });
      received = receiver->receiveTag({.tag = 1}, destination);
    }
    takeSteps(*sender, *receiver, SIZE_MAX, [&] { return sent.ready(); });
    BOOST_TEST(succeeded(sent.result()));
    BOOST_TEST(isPattern(destination, kBytes, 1));
    BOOST_TEST(succeeded(finish(received)));
  }
}

BOOST_FIXTURE_TEST_CASE(so_does_one_that_its_handler_moves_and_receives, WorkerPair) {
  constexpr size_t kBytes = 12 * kMiB;
  const ByteList payload = pattern(kBytes, 1);
  ByteList destination = canary(kBytes);
  Future<> received;
  receiver->onMessage(1,
                      [&](Message& message) { received = Message(std::move(message)).receive(destination); });
  Future<> sent = out.send(1, {}, payload, {.protocol = Protocol::Eager, .sync = true});
  takeSteps(*sender, *receiver, SIZE_MAX, [&] { return sent.ready(); });
  BOOST_TEST(succeeded(sent.result()));
  BOOST_TEST(isPattern(destination, kBytes, 1));
  BOOST_TEST(succeeded(finish(received)));
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(only_tcp)

// Only here do the bytes wait for their sender.
BOOST_FIXTURE_TEST_CASE(a_one_way_call_that_is_arriving_holds_up_only_its_own_connection, OneWay) {
  constexpr size_t kBytes = 24 * kMiB;
  start();
  countWholeCalls();
  Node& sender = addNode();
  const Ref<Probe> target = connect(sender, address);
  const DeliveryEvent large = tell(target, 0, kBytes);
  PendingNote behind = noted(target.echoRequest(), 1).send();
  takeSteps(sender, *server, SIZE_MAX, [&] { return server->gauges().incomingCalls == 2; });
  PendingNote other = noted(probe.echoRequest(), 2).send();
  takeSteps(*client, *server, SIZE_MAX, [&] { return other.ready(); });
  BOOST_TEST(succeeded(finish(behind)));
  BOOST_TEST(actor->started == (Tags{2, kBytes, 1}));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
