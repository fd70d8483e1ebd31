// Methods declared `-> stream`.
#include <errand/rpc/client/stream.h>
#include <errand/rpc/core/node_core.h>

#include "things.h"

namespace errand::test {
namespace {

using WriteCall = ThingActor::WriteCall;

Task<> produce(Ref<Thing> sink, uint64_t count, size_t dataBytes, uint64_t* sent = nullptr) {
  for (uint64_t number = 1; number <= count; ++number) {
    auto request = numbered(sink.writeRequest(), number, dataBytes);
    if (sent != nullptr) *sent = number;
    (co_await request.send()).value();
  }
  (co_await sink.flush()).value();
}

Task<> waitFor(std::shared_ptr<Pending<void>> gate) {
  if (gate->valid()) (co_await *gate).value();
}

Task<> writeBack(WriteCall call, Ref<Thing> listener) {
  auto request = numbered(listener.writeRequest(), call.params().getNumber());
  (co_await request.send()).value();
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(streams, ThingRig)

BOOST_AUTO_TEST_CASE(a_slow_consumer_slows_its_producer_and_nobody_else) {
  clientOptions.streamAheadBytes = 64 * kKiB;
  startThings();
  Promise<void> gate(*server);
  ledger->afterWrite = [stall = std::make_shared<Pending<void>>(gate.pending())](WriteCall) {
    return waitFor(stall);
  };
  uint64_t sent = 0;
  auto producer = client->start(produce(thing, 200, 8 * kKiB, &sent));
  until([&] { return ledger->noted.size() == 1; });
  BOOST_TEST(echoes(connect(*client, address)));
  BOOST_TEST(sent == 8U);
  gate.fulfil();
  BOOST_TEST(succeeded(finish(producer)));
  BOOST_TEST(ledger->noted == upTo(200));
}

BOOST_AUTO_TEST_CASE(the_first_error_fails_what_follows_on_that_reference_alone) {
  startThings();
  ledger->afterWrite = [](WriteCall call) {
    if (call.params().getNumber() == 3) call.fail(ErrorCode::Overloaded, "the disk is full");
    return Task<>();
  };
  for (const uint64_t number : upTo(10))
    BOOST_TEST(succeeded(numbered(thing.writeRequest(), number).send().wait()));
  auto done = numbered(thing.noteRequest(), 11).send();
  BOOST_TEST(failed(finish(thing.flush()), ErrorCode::Overloaded, "the disk is full"));
  BOOST_TEST(failed(finish(done), ErrorCode::Overloaded, "the disk is full"));
  BOOST_TEST(failed(finish(thing.writeRequest().send()), ErrorCode::Overloaded, "the disk is full"));
  BOOST_TEST(failed(tryNote(thing), ErrorCode::Overloaded, Delivery::NotDelivered, "the stream has failed"));
  untilAtRest();
  BOOST_TEST(ledger->noted == upTo(3));
  BOOST_TEST(succeeded(finish(client->start(produce(client->connect<Thing>(address + "/thing"), 2, 0)))));
}

BOOST_AUTO_TEST_CASE(nothing_runs_after_a_call_that_never_arrived) {
  serverOptions.maxMessageBytes = 64 * kKiB;
  startThings();
  for (const uint64_t number : upTo(5))
    (void)numbered(thing.writeRequest(), number, number == 3 ? 100 * kKiB : 0).send();
  BOOST_TEST(failed(finish(thing.flush()), ErrorCode::TooLarge, "maxMessageBytes"));
  untilAtRest();
  BOOST_TEST(ledger->noted == upTo(2));
}

BOOST_AUTO_TEST_CASE(a_gap_is_noticed_after_a_pause_too) {
  startThings();
  BOOST_TEST(succeeded(finish(client->start(produce(thing, 1, 0)))));
  Promise<void> gate(*server);
  bool blocked = false;
  ledger->script = [&, stall = std::make_shared<Pending<void>>(gate.pending())](ThingCall) {
    blocked = true;
    return waitFor(stall);
  };
  auto blocker = thing.scriptRequest().send();
  until([&] { return blocked; });
  (void)numbered(thing.writeRequest(), 2).timeout(patience() / 20).send();
  (void)numbered(thing.writeRequest(), 3).send();
  BOOST_TEST(failed(finish(thing.flush()), ErrorCode::DeadlineExceeded, "deadline"));
  BOOST_TEST(echoes(connect(*client, address)));
  gate.fulfil();
  BOOST_TEST(succeeded(finish(blocker)));
  untilAtRest();
  BOOST_TEST(ledger->noted == upTo(1));
}

BOOST_AUTO_TEST_CASE(a_server_streams_to_a_listener) {
  startThings();
  const auto heard = std::make_shared<Ledger>();
  ledger->script = [](ThingCall call) { return produce(call.params().getThing(), cappedCount(1000), 0); };
  auto request = thing.scriptRequest();
  request.setThing(client->spawnOwned<PlainThing>(heard, 2).ref());
  BOOST_TEST(succeeded(finish(request.send())));
  BOOST_TEST(heard->noted == upTo(cappedCount(1000)));
  until([&] { return heard->alive == 0; });
}

BOOST_AUTO_TEST_CASE(two_streams_run_against_each_other_and_one_starts_on_a_promise) {
  clientOptions.streamAheadBytes = serverOptions.streamAheadBytes = kKiB;
  startThings();
  const auto heard = std::make_shared<Ledger>();
  const Ref<Thing> listener = handOver(client->spawn<PlainThing>(heard, 2).ref(), thing);
  ledger->afterWrite = [&](WriteCall call) { return writeBack(call, listener); };
  const Ref<Thing> sink = thing.openRequest().send().pipeline().getThing();
  BOOST_TEST(succeeded(finish(client->start(produce(sink, 100, 100)))));
  BOOST_TEST(succeeded(finish(listener.flush())));
  BOOST_TEST(heard->noted == upTo(100));
}

BOOST_AUTO_TEST_CASE(lent_bulk_memory_is_free_at_once) {
  startThings();
  bool intact = false;
  ledger->afterWrite = [&](WriteCall call) {
    return [](WriteCall write, bool& verdict) -> Task<> {
      verdict = isPattern((co_await write.bulk(write.params().getBulk()).read())->bytes(), kMiB, 5);
    }(call, intact);
  };
  auto bytes = pattern(kMiB, 5);
  auto request = thing.writeRequest();
  request.setBulk(request.attach(Bytes(bytes)));
  (void)request.send();
  fillCanary(bytes);
  BOOST_TEST(succeeded(finish(thing.flush())));
  BOOST_TEST(intact);
}

BOOST_AUTO_TEST_CASE(the_error_is_that_of_the_first_call_though_it_ends_last) {
  detail::Stream stream(detail::coreOf(addNode()));
  for (int call = 0; call < 3; ++call) stream.add(1);
  stream.onEnded(1, 1, Error(ErrorCode::Failed, "an earlier call of its stream failed"));
  stream.onEnded(2, 1, Error(ErrorCode::Overloaded, "no room"));
  BOOST_TEST(succeeded(stream.status()));
  stream.onEnded(0, 1, Error(ErrorCode::PermissionDenied, "the cause"));
  BOOST_TEST(failed(stream.status(), ErrorCode::PermissionDenied));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
