// Tag messages: matching, order, probing, cancelling and limits.
#include "worker_rig.h"

namespace errand::test {
namespace {

/// A receive of one number.
struct Slot {
  Slot(Worker& worker, const TagFilter& filter)
      : future(worker.receiveTag(filter, std::as_writable_bytes(std::span(&number, 1)))) {}
  uint64_t number = 0;
  Future<TagInfo> future;
};

void sendNumber(const Endpoint& to, uint64_t tag, uint64_t number) {
  to.sendTag(tag, std::as_bytes(std::span(&number, 1)), {.copy = true}).result().value();
}

struct TagPair : WorkerPair {
  uint64_t numberOf(Slot& slot) {
    BOOST_REQUIRE(succeeded(finish(slot.future)));
    return slot.number;
  }
  uint64_t receiveNumber(const TagFilter& filter) {
    Slot slot(*receiver, filter);
    return numberOf(slot);
  }
  void untilKept(uint64_t messages) {
    until([&] { return receiver->gauges().keptMessages == messages; });
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(tags, TagPair)

BOOST_AUTO_TEST_CASE(every_size_arrives_by_every_protocol_expected_or_not) {
  uint64_t tag = 0xf000'0000'0000'0000;
  for (const size_t size : kSizes) {
    for (const Protocol protocol : kProtocols) {
      for (const int flags : {0, 1, 2, 3}) {
        BOOST_TEST_INFO_SCOPE(size << " bytes, protocol " << static_cast<int>(protocol) << ", flags "
                                   << flags);
        const bool expected = (flags & 1) != 0;
        const ByteList data = pattern(size, ++tag);
        ByteList into = canary(size + 8);
        Future<TagInfo> received = expected ? receiver->receiveTag({.tag = tag}, into) : Future<TagInfo>();
        Future<> sent = out.sendTag(tag, data, {.protocol = protocol, .sync = (flags & 2) != 0});
        if (!expected) {
          untilKept(1);
          received = receiver->receiveTag({.tag = tag}, into);
        }
        const TagInfo info = finish(received).value();
        BOOST_TEST((info.tag == tag && info.sizeBytes == size && info.from == in));
        BOOST_TEST(isPattern(Bytes(into).first(size), size, tag));
        BOOST_TEST(isCanary(Bytes(into).subspan(size)));
        BOOST_TEST(succeeded(finish(sent)));
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(a_message_goes_to_the_oldest_receive_that_admits_it) {
  Slot other(*receiver, {.tag = 0x24, .mask = 0xf0});
  Slot fromPeer(*receiver, {.tag = 0x17, .from = in});
  Slot masked(*receiver, {.tag = 0x10, .mask = 0xf0});
  Slot exact(*receiver, {.tag = 0x17});
  Slot fromPeerAgain(*receiver, {.tag = 0x17, .from = in});
  Slot any(*receiver, {.mask = 0});
  for (uint64_t number = 1; number <= 5; ++number) sendNumber(out, 0x17, number);
  sendNumber(out, 0xabc2f, 6);
  uint64_t number = 0;
  for (Slot* slot : {&fromPeer, &masked, &exact, &fromPeerAgain, &any, &other})
    BOOST_TEST(numberOf(*slot) == ++number);
}

BOOST_AUTO_TEST_CASE(a_receive_gets_the_oldest_message_that_it_admits) {
  const auto [secondOut, secondIn] = connect(*sender);
  sendNumber(out, 0x11, 1);
  sendNumber(out, 0x22, 2);
  untilKept(2);
  sendNumber(secondOut, 0x11, 3);
  sendNumber(secondOut, 0x21, 4);
  untilKept(4);
  sendNumber(out, 0x11, 5);
  untilKept(5);
  BOOST_TEST(receiveNumber({.tag = 0x11, .from = secondIn}) == 3U);
  BOOST_TEST(receiveNumber({.tag = 0x20, .mask = 0xf0, .from = secondIn}) == 4U);
  BOOST_TEST(receiveNumber({.tag = 0x11}) == 1U);
  BOOST_TEST(receiveNumber({.mask = 0}) == 2U);
  BOOST_TEST(receiveNumber({.tag = 0x01, .mask = 0x0f}) == 5U);
}

BOOST_AUTO_TEST_CASE(a_small_message_does_not_overtake_a_large_one) {
  const ByteList large = pattern(kMiB, 1);
  Future<> sent = out.sendTag(7, large);
  sendNumber(out, 7, 2);
  untilKept(2);
  ByteList into(kMiB);
  Future<TagInfo> first = receiver->receiveTag({.tag = 7}, into);
  BOOST_TEST(receiveNumber({.tag = 7}) == 2U);
  BOOST_TEST(finish(first)->sizeBytes == kMiB);
  BOOST_TEST(isPattern(into, kMiB, 1));
  BOOST_TEST(succeeded(finish(sent)));
}

BOOST_AUTO_TEST_CASE(a_probe_leaves_the_message_and_a_claim_takes_it) {
  BOOST_TEST(!receiver->probeTag({.mask = 0}));
  BOOST_TEST(!receiver->claimTag({.mask = 0}));
  for (const size_t size : kSizes) {
    const ByteList data = pattern(size, 3);
    Future<> sent = out.sendTag(9, data);
    sendNumber(out, 9, 2);
    untilKept(2);
    BOOST_TEST(!receiver->probeTag({.tag = 8}));
    const TagInfo info = receiver->probeTag({.mask = 0}).value();
    BOOST_TEST((info.tag == 9 && info.sizeBytes == size && info.from == in));
    Message claimed = receiver->claimTag({.tag = 9}).value();
    BOOST_TEST((claimed.tag() == 9 && claimed.size() == size && claimed.endpoint() == in));
    BOOST_TEST(receiveNumber({.tag = 9}) == 2U);
    BOOST_TEST(isPattern(finish(claimed.keep())->bytes(), size, 3));
    BOOST_TEST(succeeded(finish(sent)));
  }
}

BOOST_AUTO_TEST_CASE(truncation_is_an_error_with_the_true_length) {
  for (const size_t size : {size_t{64}, size_t{100'000}, kMiB}) {
    for (const Protocol protocol : kProtocols) {
      for (const bool expected : {false, true}) {
        const ByteList data = pattern(size, 4);
        ByteList into = canary(size);
        const auto receive = [&] { return receiver->receiveTag({}, MutableBytes(into).first(size / 2)); };
        Future<TagInfo> received = expected ? receive() : Future<TagInfo>();
        Future<> sent = out.sendTag(0, data, {.protocol = protocol});
        if (!expected) untilKept(1);
        const Result<TagInfo> result = finish(expected ? std::move(received) : receive());
        BOOST_REQUIRE(failed(result, ErrorCode::TooLarge, "exceeds the receive buffer"));
        BOOST_TEST(result.error().sizeBytes() == size);
        BOOST_TEST(std::equal(data.begin(), data.begin() + size / 2, into.begin()));
        BOOST_TEST(isCanary(Bytes(into).subspan(size / 2)));
        BOOST_TEST(succeeded(finish(sent)));
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(a_synchronous_send_finishes_only_once_a_receive_has_matched) {
  for (const size_t size : kSizes) {
    const ByteList data = pattern(size, 5);
    Future<> sent = out.sendTag(1, data, {.protocol = Protocol::Eager, .sync = true});
    settle();
    BOOST_TEST(receiver->probeTag({.tag = 1}).has_value());
    settle();
    BOOST_TEST(!sent.ready());
    ByteList into(size);
    BOOST_TEST(succeeded(finish(receiver->receiveTag({.tag = 1}, into))));
    BOOST_TEST(succeeded(finish(sent)));
  }
}

BOOST_AUTO_TEST_CASE(a_cancelled_receive_leaves_the_message_to_the_next) {
  Slot cancelled(*receiver, {.tag = 1});
  Slot timedOut(*receiver, {.mask = 0});
  std::make_unique<Slot>(*receiver, TagFilter{.tag = 1, .from = in}).reset();
  Slot last(*receiver, {.tag = 1});
  cancelled.future.cancel();
  BOOST_TEST(failed(cancelled.future.result(), ErrorCode::Cancelled, Delivery::NotDelivered));
  BOOST_TEST(failed(finish(timedOut.future.timeout(1ms)), ErrorCode::DeadlineExceeded));
  sendNumber(out, 1, 42);
  BOOST_TEST(numberOf(last) == 42U);
}

BOOST_AUTO_TEST_CASE(cancelling_a_receive_that_has_matched_loses_nothing) {
  const ByteList data = pattern(kMiB, 6);
  Future<> sent = out.sendTag(1, data);
  untilKept(1);
  ByteList into(kMiB);
  Future<TagInfo> received = receiver->receiveTag({.tag = 1}, into);
  BOOST_TEST(!received.ready());
  received.cancel();
  BOOST_TEST(succeeded(finish(received)));
  BOOST_TEST(isPattern(into, kMiB, 6));
  BOOST_TEST(succeeded(finish(sent)));
}

BOOST_AUTO_TEST_CASE(a_cancelled_send_leaves_the_unexpected_queue) {
  for (const size_t size : kSizes) {
    for (const Protocol protocol : kProtocols) {
      const ByteList data = pattern(size, 7);
      Future<> sent = out.sendTag(1, data, {.protocol = protocol, .sync = true});
      untilKept(1);
      sent.cancel();
      BOOST_TEST(failed(finish(sent), ErrorCode::Cancelled, Delivery::NotDelivered));
      BOOST_TEST(!receiver->probeTag({.tag = 1}));
    }
  }
  sendNumber(out, 1, 42);
  BOOST_TEST(receiveNumber({.tag = 1}) == 42U);
}

BOOST_AUTO_TEST_CASE(a_cancel_that_comes_after_the_match_lets_the_send_succeed) {
  Slot slot(*receiver, {.tag = 1});
  const ByteList data = pattern(8, 1);
  Future<> sent = out.sendTag(1, data, {.sync = true});
  sent.cancel();
  BOOST_TEST(succeeded(finish(sent)));
  BOOST_TEST(succeeded(finish(slot.future)));
}

BOOST_AUTO_TEST_CASE(messages_that_have_arrived_outlast_their_sender) {
  const ByteList large = pattern(kMiB, 1);
  sendNumber(out, 1, 42);
  const Future<> sent = out.sendTag(2, large);
  Slot waiting(*receiver, {.tag = 3, .from = in});
  Slot forAnybody(*receiver, {.tag = 3});
  untilKept(2);
  destroy(*sender);
  BOOST_TEST(failed(finish(waiting.future), ErrorCode::Disconnected, in.peerName()));
  BOOST_TEST(!forAnybody.future.ready());
  BOOST_TEST(!receiver->probeTag({.tag = 2}));
  BOOST_TEST(receiveNumber({.tag = 1, .from = in}) == 42U);
  BOOST_TEST(failed(Slot(*receiver, {.tag = 1, .from = in}).future.result(), ErrorCode::Disconnected));
}

BOOST_AUTO_TEST_CASE(a_hundred_thousand_receives_or_messages_can_wait) {
  const uint64_t count = cappedCount(100'000);
  const auto sendAll = [&] {
    for (uint64_t tag = count; tag > 0; --tag) {
      if (tag % 1000 == 0) settle();
      sendNumber(out, tag << 20, tag);
    }
    settle();
  };
  uint64_t wrong = 0;
  std::deque<Slot> slots;
  for (uint64_t tag = 1; tag <= count; ++tag) slots.emplace_back(*receiver, TagFilter{.tag = tag << 20});
  sendAll();
  for (uint64_t tag = 1; tag <= count; ++tag) wrong += slots[tag - 1].number != tag ? 1 : 0;
  sendAll();
  BOOST_TEST(receiver->gauges().keptMessages == count);
  for (uint64_t tag = 1; tag <= count; ++tag)
    wrong += Slot(*receiver, {.tag = tag << 20}).number != tag ? 1 : 0;
  BOOST_TEST(wrong == 0U);
}

BOOST_AUTO_TEST_CASE(a_filter_cannot_name_the_endpoint_of_another_worker) {
  BOOST_TEST(failed(thrownBy([&] { receiver->probeTag({.from = out}); }), ErrorCode::InvalidArgument));
}

BOOST_FIXTURE_TEST_CASE(past_its_limit_the_unexpected_queue_holds_the_sender_back, WorkerRig) {
  std::string warnings;
  receiverOptions.log = [&](LogLevel, std::string_view text) { warnings += text; };
  receiverOptions.maxKeptBytes = 64 * kKiB;
  receiverOptions.creditBytes = 256 * kKiB;
  senderOptions.maxQueuedCalls = 10;
  start();
  uint64_t accepted = 0;
  Status status;
  const ByteList data = pattern(1000, 8);
  // Past the credit, only its return could let a send through.
  until([&] {
    status = out.sendTag(accepted, data, {.copy = true}).result();
    accepted += status ? 1 : 0;
    return !status && receiver->gauges().heldCreditBytes > 250 * kKiB;
  });
  BOOST_TEST(failed(status, ErrorCode::Overloaded, Delivery::NotDelivered, "maxQueuedCalls (10)"));
  BOOST_TEST(accepted < 400U);
  BOOST_TEST(receiver->gauges().keptBytes <= 64 * kKiB);
  BOOST_TEST(contains(warnings, "maxKeptBytes"));
  for (uint64_t tag = 0; tag < accepted; ++tag) {
    ByteList into(1000);
    BOOST_REQUIRE(finish(receiver->receiveTag({.mask = 0}, into))->tag == tag);
    BOOST_REQUIRE(isPattern(into, 1000, 8));
  }
  destroy(*receiver);
}

BOOST_FIXTURE_TEST_CASE(a_closed_connection_counts_while_its_messages_wait_past_the_limit, WorkerRig) {
  receiverOptions.maxKeptBytes = 64 * kKiB;
  receiverOptions.maxConnections = 1;
  start();
  const ByteList data = pattern(1000, 8);
  constexpr uint64_t kCount = 60;
  for (uint64_t tag = 0; tag < kCount; ++tag) finish(out.sendTag(tag, data)).value();
  finish(out.close()).value();
  until([&] { return receiver->endpoints().empty(); });
  BOOST_TEST(failed(finish(sender->connect(address).opened()), ErrorCode::Overloaded, "maxKeptBytes"));
  ByteList into(1000);
  for (uint64_t tag = 0; tag < kCount; ++tag)
    BOOST_TEST(finish(receiver->receiveTag({.mask = 0}, into))->tag == tag);
  BOOST_TEST(succeeded(finish(sender->connect(address).opened())));
}

BOOST_FIXTURE_TEST_CASE(unexpected_messages_larger_than_the_credit_let_others_pass, WorkerRig) {
  receiverOptions.creditBytes = 256 * kKiB;
  start();
  const ByteList data = pattern(kMiB, 9);
  Future<> sent = out.sendTag(1, data, {.protocol = Protocol::Eager, .sync = true});
  settle();
  ByteList into(kMiB);
  BOOST_TEST(succeeded(receiver->receiveTag({.tag = 1}, into).result()));
  BOOST_TEST(isPattern(into, kMiB, 9));
  BOOST_TEST(succeeded(finish(sent)));
}

BOOST_FIXTURE_TEST_CASE(waiting_receives_are_bounded, WorkerRig) {
  receiverOptions.maxWaitingReceives = 2;
  start();
  const Slot first(*receiver, {}), second(*receiver, {});
  BOOST_TEST(failed(Slot(*receiver, {}).future.result(), ErrorCode::Overloaded, "maxWaitingReceives (2)"));
  const Future<Message> pulls[] = {in.pull(), in.pull()};
  BOOST_TEST(failed(in.pull().result(), ErrorCode::Overloaded, "maxWaitingReceives (2)"));
  BOOST_TEST(receiver->gauges().waitingReceives == 4U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
