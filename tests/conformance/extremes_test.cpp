// Very many calls, and very large ones.
#include <errand/transport/memory/mapping.h>

#include <sys/mman.h>

#include "spy.h"
#include "steps.h"

namespace errand::test {
namespace {

/// Replies with a large message, or with a bulk field if the tag is odd.
struct Abandoning : Rig {
  static constexpr size_t kReplyBytes = 40 * kKiB;

  void setup() {
    serverOptions.maxOpenReplies = slots;
    serverOptions.rendezvousBytes = serverOptions.streamedRendezvousBytes = 32 * kKiB;
    serverOptions.windowCalls = slots;
    start();
    actor->onScript = [this](NoteCall call) -> Task<> {
      ++replies;
      if (call.params().getTag() % 2 == 0) {
        call.results().initData(kReplyBytes);
      } else {
        call.results().setBulk(call.attach(SharedBuffer(*data, data)));
      }
      return {};
    };
  }

  /// Takes every slot with a reply whose field is unread.
  std::vector<NoteReply> takeEverySlot() {
    std::vector<PendingNote> calls(slots);
    for (PendingNote& call : calls) call = noted(probe.scriptRequest(), 1).send();
    std::vector<NoteReply> unread;
    unread.reserve(slots);
    for (PendingNote& call : calls) unread.push_back(finish(call).value());
    return unread;
  }

  /// Gives how many bytes were copied on the way, as they are when a link has run out of slots of its own.
  uint64_t readEverySlot() {
    const uint64_t before = client->counters().bytesStaged;
    for (const NoteReply& reply : takeEverySlot())
      BOOST_REQUIRE(isPattern(finish(reply.bulk(reply.getBulk()).read()).value().bytes(), kReplyBytes, 1));
    return client->counters().bytesStaged - before;
  }

  void cancelWhileFetching() {
    std::vector<Pending<Buffer>> reads;
    for (const NoteReply& reply : takeEverySlot()) reads.push_back(reply.bulk(reply.getBulk()).read());
    turn();
    for (Pending<Buffer>& read : reads) read.cancel();
    for (Pending<Buffer>& read : reads) until([&] { return read.ready(); });
  }

  /// The server has made its replies, and the client has seen none.
  void giveUpAsTheyCome(const std::function<void(PendingNote&)>& giveUp) {
    actor->started.clear();
    auto calls = sendMany([&] { return probe.scriptRequest(); }, slots);
    takeSteps(*client, *server, SIZE_MAX, [&] { return !actor->started.empty(); });
    for (PendingNote& call : calls) giveUp(call);
  }

  size_t replies = 0;
  const size_t slots = quickOrFull(cappedCount(1280) / 10, Options().maxOpenReplies);
  const std::shared_ptr<std::vector<std::byte>> data =
      std::make_shared<std::vector<std::byte>>(pattern(kReplyBytes, 1));
};

struct Huge : Rig {
  /// As `finish`, with patience for as long as bytes move.
  template <class T>
  Result<T> finishTransfer(Pending<T> call) {
    const auto moved = [&] {
      uint64_t total = 0;
      for (const Counters& c : {client->counters(), server->counters()})
        total += c.bytesMapped + c.bytesProcessRead + c.bytesPlaced + c.bytesStaged + c.bytesRdmaRead;
      return total;
    };
    while (!call.ready()) until([&, before = moved()] { return call.ready() || moved() > before; });
    return call.wait();
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(extremes, Rig)

BOOST_FIXTURE_TEST_CASE(ten_times_more_large_replies_are_abandoned_than_there_are_slots, Abandoning) {
  const uint64_t stagedAtFirst = readEverySlot();
  const std::function<void()> ways[] = {
      [&] { takeEverySlot(); },
      [&] {
        for (const NoteReply& reply : takeEverySlot()) reply.bulk(reply.getBulk()).decline();
      },
      [&] { cancelWhileFetching(); },
      [&] { giveUpAsTheyCome([](PendingNote& call) { call.cancel(); }); },
      [&] { giveUpAsTheyCome([](PendingNote& call) { call = {}; }); },
  };
  // A call that is given up before it runs has no reply to abandon.
  replies = 0;
  for (size_t round = 0; replies < 10 * slots; ++round) {
    untilAtRest();
    ways[round % std::size(ways)]();
  }
  untilAtRest();
  until([&] { return server->gauges().bufferBytes + client->gauges().bufferBytes == 0; });
  BOOST_TEST(data.use_count() == 1);
  BOOST_TEST(readEverySlot() <= stagedAtFirst);
}

BOOST_AUTO_TEST_CASE(a_handler_stalls_while_millions_of_calls_are_offered) {
  constexpr size_t kBatch = 100;
  const size_t batches = quickOrFull(cappedCount(10'000), 10'000'000) / kBatch + 4;
  serverOptions.windowCalls = quickOrFull(32, serverOptions.windowCalls);
  clientOptions.maxQueuedCalls = quickOrFull(32, clientOptions.maxQueuedCalls);
  clientOptions.callTimeout = kForever;
  start();
  const auto [other, toOther] = addActor("other");
  Node& third = addNode();
  const Ref<Probe> fromThird = connect(third, address, "other");
  const Ref<Probe> impatient = connect(third, address);
  PendingNote stalled = hold();

  // One peer's calls fill its window and its queue, and then fail. The other's keep entering the mailbox,
  // since it cancels them there.
  size_t offered = 1, overloaded = 0;
  const auto count = [&overloaded](const auto& result) {
    overloaded += !result && result.error().code() == ErrorCode::Overloaded ? 1 : 0;
  };
  const auto offerBatch = [&, &other = other, &toOther = toOther] {
    for (size_t i = 0; i < kBatch - 4; i += 2, offered += 2) {
      noted(probe.holdRequest(), 0, 256).send().then(count);
      noted(probe.holdRequest(), 0, 256).sendOneWay().then(count);
    }
    auto cancelled = sendMany([&] { return impatient.holdRequest(); }, 4, 256);
    if (!finish(cancelled.back().delivered()) || !echoes(toOther) || !echoes(fromThird))
      BOOST_FAIL("another actor or peer is held up after " << offered << " calls");
    other->started.clear();
  };
  const size_t room = serverOptions.windowCalls + clientOptions.maxQueuedCalls;
  while (offered < room + 10 * kBatch) offerBatch();

  const auto memory = [&] {
    return heapBytes() + server->gauges().bufferBytes + client->gauges().bufferBytes;
  };
  const size_t before = memory();
  size_t most = before;
  for (size_t batch = 1; batch <= batches; ++batch) {
    offerBatch();
    if (batch % (batches / 5) == 0) most = std::max(most, memory());
  }
  BOOST_TEST_MESSAGE("memory went from " << before << " to at most " << most << " bytes");
  BOOST_TEST(most < before + 64 * kKiB);
  until([&] { return server->gauges().incomingCalls == serverOptions.windowCalls; });
  BOOST_TEST(overloaded == offered - room);
  actor->releaseAll();
  untilAtRest();
  BOOST_TEST(actor->started.size() == room);
}

BOOST_AUTO_TEST_CASE(tiny_and_large_calls_alternate_from_before_the_connection_and_one_is_cancelled) {
  const auto sizeOf = [](uint64_t tag) { return tag % 2 == 0 ? 8 : cappedBytes(8 * kMiB); };
  const size_t count = quickOrFull(5, 33);
  serverOptions.streamWindowBytes = 256 * kKiB;
  startApart();
  actor->onScript = [&](NoteCall call) -> Task<> {
    const uint64_t tag = call.params().getTag();
    if (!isNote(call.params(), tag, sizeOf(tag))) call.fail(ErrorCode::Failed, "damaged");
    return {};
  };
  // While it is queued, and then while it moves.
  for (const size_t startedBefore : {0, 1}) {
    actor->started.clear();
    Node& caller = addNode();
    const Ref<Probe> target = caller.connect<Probe>(address + "/probe");
    std::vector<PendingNote> calls(count);
    for (uint64_t tag = 0; tag < count; ++tag)
      calls[tag] = noted(target.scriptRequest(), tag, sizeOf(tag)).send();
    BOOST_TEST(caller.gauges().queuedCalls == count);
    takeSteps(caller, *server, SIZE_MAX, [&] { return actor->started.size() >= startedBefore; });
    calls[1].cancel();
    for (uint64_t tag = 0; tag < count; ++tag) {
      const Result<NoteReply> reply = finish(calls[tag]);
      BOOST_TEST((tag == 1 ? failed(reply, ErrorCode::Cancelled) : succeeded(reply)));
    }
    // A NIC may have fetched it all before the cancellation came.
    Tags expected = firstTags(count);
    if (startedBefore == 0 || actor->started.size() < count) std::erase(expected, 1);
    BOOST_TEST(actor->started == expected);
  }
}

BOOST_FIXTURE_TEST_CASE(bulk_of_a_power_of_two_and_a_byte_either_way_arrives_intact, Huge) {
  const size_t largest = quickOrFull(kMiB, size_t{1} << 32);
  clientOptions.callTimeout = kForever;
  start();
  // It goes from a Buffer to ordinary memory, and back.
  const Buffer near = client->allocate(largest + 2).value();
  const auto mapping = std::make_shared<detail::Mapping>(detail::Mapping::anonymous(largest + 2).value());
  const MutableBytes far(mapping->data(), mapping->size());
  madvise(far.data(), far.size(), MADV_HUGEPAGE);
  actor->onScript = [&](NoteCall call) -> Task<> {
    IncomingBulk bulk = call.bulk(call.params().getBulk());
    const MutableBytes landing = far.first(bulk.size());
    (co_await bulk.readInto(landing)).value();
    call.results().setBulk(call.attach(SharedBuffer(landing, mapping)));
  };
  for (const size_t power : {largest / 2, largest}) {
    for (const size_t sizeBytes : {power - 1, power, power + 1}) {
      const MutableBytes bytes = near.bytes().first(sizeBytes);
      const MutableBytes beyond[] = {near.bytes().subspan(sizeBytes, 1), far.subspan(sizeBytes, 1)};
      fillPattern(bytes, sizeBytes);
      for (const MutableBytes byte : beyond) fillCanary(byte);
      NoteRequest request = probe.scriptRequest();
      request.setBulk(request.attach(Bytes(bytes)));
      const NoteReply reply = finishTransfer(request.send()).value();

      fillCanary(bytes);
      IncomingBulk back = reply.bulk(reply.getBulk());
      BOOST_TEST(back.size() == sizeBytes);
      BOOST_TEST(succeeded(finishTransfer(back.readInto(near.bytes()))));
      BOOST_TEST(isPattern(bytes, sizeBytes, sizeBytes), sizeBytes << " bytes");
      for (const MutableBytes byte : beyond) BOOST_TEST(isCanary(byte));
    }
  }
}

BOOST_AUTO_TEST_CASE(bulk_a_byte_over_a_limit_of_gigabytes_fails_alone_and_at_once) {
  constexpr size_t kTop = size_t{1} << 32;
  const detail::Fd sparse = detail::createSealedFile("sparse", kTop + 1).value();
  const auto huge =
      std::make_shared<detail::Mapping>(detail::Mapping::shared(sparse, kTop + 1, false).value());
  for (const size_t limit : {kTop / 2 - 1, kTop / 2, kTop - 1, kTop}) {
    serverOptions.maxBulkBytes = clientOptions.maxBulkBytes = limit;
    start();
    const SharedBuffer over({huge->data(), limit + 1}, huge);
    actor->onScript = [over](NoteCall call) -> Task<> {
      call.results().setBulk(call.attach(over));
      return {};
    };
    PendingNote before = noted(probe.echoRequest(), 1).send();
    NoteRequest request = probe.scriptRequest();
    request.setBulk(request.attach(over));
    PendingNote refused = request.send();
    BOOST_REQUIRE(refused.ready());
    BOOST_TEST(failed(refused.wait(), ErrorCode::TooLarge, Delivery::NotDelivered, "maxBulkBytes"));
    BOOST_TEST(failed(finish(probe.scriptRequest().send()), ErrorCode::TooLarge, Delivery::Delivered,
                      "maxBulkBytes"));
    BOOST_TEST(isNote(finish(before).value(), 1));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
