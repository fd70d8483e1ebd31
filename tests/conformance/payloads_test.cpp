// Each protocol, large messages, and Errand.Bulk.
#include "steps.h"

namespace errand::test {
namespace {

/// What a message takes besides its data: the root pointer and a Note.
constexpr size_t kNoteBytes = 56;

uint64_t eagerMessages(const Counters& counters) {
  return counters.shortMessages + counters.bcopyMessages + counters.zcopyMessages;
}

enum class Memory { Lent, LentBuffer, Shared };
enum class Fetch { ReadInto, Read, Borrow };

Task<bool> arrivesIntact(IncomingBulk bulk, Fetch how, size_t sizeBytes, uint64_t seed) {
  if (bulk.size() != sizeBytes) co_return false;
  if (how == Fetch::Read) co_return isPattern((co_await bulk.read())->bytes(), sizeBytes, seed);
  if (how == Fetch::Borrow) co_return isPattern((co_await bulk.borrow())->bytes(), sizeBytes, seed);
  // At an odd address, between canaries.
  std::vector<std::byte> memory = canary(sizeBytes + 64);
  const MutableBytes room = MutableBytes(memory).subspan(3);
  (co_await bulk.readInto(room)).value();
  co_return isPattern(room.first(sizeBytes), sizeBytes, seed) && isCanary(room.subspan(sizeBytes)) &&
      isCanary(Bytes(memory).first(3));
}

SharedBuffer sharedHeapPattern(size_t sizeBytes, uint64_t seed) {
  const auto memory = std::make_shared<std::vector<std::byte>>(pattern(sizeBytes, seed));
  return {*memory, memory};
}

struct Payloads : Pair {
  PendingNote mirror(SharedBuffer data) {
    NoteRequest request = probe.mirrorRequest();
    request.setBulk(request.attach(std::move(data)));
    return request.send();
  }
  bool holdsPattern(const NoteReply& reply, Bulk::Reader field, size_t sizeBytes, uint64_t seed) {
    return finish(client->start(arrivesIntact(reply.bulk(field), Fetch::Read, sizeBytes, seed))).value();
  }

  const std::vector<size_t> sizes{
      0, 1, 1000, 16 * kKiB - 1, 16 * kKiB + 1, 300 * kKiB, cappedBytes(3 * kMiB) - 5};
};

struct Fragmented : Rig {
  void setup() {
    clientOptions.rendezvousBytes = kMiB;
    clientOptions.shmRingBytes = serverOptions.shmRingBytes = 64 * kKiB;
    serverOptions.creditBytes = kMiB;
    start();
  }
  /// More than any link's frame.
  static constexpr size_t kBytes = 70'000;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(protocols, Rig)

BOOST_AUTO_TEST_CASE(every_small_size_arrives_intact_and_eagerly) {
  start();
  const size_t stride = 600 / cappedCount(600);
  for (size_t sizeBytes = 0; sizeBytes < 600; sizeBytes += stride) BOOST_REQUIRE(echoes(probe, sizeBytes));
  BOOST_TEST(echoes(probe, 4 * kKiB));
  for (const Node* node : {client, server}) {
    BOOST_TEST(node->counters().shortMessages > 0U);
    BOOST_TEST(node->counters().bcopyMessages > 0U);
    BOOST_TEST(node->counters().rendezvousMessages + node->counters().fragmentedMessages == 0U);
  }
}

// Wherever a link has its thresholds, a search by counters finds them.
BOOST_AUTO_TEST_CASE(sizes_on_both_sides_of_each_change_of_protocol_arrive_intact) {
  start();
  const auto protocolOf = [&](size_t sizeBytes) {
    BOOST_REQUIRE(echoes(probe, sizeBytes));
    const Counters before = client->counters();
    BOOST_REQUIRE(echoes(probe, sizeBytes));
    const Counters& after = client->counters();
    BOOST_TEST(eagerMessages(after) + after.rendezvousMessages ==
               eagerMessages(before) + before.rendezvousMessages + 1);
    return Tags{after.shortMessages - before.shortMessages, after.zcopyMessages - before.zcopyMessages,
                after.fragmentedMessages - before.fragmentedMessages,
                after.rendezvousMessages - before.rendezvousMessages};
  };
  const Tags rendezvous{0, 0, 0, 1};
  BOOST_REQUIRE(protocolOf(2 * kMiB) == rendezvous);
  int changes = 0;
  for (size_t low = 0; protocolOf(low) != rendezvous; ++changes) {
    const Tags protocol = protocolOf(low);
    size_t step = 8;
    for (; protocolOf(low + step) == protocol; step *= 2) low += step;
    for (step /= 2; step >= 8; step /= 2) low += protocolOf(low + step) == protocol ? step : 0;
    for (const size_t sizeBytes : {low + 1, low + 7, low + 9, low + 16}) BOOST_TEST(echoes(probe, sizeBytes));
    low += 8;
  }
  BOOST_TEST(changes >= 1);
}

BOOST_AUTO_TEST_CASE(rendezvous_starts_where_the_option_says) {
  clientOptions.rendezvousBytes = 200;
  start();
  BOOST_TEST(echoes(probe, 200 - kNoteBytes - 8));
  BOOST_TEST(client->counters().rendezvousMessages == 0U);
  BOOST_TEST(echoes(probe, 200 - kNoteBytes));
  BOOST_TEST(client->counters().rendezvousMessages == 1U);
  BOOST_TEST(server->counters().rendezvousMessages == 0U);
}

BOOST_AUTO_TEST_CASE(eager_messages_larger_than_the_credit_go_in_fragments) {
  clientOptions.rendezvousBytes = serverOptions.rendezvousBytes = 1024 * kMiB;
  clientOptions.creditBytes = serverOptions.creditBytes = 256 * kKiB;
  start();
  auto calls = sendMany([&] { return probe.echoRequest(); }, 4, kMiB + 1);
  BOOST_TEST(allEchoed(calls, kMiB + 1));
  for (const Node* node : {client, server}) {
    BOOST_TEST(node->counters().fragmentedMessages == 4U);
    BOOST_TEST(node->counters().rendezvousMessages == 0U);
  }
}

BOOST_AUTO_TEST_CASE(large_messages_go_by_rendezvous_in_both_directions) {
  start();
  BOOST_TEST(echoes(probe, cappedBytes(70 * kMiB)));
  NoteRequest request = probe.echoRequest();
  auto pieces = request.initPieces(400);
  for (unsigned i = 0; i < pieces.size(); ++i) fillPattern(asBytes(pieces.init(i, i * 23)), i);
  const NoteReply reply = finish(request.send()).value();
  BOOST_REQUIRE(reply.getPieces().size() == 400U);
  for (unsigned i = 0; i < 400; ++i) BOOST_REQUIRE(isPattern(asBytes(reply.getPieces()[i]), i * 23, i));
  BOOST_TEST(client->counters().rendezvousMessages == 2U);
  BOOST_TEST(server->counters().rendezvousMessages == 2U);
}

BOOST_AUTO_TEST_CASE(many_transfers_share_a_connection_under_the_smallest_windows) {
  clientOptions.streamWindowBytes = serverOptions.streamWindowBytes = 4 * kKiB;
  clientOptions.creditBytes = serverOptions.creditBytes = 256 * kKiB;
  clientOptions.shmRingBytes = serverOptions.shmRingBytes = 64 * kKiB;
  clientOptions.rendezvousBytes = serverOptions.rendezvousBytes = 8 * kKiB;
  start();
  for (const size_t sizeBytes : {7 * kKiB, 13 * kKiB + 1}) {
    auto calls = sendMany([&] { return probe.echoRequest(); }, cappedCount(700), sizeBytes);
    BOOST_TEST(allEchoed(calls, sizeBytes));
  }
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_FIXTURE_TEST_SUITE(bulk, Payloads)

BOOST_AUTO_TEST_CASE(parameters_arrive_from_any_memory_by_any_fetch) {
  for (const Fetch how : {Fetch::ReadInto, Fetch::Read, Fetch::Borrow}) {
    actor->onScript = [&](NoteCall call) -> Task<> {
      const size_t sizeBytes = call.params().getTag();
      Task<bool> fetching = arrivesIntact(call.bulk(call.params().getBulk()), how, sizeBytes, sizeBytes);
      const bool intact = co_await std::move(fetching);
      if (!intact) call.fail(ErrorCode::Failed, "damaged");
    };
    for (const size_t sizeBytes : sizes) {
      const auto heap = pattern(sizeBytes, sizeBytes);
      const SharedBuffer buffer = patternBuffer(*client, sizeBytes, sizeBytes);
      for (const Memory memory : {Memory::Lent, Memory::LentBuffer, Memory::Shared}) {
        NoteRequest request = noted(probe.scriptRequest(), sizeBytes);
        request.setBulk(memory == Memory::Shared
                            ? request.attach(buffer)
                            : request.attach(memory == Memory::Lent ? heap : buffer.bytes()));
        BOOST_TEST(succeeded(finish(request.send())));
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(results_arrive_from_any_memory_by_any_fetch) {
  for (const bool fromHeap : {false, true}) {
    actor->onScript = [&](NoteCall call) -> Task<> {
      const size_t sizeBytes = call.params().getTag();
      call.results().setBulk(
          call.attach(fromHeap ? sharedHeapPattern(sizeBytes, 1) : patternBuffer(*server, sizeBytes, 1)));
      return {};
    };
    for (const size_t sizeBytes : sizes) {
      for (const Fetch how : {Fetch::ReadInto, Fetch::Read, Fetch::Borrow}) {
        const NoteReply reply = finish(noted(probe.scriptRequest(), sizeBytes).send()).value();
        BOOST_TEST(
            finish(client->start(arrivesIntact(reply.bulk(reply.getBulk()), how, sizeBytes, 1))).value());
      }
      auto destination = canary(sizeBytes + 9);
      NoteRequest request = noted(probe.scriptRequest(), sizeBytes);
      BOOST_TEST(succeeded(finish(request.receiveInto(&Note::Reader::getBulk, destination).send())));
      BOOST_TEST(isPattern(Bytes(destination).first(sizeBytes), sizeBytes, 1));
      BOOST_TEST(isCanary(Bytes(destination).last(9)));
    }
  }
}

BOOST_FIXTURE_TEST_CASE(fragmented_fields_arrive_though_one_is_declined, Fragmented) {
  NoteRequest request = probe.scriptRequest();
  auto fields = request.initBulks(3);
  for (unsigned i = 0; i < 3; ++i) fields.setWithCaveats(i, request.attach(sharedHeapPattern(kBytes + i, i)));
  actor->onScript = [&](NoteCall call) -> Task<> {
    call.bulk(call.params().getBulks()[0]).decline();
    for (const unsigned i : {2, 1}) {
      Task<bool> fetching =
          arrivesIntact(call.bulk(call.params().getBulks()[i]), Fetch::ReadInto, kBytes + i, i);
      const bool intact = co_await std::move(fetching);
      if (!intact) call.fail(ErrorCode::Failed, "damaged");
    }
  };
  BOOST_TEST(succeeded(finish(request.send())));
  BOOST_TEST(client->counters().fragmentedMessages == 1U);
  BOOST_TEST(client->counters().rendezvousMessages == 0U);
}

BOOST_FIXTURE_TEST_CASE(fragmented_fields_for_a_stalled_actor_leave_credit_for_the_others, Fragmented) {
  const auto [other, toOther] = addActor("other");
  const SharedBuffer data = sharedHeapPattern(kBytes, 1);
  std::vector<PendingNote> calls(2 * serverOptions.creditBytes / kBytes);
  for (PendingNote& call : calls) {
    NoteRequest request = probe.holdRequest();
    request.setBulk(request.attach(data));
    call = request.send();
  }
  BOOST_TEST(echoes(toOther, 100 * kKiB));
  BOOST_TEST(client->counters().rendezvousMessages > 0U);
  BOOST_TEST(client->counters().rendezvousMessages < calls.size());
  actor->releaseAll();
  for (PendingNote& call : calls) {
    const NoteReply reply = finish(call).value();
    BOOST_TEST(isPattern(finish(reply.bulk(reply.getBulk()).read())->bytes(), kBytes, 1));
  }
}

BOOST_FIXTURE_TEST_CASE(a_field_that_is_cancelled_between_its_fragments_arrives_whole_or_fails, Fragmented) {
  std::optional<IncomingBulk> offered;
  actor->onScript = [&](NoteCall call) -> Task<> {
    offered = call.bulk(call.params().getBulk());
    (void)co_await sleep(kForever);
  };
  bool arrived = false;
  for (size_t step = 0; !arrived; ++step) {
    auto source = pattern(3 * kBytes, step);
    NoteRequest request = probe.scriptRequest();
    request.setBulk(request.attach(source));
    PendingNote call = request.send();
    arrived = takeSteps(*client, *server, step, [&] { return offered.has_value(); }) < step;
    call.cancel();
    BOOST_TEST(failed(finish(call), ErrorCode::Cancelled));
    fillCanary(source);
    BOOST_TEST(echoes(probe));
    if (!offered) continue;
    const Result<Buffer> read = finish(offered->read());
    BOOST_TEST(
        (read ? isPattern(read->bytes(), 3 * kBytes, step) : read.error().code() == ErrorCode::Cancelled));
    offered.reset();
  }
}

BOOST_AUTO_TEST_CASE(a_list_of_fields_travels_beside_a_large_message) {
  NoteRequest request = noted(probe.mirrorRequest(), 1, kMiB);
  auto fields = request.initBulks(sizes.size());
  const SharedBuffer whole = patternBuffer(*client, sizes.back(), 8);
  for (unsigned i = 0; i < sizes.size(); ++i)
    fields.setWithCaveats(i, request.attach(whole.slice(0, sizes[i])));
  auto destination = canary(sizes[5]);
  request.receiveInto([](Note::Reader results) { return results.getBulks()[5]; }, destination);
  const NoteReply reply = finish(request.send()).value();
  BOOST_TEST(isNote(reply, 1, kMiB));
  BOOST_TEST(isPattern(destination, sizes[5], 8));
  for (const unsigned i : {6, 0, 4, 1, 3, 2})
    BOOST_TEST(holdsPattern(reply, reply.getBulks()[i], sizes[i], 8));
}

BOOST_AUTO_TEST_CASE(fields_beyond_the_first_frame_are_fetched_like_the_others) {
  const SharedBuffer data = patternBuffer(*client, 10 * kKiB, 1);
  for (const unsigned count : {128, 129}) {
    NoteRequest request = probe.mirrorRequest();
    auto fields = request.initBulks(count);
    for (unsigned i = 0; i < count; ++i) fields.setWithCaveats(i, request.attach(data));
    const NoteReply reply = finish(request.send()).value();
    for (const Bulk::Reader field : reply.getBulks()) BOOST_REQUIRE(holdsPattern(reply, field, 10 * kKiB, 1));
  }
}

BOOST_AUTO_TEST_CASE(a_field_that_was_not_set_is_empty) {
  auto destination = canary(16);
  const NoteReply reply =
      finish(probe.echoRequest().receiveInto(&Note::Reader::getBulk, destination).send()).value();
  BOOST_TEST(isCanary(destination));
  BOOST_TEST(holdsPattern(reply, reply.getBulk(), 0, 0));
}

BOOST_AUTO_TEST_CASE(a_field_that_is_declined_or_ignored_never_moves) {
  actor->onScript = [](NoteCall call) -> Task<> {
    IncomingBulk bulk = call.bulk(call.params().getBulk());
    call.results().setTag(bulk.size());
    bulk.decline();
    const Result<Buffer> late = co_await bulk.read();
    if (late) call.fail(ErrorCode::Failed, "it could be read after all");
  };
  const auto source = pattern(2 * kMiB, 1);
  for (const bool declines : {true, false}) {
    NoteRequest request = declines ? probe.scriptRequest() : probe.echoRequest();
    request.setBulk(request.attach(source));
    BOOST_TEST(finish(request.send()).value().getTag() == (declines ? source.size() : 0));
  }
  const Counters& moved = server->counters();
  BOOST_TEST(moved.bytesMapped + moved.bytesProcessRead + moved.bytesPlaced + moved.bytesStaged == 0U);
}

BOOST_AUTO_TEST_CASE(dropping_a_reply_frees_the_buffer_that_it_offered) {
  std::optional<NoteReply> reply = finish(mirror(patternBuffer(*client, 2 * kMiB, 1))).value();
  BOOST_TEST(client->gauges().openTransfers == 1U);
  BOOST_TEST(server->gauges().bufferBytes >= 2 * kMiB);
  reply.reset();
  until([&] { return server->gauges().bufferBytes == 0; });
}

BOOST_AUTO_TEST_CASE(a_destination_that_is_too_small_is_left_alone) {
  for (const size_t sizeBytes : {size_t{100}, 2 * kMiB}) {
    auto small = canary(sizeBytes - 1);
    const NoteReply reply = finish(mirror(patternBuffer(*client, sizeBytes, 1))).value();
    IncomingBulk field = reply.bulk(reply.getBulk());
    BOOST_TEST(failed(finish(field.readInto(small)), ErrorCode::TooLarge, "the destination"));
    BOOST_TEST(isPattern(finish(field.read()).value().bytes(), sizeBytes, 1));
    BOOST_TEST(failed(finish(field.read()), ErrorCode::InvalidArgument, "has been fetched"));

    NoteRequest request = probe.mirrorRequest();
    request.setBulk(request.attach(patternBuffer(*client, sizeBytes, 1)));
    BOOST_TEST(failed(finish(request.receiveInto(&Note::Reader::getBulk, small).send()), ErrorCode::TooLarge,
                      Delivery::Delivered, "the destination"));
    untilAtRest();
    BOOST_TEST(isCanary(small));
  }
}

BOOST_AUTO_TEST_CASE(a_one_way_send_copies_lent_memory) {
  std::optional<bool> intact;
  actor->onScript = [&](NoteCall call) -> Task<> {
    Task<bool> fetching = arrivesIntact(call.bulk(call.params().getBulk()), Fetch::ReadInto, kMiB, 1);
    intact = co_await std::move(fetching);
  };
  auto source = pattern(kMiB, 1);
  NoteRequest request = probe.scriptRequest();
  request.setBulk(request.attach(source));
  request.sendOneWay();
  fillCanary(source);
  until([&] { return intact.has_value(); });
  BOOST_TEST(*intact);
}

BOOST_AUTO_TEST_CASE(borrowed_bytes_stay_intact_until_they_are_released) {
  SharedBuffer kept;
  actor->onScript = [&](NoteCall call) -> Task<> {
    IncomingBulk bulk = call.bulk(call.params().getBulk());
    kept = (co_await bulk.borrow()).value();
  };
  NoteRequest request = probe.scriptRequest();
  request.setBulk(request.attach(patternBuffer(*client, kMiB, 1)));
  BOOST_TEST(succeeded(finish(request.send())));
  const auto churn = [&] {
    for (uint64_t seed = 2; seed < 5; ++seed) patternBuffer(*client, kMiB, seed);
  };
  churn();
  BOOST_TEST(isPattern(kept.bytes(), kMiB, 1));
  BOOST_TEST(succeeded(finish(client->drain(patience()))));
  churn();
  BOOST_TEST(isPattern(kept.bytes(), kMiB, 1));
  destroy(*client);
  BOOST_TEST(isPattern(kept.bytes(), kMiB, 1));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
