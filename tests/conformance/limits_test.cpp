// Passing a limit fails that call alone, by name.
#include <sys/mman.h>

#include "rig.h"

namespace errand::test {
namespace {

struct Limits : Rig {
  PendingNote mirror(size_t bulkBytes) {
    NoteRequest request = probe.mirrorRequest();
    request.setBulk(request.attach(patternBuffer(*client, bulkBytes, 1)));
    return request.send();
  }

  /// Sends as many held calls as are allowed, and one more, which must fail as `limit`.
  void checkRoomFor(size_t count, size_t dataBytes, const char* limit) {
    auto calls = sendMany([&] { return probe.holdRequest(); }, count, dataBytes);
    BOOST_TEST(failed(finish(noted(probe.holdRequest(), 99, dataBytes).send()), ErrorCode::Overloaded,
                      Delivery::NotDelivered, limit));
    BOOST_TEST(failed(finish(noted(probe.holdRequest(), 99, dataBytes).sendOneWay()), ErrorCode::Overloaded,
                      Delivery::NotDelivered, limit));
    BOOST_TEST(echoes(addActor("other").second));
    actor->releaseAll();
    BOOST_TEST(allEchoed(calls, dataBytes));
    BOOST_TEST(actor->started == firstTags(count));
    BOOST_TEST(echoes(probe, dataBytes));
  }

  /// Sends held calls, of which `admitted` may reach the actor while the rest wait in the caller.
  void checkWindowOf(size_t admitted, size_t dataBytes) {
    auto calls = sendMany([&] { return probe.holdAsideRequest(); }, 10, dataBytes);
    until([&] { return actor->holding() >= admitted; });
    BOOST_TEST(echoes(addActor("other").second));
    BOOST_TEST(actor->holding() == admitted);
    BOOST_TEST(client->gauges().queuedCalls == 10 - admitted);
    actor->release();
    until([&] { return actor->started.size() == admitted + 1; });
    actor->releaseAll();
    BOOST_TEST(allEchoed(calls, dataBytes));
    BOOST_TEST(actor->started == firstTags(10));
  }
};

bool isResident(const std::byte* page) {
  unsigned char flags = 0;
  return mincore(const_cast<std::byte*>(page), 1, &flags) == 0 && (flags & 1) != 0;
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(limits, Limits)

BOOST_AUTO_TEST_CASE(max_message_bytes_holds_for_parameters) {
  serverOptions.maxMessageBytes = 64 * kKiB;
  start();
  BOOST_TEST(failed(finish(noted(probe.echoRequest(), 1, 64 * kKiB).send()), ErrorCode::TooLarge,
                    Delivery::NotDelivered, "maxMessageBytes (64"));
  BOOST_TEST(echoes(probe, 63 * kKiB));
  BOOST_TEST(succeeded(finish(mirror(kMiB))));
}

BOOST_AUTO_TEST_CASE(max_message_bytes_holds_for_results) {
  clientOptions.maxMessageBytes = 64 * kKiB;
  start();
  BOOST_TEST(failed(finish(noted(probe.echoRequest(), 1, 64 * kKiB).send()), ErrorCode::TooLarge,
                    Delivery::Delivered, "maxMessageBytes (64"));
  BOOST_TEST(echoes(probe, 63 * kKiB));
}

BOOST_AUTO_TEST_CASE(max_bulk_bytes_holds_for_parameters) {
  serverOptions.maxBulkBytes = kMiB;
  start();
  BOOST_TEST(
      failed(finish(mirror(kMiB + 1)), ErrorCode::TooLarge, Delivery::NotDelivered, "maxBulkBytes (1"));
  BOOST_TEST(succeeded(finish(mirror(kMiB))));
}

BOOST_AUTO_TEST_CASE(max_bulk_bytes_holds_for_results) {
  clientOptions.maxBulkBytes = kMiB;
  start();
  BOOST_TEST(failed(finish(mirror(kMiB + 1)), ErrorCode::TooLarge, Delivery::Delivered, "maxBulkBytes (1"));
  BOOST_TEST(succeeded(finish(mirror(kMiB))));
}

BOOST_AUTO_TEST_CASE(past_window_calls_the_caller_queues) {
  serverOptions.windowCalls = 3;
  start();
  checkWindowOf(3, 0);
}

BOOST_AUTO_TEST_CASE(past_window_bytes_the_caller_queues) {
  serverOptions.windowBytes = 45 * kKiB;
  start();
  checkWindowOf(4, 10 * kKiB);
  BOOST_TEST(echoes(probe, kMiB));
}

BOOST_AUTO_TEST_CASE(max_queued_calls) {
  serverOptions.windowCalls = 2;
  clientOptions.maxQueuedCalls = 3;
  start();
  checkRoomFor(5, 0, "maxQueuedCalls (3)");
}

BOOST_AUTO_TEST_CASE(max_queued_bytes) {
  serverOptions.windowCalls = 2;
  clientOptions.maxQueuedBytes = 35 * kKiB;
  start();
  checkRoomFor(5, 10 * kKiB, "maxQueuedBytes (35");
}

BOOST_AUTO_TEST_CASE(max_mailbox_calls) {
  serverOptions.maxMailboxCalls = 4;
  start();
  checkRoomFor(4, 0, "maxMailboxCalls (4)");
}

BOOST_AUTO_TEST_CASE(max_mailbox_bytes) {
  serverOptions.maxMailboxBytes = 10 * kKiB;
  start();
  checkRoomFor(3, 3 * kKiB, "maxMailboxBytes (10");
}

BOOST_AUTO_TEST_CASE(a_large_call_that_does_not_fit_the_mailbox_waits_at_its_sender) {
  serverOptions.maxMailboxBytes = 2 * kMiB;
  serverOptions.rendezvousBytes = clientOptions.rendezvousBytes = 64 * kKiB;
  start();
  auto calls = sendMany([&] { return probe.holdRequest(); }, 5, 600 * kKiB);
  until([&] { return server->gauges().incomingCalls == 5 && server->gauges().openTransfers == 2; });
  BOOST_TEST(server->gauges().memoryBytes < 2 * kMiB);
  BOOST_TEST(echoes(addActor("other").second));
  actor->releaseAll();
  BOOST_TEST(allEchoed(calls, 600 * kKiB));
  BOOST_TEST(actor->started == firstTags(5));
}

BOOST_AUTO_TEST_CASE(max_actors_per_connection) {
  serverOptions.maxActorsPerConnection = 2;
  start();
  const auto [secondActor, second] = addActor("second");
  const Ref<Probe> third = addActor("third").second;
  // Idle references give up their places.
  for (const Ref<Probe>& target : {probe, second, third, probe}) BOOST_TEST(echoes(target));

  PendingNote first = probe.holdRequest().send();
  PendingNote next = second.holdRequest().send();
  PendingNote waiting = third.echoRequest().send();
  until([&] { return server->gauges().incomingCalls == 2; });
  BOOST_TEST(client->gauges().queuedCalls == 1U);
  secondActor->releaseAll();
  BOOST_TEST(succeeded(finish(waiting)));
  BOOST_TEST(succeeded(finish(next)));
  BOOST_TEST(!first.ready());
}

BOOST_AUTO_TEST_CASE(a_reference_whose_last_call_never_leaves_gives_up_its_place_too) {
  serverOptions.maxActorsPerConnection = serverOptions.windowCalls = 1;
  serverOptions.maxMessageBytes = 64 * kKiB;
  start();
  const Ref<Probe> second = addActor("second").second;
  PendingNote first = hold();
  NoteRequest request = probe.echoRequest();
  request.initData(128 * kKiB);
  PendingNote tooLarge = request.send();
  PendingNote waiting = second.echoRequest().timeout(kForever).send();
  actor->releaseAll();
  BOOST_TEST(failed(finish(tooLarge), ErrorCode::TooLarge));
  BOOST_TEST(succeeded(finish(waiting)));
}

BOOST_AUTO_TEST_CASE(bulk_fields_that_come_with_their_call_count_against_the_budget) {
  start();
  const std::vector<std::byte> field(6000);
  NoteRequest request = probe.holdRequest();
  request.setBulk(request.attach(field));
  const PendingNote held = request.send();
  until([&] { return server->gauges().incomingCalls == 1; });
  BOOST_TEST(server->gauges().memoryBytes >= 6000U);
}

BOOST_AUTO_TEST_CASE(a_reply_with_unfetched_bulk_does_not_count_against_max_open_replies) {
  serverOptions.maxOpenReplies = 2;
  start();
  std::vector<NoteReply> unread;
  unread.reserve(5);
  for (int i = 0; i < 5; ++i) unread.push_back(finish(mirror(kMiB)).value());
  BOOST_TEST(server->gauges().memoryBytes >= 5 * kMiB);
  unread.clear();
  until([&] { return server->gauges().memoryBytes == 0; });
}

BOOST_AUTO_TEST_CASE(max_connections_holds_for_the_listener) {
  serverOptions.maxConnections = 1;
  start();
  const Ref<Probe> late = addNode().connect<Probe>(address + "/probe");
  BOOST_TEST(failed(finish(late.echoRequest().send()), ErrorCode::Overloaded, Delivery::NotDelivered,
                    "maxConnections (1)"));
  BOOST_TEST(echoes(probe));
  destroy(*client);
  until([&] { return server->gauges().connections == 0; });
  BOOST_TEST(echoes(late));
}

BOOST_AUTO_TEST_CASE(max_connections_holds_for_the_dialler) {
  clientOptions.maxConnections = 1;
  start();
  const Ref<Probe> elsewhere = client->connect<Probe>(server->listen(freshAddress()) + "/probe");
  BOOST_TEST(failed(finish(elsewhere.echoRequest().send()), ErrorCode::Overloaded, Delivery::NotDelivered,
                    "maxConnections (1)"));
  BOOST_TEST(echoes(probe));
  probe = {};
  BOOST_TEST(echoes(elsewhere));
}

BOOST_AUTO_TEST_CASE(max_buffer_bytes) {
  serverOptions.maxBufferBytes = 2 * kMiB;
  start();
  BOOST_TEST(failed(server->allocate(2 * kMiB + 1), ErrorCode::TooLarge, "maxBufferBytes (2"));
  Buffer hog = server->allocate(kMiB + kMiB / 2).value();
  BOOST_TEST(failed(server->allocate(kMiB), ErrorCode::Overloaded, "maxBufferBytes (2"));
  BOOST_TEST(failed(finish(noted(probe.echoRequest(), 1, 700 * kKiB).send()), ErrorCode::Overloaded,
                    Delivery::NotDelivered, "maxBufferBytes (2"));
  BOOST_TEST(failed(finish(mirror(kMiB)), ErrorCode::Overloaded, Delivery::Delivered, "maxBufferBytes (2"));
  BOOST_TEST(echoes(probe));
  hog = {};
  BOOST_TEST(echoes(probe, 700 * kKiB));
}

BOOST_AUTO_TEST_CASE(past_buffer_cache_bytes_memory_goes_back_to_the_system) {
  Options options = testOptions();
  options.bufferCacheBytes = kMiB;
  Node& node = addNode(options);
  const std::byte* kept = patternBuffer(node, kMiB, 1).data();
  const std::byte* returned = patternBuffer(node, 2 * kMiB, 1).data();
  BOOST_TEST(isResident(kept));
  BOOST_TEST(!isResident(returned));
}

BOOST_AUTO_TEST_CASE(connect_timeout) {
  clientOptions.connectTimeout = 20ms;
  startApart();
  pause(*server);
  BOOST_TEST(failed(finish(client->connect<Probe>(address + "/probe").echoRequest().send()),
                    ErrorCode::Disconnected, Delivery::NotDelivered, "connectTimeout (20ms)"));
}

BOOST_AUTO_TEST_CASE(a_stalled_message_holds_up_no_other_caller_and_ends_at_progress_timeout) {
  serverOptions.progressTimeout = scaled(200ms);
  serverOptions.creditBytes = 256 * kKiB;
  // No transport can fetch an eager message while its sender is stalled.
  clientOptions.rendezvousBytes = 1024 * kMiB;
  start();
  const Ref<Probe> second = connect(addNode(), address);
  BOOST_TEST(echoes(probe));
  const TimePoint began = now();
  PendingNote stalled = noted(probe.echoRequest(), 1, 2 * kMiB).send();
  client->progress();
  pause(*client);
  until([&] { return server->gauges().incomingCalls == 1; });
  BOOST_TEST(echoes(second));
  BOOST_TEST(server->gauges().openTransfers == 1U);
  until([&] { return server->gauges().openTransfers == 0; });
  BOOST_TEST((now() - began >= serverOptions.progressTimeout));
  resume(*client);
  BOOST_TEST(failed(finish(stalled), ErrorCode::DeadlineExceeded, "progressTimeout"));
  BOOST_TEST(echoes(probe));
  BOOST_TEST(actor->started.size() == 3U);
}

BOOST_AUTO_TEST_CASE(exhausted_credit_and_windows_do_not_deadlock_calls_in_both_directions) {
  clientOptions.creditBytes = serverOptions.creditBytes = 256 * kKiB;
  clientOptions.windowCalls = serverOptions.windowCalls = 64;
  start();
  client->publish("probe", client->spawn<Prober>());
  const Ref<Probe> back = connect(*server, client->listen(freshAddress()));
  actor->onScript = [&](NoteCall call) -> Task<> {
    NoteRequest request = noted(back.echoRequest(), call.params().getTag(), 7 * kKiB);
    const NoteReply reply = (co_await request.send()).value();
    call.results().setTag(reply.getTag());
    call.results().setData(reply.getData());
  };
  auto calls = sendMany([&] { return probe.scriptRequest(); }, cappedCount(300), 7 * kKiB);
  BOOST_TEST(allEchoed(calls, 7 * kKiB));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
