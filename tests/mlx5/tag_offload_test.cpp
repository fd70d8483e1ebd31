// Tag matching and rendezvous by the device.
#include <infiniband/tm_types.h>

#include "matching.h"

namespace errand::test {

BOOST_FIXTURE_TEST_SUITE(only_tag_offload, Matching)

BOOST_AUTO_TEST_CASE(an_expected_eager_message_is_matched_by_the_device) {
  const uint64_t before = nic_model::counter("tag_matches");
  uint64_t count = 0;
  // In the CQE, in one packet and in two on the wire, and in fragments; through a bounce buffer, and in
  // place.
  for (const size_t sizeBytes : {0, 1, 64, 65, 5000, 20'000}) {
    for (const size_t roomBytes : {size_t{20'001}, 100 * kKiB}) {
      Posted& receive = post({.tag = ++count << 56 | 1}, roomBytes);
      BOOST_TEST(succeeded(finish(send(count << 56 | 1, sizeBytes))));
      BOOST_TEST(gets(receive, sizeBytes));
    }
  }
  BOOST_TEST(there().tagOffloadMatches == count);
  BOOST_TEST(nic_model::counter("tag_matches") - before == count);
  BOOST_TEST(there().tagOffloadMisses == 0U);
}

BOOST_AUTO_TEST_CASE(the_count_of_unexpected_messages_stays_in_step) {
  // The full run takes the count past its 16 bits.
  const size_t count = quickOrFull(2500, 70'000);
  const ByteList byte(1);
  for (size_t i = 0; i < count; ++i) {
    out.sendTag(1, byte, {.copy = true}).result().value();
    if (i % 500 == 0) settle();
  }
  settle();
  size_t claimed = 0;
  while (auto message = receiver->claimTag({.tag = 1})) claimed += finish(message->keep()) ? 1 : 0;
  BOOST_TEST(claimed == count);
  BOOST_TEST(there().tagOffloadMisses == count);
  BOOST_TEST(there().tagOffloadSyncs > 0U);

  Posted& receive = post({.tag = 1});
  sendPastTheLoop(1, 7);
  BOOST_TEST(gets(receive, 7));
  BOOST_TEST(there().tagOffloadMatches == 1U);
}

BOOST_AUTO_TEST_CASE(a_receive_that_is_posted_behind_an_unread_miss_gets_that_message_and_not_the_next) {
  sendPastTheLoop(1, 10);
  Posted& first = post({.tag = 1});
  Posted& second = post({.tag = 1});
  sendPastTheLoop(1, 20);
  BOOST_TEST(gets(first, 10));
  BOOST_TEST(gets(second, 20));
  BOOST_TEST(there().tagOffloadRemovals == 2U);
}

BOOST_AUTO_TEST_CASE(a_synchronous_send_is_acknowledged_once_matched_and_not_before) {
  Posted& expected = post({.tag = 1});
  Future<> unmatched = send(2, 20, {.sync = true});
  BOOST_TEST(succeeded(finish(send(1, 10, {.sync = true}))));
  BOOST_TEST(gets(expected, 10));
  settle();
  BOOST_TEST(!unmatched.ready());
  BOOST_TEST(gets(post({.tag = 2}), 20));
  BOOST_TEST(succeeded(finish(unmatched)));

  Posted& next = post({.tag = 3});
  const uint64_t before = there().tagOffloadMatches;
  BOOST_TEST(succeeded(finish(send(3, 30, {.sync = true}))));
  BOOST_TEST(gets(next, 30));
  BOOST_TEST(there().tagOffloadMatches == before + 1);
}

BOOST_AUTO_TEST_CASE(active_messages_share_the_queue_and_keep_their_place) {
  std::vector<size_t> readyBefore;
  receiver->onMessage(1, [&](Message&) {
    readyBefore.push_back(
        std::ranges::count_if(posted, [](const Posted& each) { return each.future.ready(); }));
  });
  for (int i = 0; i < 3; ++i) post({.tag = 1});
  for (const size_t sizeBytes : {1, 2, 3}) {
    send(1, sizeBytes).result().value();
    out.send(1, {}, {}).result().value();
  }
  settle();
  BOOST_TEST(readyBefore == (std::vector<size_t>{1, 2, 3}));
  BOOST_TEST(there().tagOffloadMatches == 3U);
}

BOOST_AUTO_TEST_CASE(receives_beyond_a_full_list_wait_in_software_and_keep_their_order) {
  constexpr size_t kCount = 150;
  for (size_t i = 0; i < kCount; ++i) post({.tag = 1}, kCount);
  BOOST_TEST(there().tagOffloadPosts == 64U);
  std::vector<Future<>> sends;
  for (size_t i = 0; i < kCount; ++i) sends.push_back(send(1, i));
  for (size_t i = 0; i < kCount; ++i) BOOST_TEST(gets(posted[i], i));
  BOOST_TEST(there().tagOffloadMatches >= 64U);
}

BOOST_AUTO_TEST_CASE(a_wildcard_or_a_scatter_list_is_not_overtaken_by_a_later_receive) {
  Posted& wildcard = post({.tag = 0x10, .mask = 0xf0});
  Posted& behindWildcard = post({.tag = 0x11});
  ByteList scattered(2);
  const MutableBytes pieces[] = {MutableBytes(scattered).first(1), MutableBytes(scattered).last(1)};
  Future<TagInfo> scatter = receiver->receiveTag({.tag = 0x21}, pieces);
  Posted& behindScatter = post({.tag = 0x21});
  Posted& unrelated = post({.tag = 0x31});
  BOOST_TEST(there().tagOffloadPosts == 1U);

  for (const auto& [tag, sizeBytes] : {std::pair(0x31, 9), {0x11, 1}, {0x11, 2}, {0x21, 2}, {0x21, 3}})
    sendPastTheLoop(tag, sizeBytes);
  BOOST_TEST(gets(wildcard, 1));
  BOOST_TEST(gets(behindWildcard, 2));
  BOOST_TEST((finish(scatter).ok() && isPattern(scattered, 2, 2)));
  BOOST_TEST(gets(behindScatter, 3));
  BOOST_TEST(gets(unrelated, 9));
}

BOOST_AUTO_TEST_CASE(a_message_from_another_transport_takes_its_receive_out_of_the_device) {
  Options overTcp = testOptions();
  overTcp.transports = "tcp";
  Worker& third = addWorker(overTcp);
  const Endpoint byTcp = third.connect(address);
  for (int i = 0; i < 3; ++i) post({.tag = 1});
  BOOST_TEST(succeeded(finish(send(1, 1, {.sync = true}, byTcp))));
  BOOST_TEST(succeeded(finish(send(1, 2, {.sync = true}, receiver->connectToSelf()))));
  BOOST_TEST(succeeded(finish(send(1, 3, {.sync = true}))));
  for (size_t i = 0; i < 3; ++i) BOOST_TEST(gets(posted[i], i + 1));
  BOOST_TEST(there().tagOffloadRemovals == 2U);
  BOOST_TEST(there().tagOffloadMatches == 1U);
  const uint64_t endpoints = receiver->gauges().endpoints;
  destroy(third);
  until([&] { return receiver->gauges().endpoints < endpoints; });
}

BOOST_AUTO_TEST_CASE(a_buffer_that_is_posted_twice_is_offloaded_once) {
  Posted& first = post({.tag = 1}, 100 * kKiB);
  Future<TagInfo> second = receiver->receiveTag({.tag = 2}, first.memory);
  BOOST_TEST(there().tagOffloadPosts == 1U);
  sendPastTheLoop(1, 10);
  sendPastTheLoop(2, 20);
  BOOST_TEST(finish(first.future)->sizeBytes == 10U);
  first.future = std::move(second);
  BOOST_TEST(gets(first, 20));
}

BOOST_AUTO_TEST_CASE(a_cancel_either_removes_the_receive_or_loses_to_its_message) {
  Posted& early = post({.tag = 1}, 100 * kKiB);
  early.future.cancel();
  BOOST_TEST(failed(finish(early.future), ErrorCode::Cancelled));

  Posted& late = post({.tag = 1});
  const uint64_t before = nic_model::counter("tag_removes_failed");
  sendPastTheLoop(1, 10);
  late.future.cancel();
  BOOST_TEST(nic_model::counter("tag_removes_failed") == before + 1);
  BOOST_TEST(gets(late, 10));
  BOOST_TEST(isCanary(early.memory));
}

BOOST_AUTO_TEST_CASE(the_device_fetches_a_rendezvous_and_ends_the_send_while_the_receiver_is_busy) {
  Posted& receive = post({.tag = 1}, kFetchedBytes + 1);
  const uint64_t before = nic_model::counter("rendezvous_reads");
  pause(*receiver);
  BOOST_TEST(succeeded(finish(send(1, kFetchedBytes, {.sync = true}))));
  fillCanary(sources.back());
  resume(*receiver);
  BOOST_TEST(gets(receive, kFetchedBytes));
  BOOST_TEST(nic_model::counter("rendezvous_reads") == before + 1);
  BOOST_TEST(there().tagOffloadReads == 1U);
  BOOST_TEST(sender->counters().tagOffloadFins == 1U);
  BOOST_TEST(there().bytesStaged == 0U);
}

BOOST_AUTO_TEST_CASE(software_finishes_a_rendezvous_that_is_unexpected_or_handed_back) {
  // More than may await their FIN at a time.
  std::vector<Future<>> sends(40);
  for (int i = 0; i < 40; ++i) sends[i] = send(1, 100 + i, {.protocol = Protocol::Rendezvous});
  settle();
  for (int i = 0; i < 40; ++i) BOOST_TEST(gets(post({.tag = 1}, 200), 100 + i));
  for (Future<>& each : sends) BOOST_TEST(succeeded(finish(each)));

  Posted& tooShort = post({.tag = 1}, kFetchedBytes - 1);
  (void)finish(send(1, kFetchedBytes));
  const Result<TagInfo> truncated = finish(tooShort.future);
  BOOST_TEST(failed(truncated, ErrorCode::TooLarge));
  sources.back().pop_back();
  BOOST_TEST((tooShort.memory == sources.back()));
  BOOST_TEST(there().tagOffloadHandBacks == 1U);
  BOOST_TEST(there().tagOffloadReads + sender->counters().tagOffloadFins == 0U);
}

BOOST_AUTO_TEST_CASE(a_rendezvous_that_no_header_can_describe_is_matched_by_the_device_and_read_by_software) {
  Posted& receive = post({.tag = 1}, kFetchedBytes);
  const ByteList source = pattern(kFetchedBytes, kFetchedBytes);
  const Bytes halves[] = {Bytes(source).first(kFetchedBytes / 2), Bytes(source).last(kFetchedBytes / 2)};
  BOOST_TEST(succeeded(finish(out.sendTag(1, halves))));
  BOOST_TEST(gets(receive, kFetchedBytes));
  BOOST_TEST(there().tagOffloadMatches == 1U);
  BOOST_TEST(there().tagOffloadReads == 0U);
}

BOOST_AUTO_TEST_CASE(a_cancelled_rendezvous_reaches_no_receive_and_the_connection_lives) {
  Future<> withdrawn = send(1, kFetchedBytes);
  settle();
  withdrawn.cancel();
  BOOST_TEST(failed(finish(withdrawn), ErrorCode::Cancelled));
  settle();
  Posted& receive = post({.tag = 1}, kFetchedBytes);
  BOOST_TEST(succeeded(finish(send(1, kFetchedBytes - 1))));
  BOOST_TEST(gets(receive, kFetchedBytes - 1));
}

BOOST_AUTO_TEST_CASE(a_receive_outlives_a_sender_that_dies) {
  Posted& receive = post({.tag = 1});
  out.abort();
  until([&] { return receiver->gauges().endpoints == 0; });
  std::tie(out, in) = connect(*sender);
  sendPastTheLoop(1, 10);
  BOOST_TEST(gets(receive, 10));
}

BOOST_FIXTURE_TEST_CASE(whoever_lacks_the_offload_matches_in_software, WorkerRig) {
  for (const auto& [onSender, onReceiver, onDevice] :
       {std::tuple(true, false, "on"), {false, true, "on"}, {true, true, "off"}}) {
    const ModelSetting device("tag_matching", onDevice, "on");
    senderOptions.tagOffload = onSender;
    receiverOptions.tagOffload = onReceiver;
    start();
    ByteList landing(kFetchedBytes);
    const ByteList source = pattern(kFetchedBytes, 1);
    Future<TagInfo> receive = receiver->receiveTag({.tag = 1}, landing);
    BOOST_TEST(succeeded(finish(out.sendTag(1, source))));
    BOOST_TEST((finish(receive).ok() && landing == source));
    BOOST_TEST(receiver->counters().tagOffloadPosts == 0U);
  }
}

BOOST_AUTO_TEST_CASE(a_fin_with_an_unknown_id_fails_that_peer_and_no_other) {
  NoReceives user;
  Star star;
  star.centre().transports.find(transportUnderTest())->offloadTags(user);
  Spoke& faulty = star.connect();
  Spoke& sound = star.connect();
  star.exchange(faulty, 4);
  // The frame is the first of its packet, whose first byte is the opcode of a tag header.
  std::byte* frame = faulty.far.link->claim(8);
  std::fill_n(frame, 8, std::byte{0x77});
  faulty.far.link->commit(0x1234, 8);
  frame[-8] = std::byte{IBV_TMH_FIN};
  star.until([&] { return !faulty.near.failure; });
  BOOST_TEST(failed(faulty.near.failure, ErrorCode::Protocol, "a FIN for no open rendezvous"));
  star.exchange(sound, 20);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
