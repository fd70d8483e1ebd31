// Bulk fields in pieces: lists, ranges, many fields, and page pools.
#include "pieces.h"

namespace errand::test {
namespace {

BOOST_FIXTURE_TEST_SUITE(scatter, Pair)

BOOST_AUTO_TEST_CASE(the_two_sides_may_cut_a_field_differently) {
  const size_t large = cappedBytes(3 * kMiB);
  for (const auto& [sizeBytes, theirs, ours] : {std::tuple<size_t, size_t, size_t>{1000, 7, 300},
                                                {100 * kKiB, 9000, 33},
                                                {large, 64 * kKiB, 48 * kKiB},
                                                {large, 5000, large},
                                                {large, large, 5000},
                                                {large, 1000, 100 * kKiB},
                                                {large, 100 * kKiB, 1000}}) {
    BOOST_TEST_CONTEXT(sizeBytes << " bytes, from pieces of " << theirs << " into pieces of " << ours) {
      const auto bytes = pattern(sizeBytes, ours);
      Pieces from(sizeBytes, theirs), into(sizeBytes, ours);
      fetchWith(actor, [&](IncomingBulk& bulk) { return bulk.readInto(into.list()); });
      BOOST_TEST(succeeded(finish(sendBulk(probe, from.fill(bytes).list()))));
      BOOST_TEST(into.hold(bytes));
    }
  }
}

BOOST_AUTO_TEST_CASE(a_batch_of_pages_goes_from_one_pool_to_another_and_back) {
  const size_t pageBytes = 16 * kKiB, pages = cappedBytes(8 * kMiB) / pageBytes;
  const PagePool ours(client->allocate(2 * pages * pageBytes).value(), pageBytes);
  const PagePool theirs(server->allocate(pages * pageBytes).value(), pageBytes);
  std::vector<SharedBuffer> batch;
  for (size_t i = 0; i < pages; ++i) {
    Buffer page = ours.take().value();
    fillPattern(page.bytes(), i);
    batch.emplace_back(std::move(page));
  }
  std::ranges::reverse(batch);
  actor->onScript = [&](NoteCall call) -> Task<> {
    std::vector<Buffer> kept = theirs.take(pages).value();
    IncomingBulk bulk = bulkOf(call);
    (co_await bulk.readInto(kept)).value();
    call.results().setBulk(call.attach(std::move(kept)));
  };
  const std::vector<Buffer> back = ours.take(pages).value();
  auto request = probe.scriptRequest();
  request.setBulk(request.attach(batch));
  batch.clear();
  BOOST_TEST(ours.freePages() == 0U, "the call holds the pages");
  BOOST_TEST(succeeded(finish(request.receiveInto(&Note::Reader::getBulk, back).send())));
  for (size_t i = 0; i < pages; ++i) BOOST_TEST_REQUIRE(isPattern(back[i].bytes(), pageBytes, pages - 1 - i));
  until([&] { return ours.freePages() == pages && theirs.freePages() == pages; });
  if (expectedTransport == "shm") BOOST_TEST(server->counters().bytesMapped == pages * pageBytes);
  if (expectedTransport == "tcp") BOOST_TEST(server->counters().bytesPlaced > pages * pageBytes * 9 / 10);
}

BOOST_AUTO_TEST_CASE(a_pool_gives_all_the_pages_that_are_asked_for_or_none) {
  const PagePool pool(client->allocate(3 * 4096 + 100).value(), 4096);
  BOOST_TEST(pool.pages() == 3U);
  std::optional<SharedBuffer> kept = pool.take().value();
  BOOST_TEST(failed(pool.take(3), ErrorCode::Overloaded, "2 free pages"));
  const auto rest = pool.take(2).value();
  BOOST_TEST(failed(pool.take(), ErrorCode::Overloaded, "all 3 pages"));
  const std::byte* address = std::exchange(kept, std::nullopt)->data();
  BOOST_TEST((pool.take()->data() == address));
  BOOST_TEST(
      failed(thrownBy([&] { PagePool(client->allocate(100).value(), 4096); }), ErrorCode::InvalidArgument));
}

BOOST_AUTO_TEST_CASE(a_field_holds_65536_pieces_and_no_more) {
  const size_t sizeBytes = 8 * kMaxBulkPieces;
  const auto bytes = pattern(sizeBytes, 1);
  Pieces from(sizeBytes, 8), into(sizeBytes, 8);
  fetchWith(actor, [&](IncomingBulk& bulk) { return bulk.readInto(into.list()); });
  BOOST_TEST(succeeded(finish(sendBulk(probe, from.fill(bytes).list()))));
  BOOST_TEST(into.hold(bytes));
  auto more = from.list();
  more.push_back(more[0]);
  BOOST_TEST(
      failed(finish(sendBulk(probe, more)), ErrorCode::TooLarge, Delivery::NotDelivered, "65536 pieces"));
}

BOOST_AUTO_TEST_CASE(a_message_holds_4096_fields_and_no_more) {
  const auto sizeOf = [](size_t field) { return field % 1000 == 500 ? 300 * kKiB : field % 50; };
  actor->onScript = [&](NoteCall call) -> Task<> {
    std::vector<Pending<Buffer>> reads;
    for (const auto field : call.params().getBulks()) reads.push_back(call.bulk(field).read());
    auto copies = call.results().initBulks(reads.size());
    for (unsigned i = 0; i < copies.size(); ++i) copies.setWithCaveats(i, call.attach(*co_await reads[i]));
  };
  const auto send = [&](size_t count) {
    auto request = probe.scriptRequest();
    auto fields = request.initBulks(count);
    for (unsigned i = 0; i < count; ++i)
      fields.setWithCaveats(i, request.attach(patternBuffer(*client, sizeOf(i), i)));
    return finish(request.send());
  };
  BOOST_TEST(failed(send(4097), ErrorCode::TooLarge, Delivery::NotDelivered, "4096 bulk fields"));
  const NoteReply reply = send(4096).value();
  std::vector<Pending<Buffer>> reads;
  for (const auto field : reply.getBulks()) reads.push_back(reply.bulk(field).read());
  for (size_t i = 0; i < 4096; ++i) BOOST_TEST_REQUIRE(isPattern(finish(reads.at(i))->bytes(), sizeOf(i), i));
}

BOOST_AUTO_TEST_CASE(a_receiver_fetches_a_range_or_some_pieces_and_the_rest_never_moves) {
  for (const size_t pageBytes : {size_t{5}, size_t{300}, cappedBytes(6 * kMiB) / 600}) {
    const auto bytes = pattern(600 * pageBytes, 3);
    Pieces from(bytes.size(), pageBytes);
    from.fill(bytes);
    // Every other page, last first, and so more ranges than are asked for at a time.
    std::vector<ByteRange> ranges;
    std::vector<std::byte> wanted;
    for (size_t page = 600; page > 0; page -= 2) {
      ranges.push_back({(page - 1) * pageBytes, pageBytes});
      std::ranges::copy(from.list()[page - 1], std::back_inserter(wanted));
    }
    Pieces some(wanted.size(), 3 * pageBytes + 1), middle(100 * pageBytes, 7 * pageBytes);
    const uint64_t before = fetchedBytes(*server);
    fetchWith(actor, [&](IncomingBulk& bulk) { return bulk.readInto(some.list(), ranges); });
    BOOST_TEST(succeeded(finish(sendBulk(probe, from.list()))));
    BOOST_TEST(some.hold(wanted));
    fetchWith(actor, [&](IncomingBulk& bulk) { return bulk.readInto(middle.list(), 450 * pageBytes + 1); });
    BOOST_TEST(succeeded(finish(sendBulk(probe, from.list()))));
    BOOST_TEST(middle.hold(Bytes(bytes).subspan(450 * pageBytes + 1, 100 * pageBytes)));
    if (bytes.size() > kMiB) BOOST_TEST(fetchedBytes(*server) - before == 400 * pageBytes);
  }
}

BOOST_AUTO_TEST_CASE(a_malformed_list_is_an_error_by_name_and_leaves_the_field_to_be_fetched) {
  const auto bytes = std::make_shared<std::vector<std::byte>>(pattern(kMiB, 4));
  actor->answerWithBulk(bytes);
  const NoteReply reply = finish(probe.scriptRequest().send()).value();
  IncomingBulk bulk = bulkOf(reply);
  std::vector<std::byte> room = canary(kMiB + 8);
  const MutableBytes into(room);
  const std::array overlapping{into.subspan(kMiB / 2), into.first(kMiB / 2 + 1)};
  const auto fetch = [&](size_t roomBytes, std::vector<ByteRange> ranges) {
    return finish(bulk.readInto(into.first(roomBytes), ranges));
  };
  BOOST_TEST(failed(finish(bulk.readInto(overlapping)), ErrorCode::InvalidArgument, "destination overlap"));
  BOOST_TEST(failed(finish(bulk.readInto(std::array{into.first(8), into.last(8)})), ErrorCode::TooLarge,
                    "the destination"));
  BOOST_TEST(failed(fetch(20, {{100, 10}, {91, 10}}), ErrorCode::InvalidArgument, "ranges overlap"));
  BOOST_TEST(failed(fetch(21, {{100, 10}, {0, 10}}), ErrorCode::InvalidArgument, "do not match"));
  BOOST_TEST(failed(fetch(10, {{kMiB - 9, 10}}), ErrorCode::InvalidArgument, "past the end"));
  BOOST_TEST(failed(fetch(10, {{UINT64_MAX - 4, 10}}), ErrorCode::InvalidArgument, "past the end"));
  BOOST_TEST(
      failed(finish(bulk.readInto(into.first(8), kMiB - 7)), ErrorCode::InvalidArgument, "past the end"));
  BOOST_TEST(isCanary(into));
  BOOST_TEST(succeeded(finish(bulk.readInto(into))));
  BOOST_TEST(isPattern(into.first(kMiB), kMiB, 4));

  BOOST_TEST(failed(finish(probe.scriptRequest().receiveInto(&Note::Reader::getBulk, overlapping).send()),
                    ErrorCode::InvalidArgument, Delivery::NotDelivered, "overlap"));
  answerWith(actor, [&] { return overlapping; });
  BOOST_TEST(failed(finish(probe.scriptRequest().send()), ErrorCode::InvalidArgument, "cannot be lent"));
}

BOOST_AUTO_TEST_CASE(a_one_way_call_copies_a_lent_list) {
  const auto bytes = pattern(kMiB, 5);
  Pieces from(kMiB, 10000), into(kMiB, 7000);
  std::optional<Status> outcome;
  fetchWith(
      actor, [&](IncomingBulk& bulk) { return bulk.readInto(into.list()); }, &outcome);
  auto request = probe.scriptRequest();
  request.setBulk(request.attach(from.fill(bytes).list()));
  (void)request.sendOneWay();
  fillCanary(from.all());
  until([&] { return outcome.has_value(); });
  BOOST_TEST(into.hold(bytes));
}

BOOST_AUTO_TEST_CASE(lists_and_ranges_work_within_a_node) {
  const auto bytes = pattern(kMiB, 6);
  Pieces from(kMiB, 10000), into(kMiB / 2, 7000);
  fetchWith(actor, [&](IncomingBulk& bulk) { return bulk.readInto(into.list(), 12345); });
  BOOST_TEST(succeeded(finish(sendBulk(actor.ref(), from.fill(bytes).list()))));
  BOOST_TEST(into.hold(Bytes(bytes).subspan(12345, kMiB / 2)));
}

BOOST_AUTO_TEST_CASE(cancelling_in_any_piece_hands_both_lists_back_for_good) {
  const size_t sizeBytes = cappedBytes(6 * kMiB);
  const auto bytes = pattern(sizeBytes, 7);
  Pieces from(sizeBytes, 20 * kKiB), into(sizeBytes, 24 * kKiB);
  size_t interrupted = 0;
  for (const bool byReceiver : {false, true}) {
    for (const size_t afterBytes : {size_t{0}, size_t{1}, sizeBytes / 2}) {
      std::optional<Status> outcome;
      Pending<void> fetching;
      fillCanary(into.all());
      actor->onScript = [&](NoteCall call) -> Task<> {
        fetching = bulkOf(call).readInto(into.list());
        outcome = co_await fetching;
        if (!*outcome) fillCanary(into.all());
      };
      const size_t started = actor->started.size();
      const uint64_t limit = fetchedBytes(*server) + afterBytes;
      PendingNote call = sendBulk(probe, from.fill(bytes).list());
      until([&] { return actor->started.size() > started && fetchedBytes(*server) >= limit; });
      byReceiver ? fetching.cancel() : call.cancel();
      (void)finish(call);
      fillCanary(from.all());
      until([&] { return outcome.has_value(); });
      untilAtRest();
      BOOST_TEST((*outcome ? into.hold(bytes) : isCanary(into.all())));
      interrupted += *outcome ? 0 : 1;
      BOOST_TEST(echoes(probe));
    }
  }
  BOOST_TEST(interrupted > 0U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
