// Where tag matching on DC differs from that on RC: no queue pair belongs to one peer.
#include <errand/transport/mlx5/tag_format.h>

#include "matching.h"

namespace errand::test {
namespace {

/// A second sender, whose context the test knows.
struct TwoSenders : Matching {
  void setup() {
    Matching::setup();
    other = &addWorker(senderOptions);
    std::tie(fromOther, toOther) = connect(*other);
    context = nic_model::lastContext();
  }
  ~TwoSenders() { nic_model::set("hold", "off"); }

  /// The message is on its initiator, and stays there.
  Future<> sendHeld(uint64_t tag, size_t sizeBytes) {
    nic_model::settle();
    nic_model::set("hold", "on", context);
    const uint64_t before = other->counters().rdmaWorkRequests;
    Future<> sent = send(tag, sizeBytes, {}, fromOther);
    until([&] { return other->counters().rdmaWorkRequests > before; });
    return sent;
  }

  Worker* other = nullptr;
  Endpoint fromOther;
  Endpoint toOther;
  uint64_t context = 0;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(only_dc_tags, TwoSenders)

BOOST_AUTO_TEST_CASE(memory_is_taken_back_from_a_fetch_that_stalls_and_other_peers_carry_on) {
  Posted& dropped = post({.tag = 1}, kFetchedBytes);
  nic_model::set("hold", "on");
  nic_model::set("hold", "off", context);
  Future<> sent = send(1, kFetchedBytes, {}, fromOther);
  until([&] { return there().tagOffloadMatches == 1; });
  pause(*other);
  dropped.future = {};
  // The same memory gets the same key again.
  dropped.future = receiver->receiveTag({.tag = 2}, dropped.memory);
  nic_model::set("hold", "off");
  nic_model::settle();
  BOOST_TEST(isCanary(dropped.memory));
  resume(*other);
  BOOST_TEST(failed(finish(sent), ErrorCode::Disconnected));
  BOOST_TEST(succeeded(finish(send(2, kFetchedBytes - 1))));
  BOOST_TEST(gets(dropped, kFetchedBytes - 1));
  BOOST_TEST(there().tagOffloadReads == 1U);
}

BOOST_AUTO_TEST_CASE(a_sender_that_dies_in_mid_fetch_fails_its_receive_and_no_other) {
  Posted& lost = post({.tag = 1}, kFetchedBytes);
  Posted& spared = post({.tag = 2}, kFetchedBytes);
  nic_model::set("hold", "on");
  nic_model::set("hold", "off", context);
  const Future<> sent = send(1, kFetchedBytes, {}, fromOther);
  until([&] { return there().tagOffloadMatches == 1; });
  pause(*other);
  nic_model::set("dead", "on", context);
  const ModelSetting quick("timeout_us", "1000", "0");
  nic_model::set("hold", "off");
  BOOST_TEST(failed(finish(lost.future), ErrorCode::Disconnected));
  BOOST_TEST(there().tagOffloadHandBacks == 1U);
  BOOST_TEST(succeeded(finish(send(2, kFetchedBytes - 1))));
  BOOST_TEST(gets(spared, kFetchedBytes - 1));
  BOOST_TEST(there().tagOffloadReads == 1U);
  resume(*other);
}

BOOST_AUTO_TEST_CASE(a_receive_outlives_a_message_that_stalls_and_the_rest_of_that_does_not_touch_it) {
  Posted& receive = post({.tag = 1}, 8000);
  nic_model::set("part_bytes", 256, context);
  nic_model::set("bytes_per_second", 1, context);
  const Future<> sent = send(1, 8000, {}, fromOther);
  until([&] { return there().tagOffloadMatches == 1; });
  pause(*other);
  toOther.abort();
  until([&] { return receiver->gauges().endpoints == 1; });
  BOOST_TEST(!receive.future.ready());
  BOOST_TEST(succeeded(finish(send(1, 20))));
  until([&] { return receive.future.ready(); });
  nic_model::set("bytes_per_second", 0, context);
  nic_model::settle();
  settle();
  BOOST_TEST(gets(receive, 20));
  resume(*other);
}

BOOST_AUTO_TEST_CASE(a_rendezvous_for_a_closed_link_fails_only_the_receive_that_it_takes) {
  Posted& taken = post({.tag = 1}, kFetchedBytes);
  Posted& next = post({.tag = 1}, kFetchedBytes);
  const Future<> sent = sendHeld(1, kFetchedBytes);
  pause(*other);
  toOther.abort();
  until([&] { return receiver->gauges().endpoints == 1; });
  nic_model::set("hold", "off");
  BOOST_TEST(failed(finish(taken.future), ErrorCode::Disconnected));
  resume(*other);
  BOOST_TEST(succeeded(finish(send(1, kFetchedBytes - 1))));
  BOOST_TEST(gets(next, kFetchedBytes - 1));
}

BOOST_AUTO_TEST_CASE(a_tag_message_is_never_sent_twice) {
  Posted& receive = post({.tag = 1});
  const Future<> sent = sendHeld(1, 10);
  nic_model::failQp(context);
  nic_model::set("hold", "off");
  until([&] { return receiver->gauges().endpoints == 1; });
  BOOST_TEST(other->counters().mlx5Resends == 0U);
  sendPastTheLoop(1, 20);
  BOOST_TEST(gets(receive, 20));
}

BOOST_AUTO_TEST_CASE(a_message_for_a_closed_link_reaches_neither_its_successor_nor_a_receive) {
  Posted& receive = post({.tag = 1});
  const Future<> sent = sendHeld(1, 10);
  pause(*other);
  toOther.abort();
  until([&] { return receiver->gauges().endpoints == 1; });
  const Endpoint successor = connect(addWorker(senderOptions)).first;
  nic_model::set("hold", "off");
  until([&] { return there().tagOffloadMatches == 1; });
  BOOST_TEST(!receive.future.ready());
  resume(*other);
  BOOST_TEST(succeeded(finish(send(1, 20, {}, successor))));
  BOOST_TEST(gets(receive, 20));
}

BOOST_FIXTURE_TEST_CASE(without_what_it_needs_dc_matches_in_software_and_says_why, Star) {
  for (const auto& [name, value, reason] : {std::tuple{"mlx5Devx", "off", "needs mlx5Devx"},
                                            {"mlx5DcPolicy", "random", "other than random"},
                                            {"dc_tag_matching", "off", "has no tag matching"},
                                            {"devx_queues", "off", "Operation not permitted"}}) {
    static NoReceives user;
    clear();
    options.mlx5Devx = true;
    options.mlx5DcPolicy = Mlx5DcPolicy::Dcs;
    options.readEnvironment = false;
    const bool isOption = options.set(name, value).ok();
    const ModelSetting device(isOption ? "dc" : name, isOption ? "on" : value, "on");
    centre().transports.find(transportUnderTest())->offloadTags(user);
    Spoke& spoke = connect();
    exchange(spoke, 10);
    BOOST_TEST(contains(spoke.near.link->remark(), "matching tags in software: "));
    BOOST_TEST(contains(spoke.near.link->remark(), reason));
  }
}

BOOST_FIXTURE_TEST_CASE(a_tag_header_has_the_token_above_its_context, Star) {
  const detail::mlx5::TagFormat format{uint64_t{0x2aaaaa} << 16 | 0x1234,
                                       detail::mlx5::TagFormat::kDcContextBits};
  const ibv_tmh header = format.header(IBV_TMH_EAGER, 0x7fff0001, 0x0102030405060708);
  constexpr uint8_t kBytes[] = {3, 0xaa, 0xaa, 0xa8, 0x48, 0xd3, 0x00, 0x01, 1, 2, 3, 4, 5, 6, 7, 8};
  BOOST_TEST(std::memcmp(&header, kBytes, sizeof header) == 0);
  BOOST_TEST(format.contextOf(header) == 0x30001U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
