// Bulk fields that a handler passes on as they arrive.
#include "pieces.h"

namespace errand::test {
namespace {

/// client -> server -> tail.
struct Chain : Rig {
  void setup() {
    start();
    tail = &addNode();
    last = tail->spawn<Prober>();
    tail->publish("probe", last);
    next = connect(*server, tail->listen(freshAddress()));
  }

  /// Has the server call the tail with what `source` makes of its field, and answer as the tail does.
  void relayWith(std::function<BulkSource(IncomingBulk&)> source) {
    actor->onScript = [this, source](NoteCall call) -> Task<> {
      IncomingBulk bulk = bulkOf(call);
      PendingNote passed = sendBulk(next, source(bulk));
      relayed = (co_await passed).status();
      if (!*relayed) call.fail(relayed->error());
    };
  }
  void relay() {
    relayWith([](IncomingBulk& bulk) { return bulk.forward(); });
  }

  Node* tail = nullptr;
  Local<Prober> last;
  Ref<Probe> next;
  std::optional<Status> relayed;
};

/// One small piece of memory, over and over.
std::vector<Bytes> repeated(Bytes piece, size_t sizeBytes) { return {sizeBytes / piece.size(), piece}; }

BOOST_FIXTURE_TEST_SUITE(forwarding, Chain)

BOOST_AUTO_TEST_CASE(a_field_of_any_size_passes_through_a_handler) {
  relay();
  for (const size_t sizeBytes : {size_t{0}, size_t{100}, 100 * kKiB, cappedBytes(3 * kMiB) + 1}) {
    const auto bytes = pattern(sizeBytes, sizeBytes);
    Pieces into(sizeBytes, 70000);
    fetchWith(last, [&](IncomingBulk& bulk) { return bulk.readInto(into.list()); });
    BOOST_TEST(succeeded(finish(sendBulk(probe, Source(bytes)))));
    BOOST_TEST(into.hold(bytes), sizeBytes << " bytes");
  }
}

BOOST_AUTO_TEST_CASE(a_large_field_passes_in_bounded_memory) {
  const size_t sizeBytes = quickOrFull(cappedBytes(32 * kMiB), 1024 * kMiB);
  const Buffer piece = patternBuffer(*client, kMiB, 1);
  const Buffer into = tail->allocateUninitialized(sizeBytes).value();
  relay();
  fetchWith(last, [&](IncomingBulk& bulk) { return bulk.readInto(into); });
  PendingNote call = sendBulk(probe, repeated(piece.bytes(), sizeBytes));
  uint64_t mostBytes = 0;
  until([&] {
    mostBytes = std::max(mostBytes, server->gauges().bufferBytes);
    return call.ready();
  });
  BOOST_TEST(succeeded(call.wait()));
  BOOST_TEST((mostBytes > 0 && mostBytes <= 16 * kMiB), "the server held " << mostBytes);
  BOOST_TEST(server->counters().bytesForwarded == sizeBytes);
  for (size_t at = 0; at < sizeBytes; at += kMiB)
    BOOST_TEST_REQUIRE(Pieces::same(into.bytes().subspan(at, kMiB), piece.bytes()));
}

BOOST_AUTO_TEST_CASE(only_the_range_that_the_last_hop_wants_leaves_the_first) {
  const auto bytes = pattern(2 * kMiB, 2);
  Pieces into(600 * kKiB, 600 * kKiB);
  relay();
  fetchWith(last, [&](IncomingBulk& bulk) { return bulk.readInto(into.list(), kMiB); });
  BOOST_TEST(succeeded(finish(sendBulk(probe, Source(bytes)))));
  BOOST_TEST(into.hold(Bytes(bytes).subspan(kMiB, 600 * kKiB)));
  BOOST_TEST(fetchedBytes(*server) == 600 * kKiB);
}

BOOST_AUTO_TEST_CASE(a_handler_keeps_a_copy_of_what_it_passes_on_and_the_bytes_move_on_as_they_land) {
  const size_t sizeBytes = cappedBytes(24 * kMiB);
  const auto bytes = pattern(sizeBytes, 3);
  Pieces kept(sizeBytes, 64 * kKiB), into(sizeBytes, 100000);
  Pending<void> stored;
  relayWith([&](IncomingBulk& bulk) {
    BulkCopy copy = bulk.tee(kept.list());
    stored = std::move(copy.stored);
    return std::move(copy.source);
  });
  fetchWith(last, [&](IncomingBulk& bulk) { return bulk.readInto(into.list()); });
  PendingNote call = sendBulk(probe, Source(bytes));
  until([&] { return fetchedBytes(*tail) > 0; });
  // A model of a card can move it all within a few turns.
  if (expectedTransport == "tcp" || expectedTransport == "shm") BOOST_TEST(!stored.ready());
  BOOST_TEST(succeeded(finish(call)));
  BOOST_TEST(succeeded(finish(stored)));
  BOOST_TEST((kept.hold(bytes) && into.hold(bytes)));
  BOOST_TEST(server->counters().bytesForwarded == 0U, "nothing was staged");
}

BOOST_AUTO_TEST_CASE(the_copy_is_whole_even_if_the_next_hop_declines) {
  const auto bytes = pattern(2 * kMiB, 4);
  Pieces kept(2 * kMiB, 64 * kKiB);
  last->onScript = [](NoteCall) -> Task<> { return {}; };
  actor->onScript = [&](NoteCall call) -> Task<> {
    BulkCopy copy = bulkOf(call).tee(kept.list());
    (co_await sendBulk(next, copy.source)).value();
    (co_await copy.stored).value();
  };
  BOOST_TEST(succeeded(finish(sendBulk(probe, Source(bytes)))));
  BOOST_TEST(kept.hold(bytes));
}

BOOST_AUTO_TEST_CASE(a_replys_field_passes_into_the_results) {
  const auto bytes = std::make_shared<std::vector<std::byte>>(pattern(cappedBytes(10 * kMiB), 5));
  last->answerWithBulk(bytes);
  actor->onScript = [&](NoteCall call) -> Task<> {
    const NoteReply reply = *co_await next.scriptRequest().send();
    call.results().setBulk(call.attach(bulkOf(reply).forward()));
  };
  for (const Ref<Probe>& gateway : {probe, Ref<Probe>(actor.ref())}) {
    const NoteReply reply = finish(gateway.scriptRequest().send()).value();
    BOOST_TEST(Pieces::same(finish(bulkOf(reply).read())->bytes(), *bytes));
  }
  (void)finish(probe.scriptRequest().send());
  untilAtRest();  // Declining it reaches the tail.
}

BOOST_AUTO_TEST_CASE(a_parameter_passes_into_the_results_of_its_own_call) {
  const auto bytes = pattern(cappedBytes(10 * kMiB), 6);
  actor->onScript = [](NoteCall call) -> Task<> {
    // Another field comes first, and is not fetched ahead in its place.
    const auto other = std::make_shared<std::vector<std::byte>>(cappedBytes(10 * kMiB));
    (void)call.attach(SharedBuffer(*other, other));
    call.results().setBulk(call.attach(bulkOf(call).forward()));
    return {};
  };
  for (const Ref<Probe>& target : {probe, Ref<Probe>(actor.ref())}) {
    auto lent = bytes;
    const NoteReply reply = finish(sendBulk(target, Source(lent))).value();
    fillCanary(lent);
    BOOST_TEST(Pieces::same(finish(bulkOf(reply).read())->bytes(), bytes));
    auto request = target.scriptRequest();
    request.setBulk(request.attach(bytes));
    BOOST_TEST(succeeded(finish(request.receiveInto(&Note::Reader::getBulk, lent).send())));
    BOOST_TEST(Pieces::same(lent, bytes));
  }
}

BOOST_AUTO_TEST_CASE(a_field_that_is_not_kept_can_be_sent_only_once) {
  const auto bytes = pattern(kMiB, 7);
  std::vector<std::byte> into(kMiB);
  fetchWith(last, [&](IncomingBulk& bulk) { return bulk.readInto(into); });
  actor->onScript = [&](NoteCall call) -> Task<> {
    const BulkSource source = bulkOf(call).forward();
    (co_await sendBulk(next, source)).value();
    relayed = (co_await sendBulk(next, source)).status();
  };
  BOOST_TEST(succeeded(finish(sendBulk(probe, Source(bytes)))));
  BOOST_TEST(failed(*relayed, ErrorCode::InvalidArgument, "only once"));
}

BOOST_AUTO_TEST_CASE(a_cancel_or_a_failure_at_any_hop_ends_them_all) {
  const size_t sizeBytes = 64 * kMiB;
  const auto piece = pattern(kMiB, 8);
  const Buffer kept = server->allocateUninitialized(sizeBytes).value();
  const Buffer into = tail->allocateUninitialized(sizeBytes).value();
  Pending<void> stored, fetching;
  PendingNote call;
  std::optional<Status> landed;
  last->onScript = [&](NoteCall at) -> Task<> {
    fetching = bulkOf(at).readInto(into);
    landed = co_await fetching;
    landed->value();
  };
  const auto keep = [&](IncomingBulk& bulk) {
    BulkCopy copy = bulk.tee(kept);
    stored = std::move(copy.stored);
    return std::move(copy.source);
  };
  const std::tuple<const char*, bool, std::function<void()>> mishaps[] = {
      {"the caller cancels", false, [&] { call.cancel(); }},
      {"the caller cancels, with a copy", true, [&] { call.cancel(); }},
      {"the last hop cancels", false, [&] { fetching.cancel(); }},
      {"the copy is cancelled", true, [&] { stored.cancel(); }},
      {"the caller dies", false, [&] { destroy(*client); }},
  };
  for (const auto& [what, keeps, mishap] : mishaps) {
    BOOST_TEST_CONTEXT(what) {
      keeps ? relayWith(keep) : relay();
      landed = relayed = std::nullopt;
      const size_t started = last->started.size();
      call = sendBulk(probe, repeated(piece, sizeBytes));
      until([&] { return last->started.size() > started; });
      turn();
      mishap();
      until([&] { return call.ready() && landed && relayed; });
      BOOST_TEST((!call.wait() && !*landed && !*relayed));
      untilAtRest();
      stored = {};
      until([&] { return server->gauges().bufferBytes == sizeBytes; });
    }
  }
}

BOOST_AUTO_TEST_CASE(the_death_of_the_last_hop_fails_the_call_and_leaves_its_connection_usable) {
  const auto piece = pattern(kMiB, 9);
  relay();
  fetchWith(last, [&](IncomingBulk& bulk) {
    return bulk.readInto(tail->allocateUninitialized(bulk.size()).value());
  });
  PendingNote call = sendBulk(probe, repeated(piece, 64 * kMiB));
  until([&] { return fetchedBytes(*server) > 0; });
  destroy(*tail);
  BOOST_TEST(!finish(call));
  BOOST_TEST(echoes(probe));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
