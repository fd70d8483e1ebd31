// The caller's state machine, with the test as its carrier.
#include "seam.h"

#include <errand/errand.capnp.h>
#include <errand/rpc/client/outgoing_call.h>

namespace errand::test {
namespace {

using detail::OutgoingCall;
using detail::Rc;
using MadeState = OutgoingCall::State;

class HandCarrier final : public detail::Carrier, public detail::ParamsLoan {
 public:
  void start(detail::Channel& channel, OutgoingCall& call) override {
    started.emplace_back(&call);
    channel.onStarted(call.sizeBytes(), false);
    call.onStarted(*this, static_cast<uint32_t>(started.size()));
    if (borrows) beginLoan(call);
    call.onParamsTaken();
  }
  Delivery cancel(OutgoingCall& /*call*/) override {
    ++cancels;
    return known;
  }
  void watchDelivery(OutgoingCall& /*call*/) override { ++watches; }
  Rc<detail::Channel> bindPromise(const OutgoingCall&, const detail::FieldPath&) override { return {}; }
  detail::CallWaitDetail describeWait(const OutgoingCall&) override { return {CallWait::Reply, ""}; }

  void recall(detail::Urgency /*urgency*/) override { ++recalls; }
  using ParamsLoan::endLoan;

  std::vector<Rc<OutgoingCall>> started;
  Delivery known = Delivery::Unknown;
  bool borrows = false;
  int cancels = 0;
  int watches = 0;
  int recalls = 0;
};

class HandChannel final : public detail::Channel {
 public:
  explicit HandChannel(detail::CallRuntime& node) : Channel(node, {}, nullptr) {}
  void openTo(detail::Carrier& carrier, uint64_t windowCalls) {
    open(carrier, 1, windowCalls, 1 << 20);
    pump();
  }
  using Channel::failQueue;

  std::string where() const override { return "the test"; }
  Path path() const override { return {}; }
  std::optional<ConnectionInfo> connection() const override { return std::nullopt; }
  Status connect() override { return {}; }

 private:
  void tryOpen() override {}
};

struct Making : SeamRig {
  PendingCall<Echo::EchoResults> send(uint64_t value, Duration timeout = 1s) {
    auto request = ref.echoRequest();
    request.setValue(value);
    return request.timeout(timeout).send();
  }
  void open(uint64_t windowCalls = 8) { channel->openTo(carrier, windowCalls); }
  OutgoingCall& started(size_t index) { return *carrier.started.at(index); }
  void answer(size_t index, uint64_t value) {
    channel->onAnswered(started(index).sizeBytes(), false);
    started(index).onReply(std::as_bytes(std::span<const uint64_t>(messageOf(value))));
  }

  HandCarrier carrier;
  Rc<HandChannel> channel{new HandChannel(core)};
  Ref<Echo> ref = detail::RefAccess::make(Rc(new detail::Reference(*channel))).as<Echo>();
};

const Error kLost(ErrorCode::Disconnected, "the line was cut");

}  // namespace

BOOST_FIXTURE_TEST_SUITE(outgoing_call, Making)

BOOST_AUTO_TEST_CASE(it_queues_then_is_sent_then_is_done) {
  auto call = send(7);
  BOOST_TEST(channel->queuedCalls() == 1U);
  BOOST_TEST(carrier.started.empty());
  open();
  BOOST_TEST((started(0).state() == MadeState::Sent));
  BOOST_TEST(valueIn(started(0).smallParams()) == 7U);
  BOOST_TEST(!call.ready());
  answer(0, 8);
  BOOST_TEST((started(0).state() == MadeState::Done));
  BOOST_TEST(call.wait()->getValue() == 8U);
  BOOST_TEST(carrier.cancels == 0);
}

BOOST_AUTO_TEST_CASE(a_full_window_queues_in_order_until_an_answer_comes) {
  open(1);
  auto first = send(1);
  auto second = send(2);
  auto third = send(3);
  BOOST_TEST(carrier.started.size() == 1U);
  answer(0, 1);
  runFor(1ms);
  BOOST_REQUIRE(carrier.started.size() == 2U);
  BOOST_TEST(valueIn(started(1).smallParams()) == 2U);
  BOOST_TEST(channel->queuedCalls() == 1U);
}

BOOST_AUTO_TEST_CASE(one_that_ends_in_the_queue_is_not_delivered_and_never_starts) {
  auto late = send(1, 5ms);
  auto cancelled = send(2);
  auto cutOff = send(3);
  cancelled.cancel();
  runFor(10ms);
  channel->failQueue(kLost);
  BOOST_TEST(failed(late.wait(), ErrorCode::DeadlineExceeded, Delivery::NotDelivered));
  BOOST_TEST(failed(cancelled.wait(), ErrorCode::Cancelled, Delivery::NotDelivered));
  BOOST_TEST(failed(cutOff.wait(), ErrorCode::Disconnected, Delivery::NotDelivered, "the line was cut"));
  open();
  BOOST_TEST(carrier.started.empty());
}

BOOST_AUTO_TEST_CASE(one_that_ends_in_flight_says_what_its_carrier_knows) {
  open();
  for (const Delivery known : {Delivery::NotDelivered, Delivery::Unknown, Delivery::Delivered}) {
    carrier.known = known;
    BOOST_TEST(failed(send(1, 5ms).wait(), ErrorCode::DeadlineExceeded, known));
  }
  BOOST_TEST(carrier.cancels == 3);
}

BOOST_AUTO_TEST_CASE(an_error_reply_says_whether_the_handler_ran) {
  open();
  auto ran = send(1);
  auto shed = send(2);
  started(0).onErrorReply(Error(ErrorCode::Failed, "no"), true);
  started(1).onErrorReply(Error(ErrorCode::Overloaded, "later"), false);
  BOOST_TEST(failed(ran.wait(), ErrorCode::Failed, Delivery::Delivered));
  BOOST_TEST(failed(shed.wait(), ErrorCode::Overloaded, Delivery::NotDelivered));
  BOOST_TEST(carrier.cancels == 0);
}

BOOST_AUTO_TEST_CASE(the_first_cause_is_the_only_ending) {
  open();
  auto call = send(1, 5ms);
  started(0).failAttempt(kLost, Delivery::Unknown);
  call.cancel();
  started(0).failAttempt(Error(ErrorCode::Protocol, "again"), Delivery::NotDelivered);
  runFor(10ms);
  BOOST_TEST(failed(call.wait(), ErrorCode::Disconnected, Delivery::Unknown));
  BOOST_TEST(node.gauges().outgoingCalls == 0U);
}

BOOST_AUTO_TEST_CASE(once_delivery_is_announced_no_error_denies_it) {
  open();
  auto call = send(1);
  auto delivered = call.delivered();
  BOOST_TEST(carrier.watches == 1);
  BOOST_TEST(!delivered.ready());
  started(0).onDelivered();
  BOOST_TEST(succeeded(delivered.wait()));
  started(0).failAttempt(kLost, Delivery::Unknown);
  BOOST_TEST(failed(call.wait(), ErrorCode::Disconnected, Delivery::Delivered));
}

BOOST_AUTO_TEST_CASE(it_does_not_end_while_the_users_memory_is_on_loan) {
  open();
  carrier.borrows = true;
  const std::vector<std::byte> lent(4096);
  auto request = ref.echoRequest();
  (void)request.attach(Bytes(lent));
  auto call = request.send();
  call.cancel();
  runFor(1ms);
  BOOST_TEST(carrier.recalls == 1);
  BOOST_TEST((started(0).state() == MadeState::Recalling));
  BOOST_TEST(!call.ready());
  carrier.endLoan();
  BOOST_TEST(failed(call.wait(), ErrorCode::Cancelled));
}

BOOST_AUTO_TEST_CASE(a_selector_may_cancel_or_drop_its_own_call) {
  open();
  std::array<std::byte, 8> destination{};
  for (const bool drops : {false, true}) {
    std::optional<PendingCall<Echo::EchoResults>> call;
    const auto selector = [&](Echo::EchoResults::Reader) {
      drops ? call.reset() : call->cancel();
      return Bulk::Reader();
    };
    call = ref.echoRequest().receiveInto(selector, destination).send();
    answer(0, 1);
    carrier.started.clear();
    runFor(1ms);
    BOOST_TEST(call.has_value() == !drops);
    if (call) BOOST_TEST(failed(call->wait(), ErrorCode::Cancelled));
    BOOST_TEST(node.gauges().outgoingCalls == 0U);
  }
}

BOOST_AUTO_TEST_CASE(a_call_inherits_nothing_from_the_last_user_of_its_object) {
  open();
  const OutgoingCall* object = nullptr;
  {
    auto request = ref.echoRequest();
    request.setValue(99);
    auto call = request.metadata("user", "first").timeout(5ms).send();
    object = &started(0);
    started(0).replyMetadata().set("served-by", "one");
    answer(0, 1);
    carrier.started.clear();
  }
  auto call = ref.echoRequest().send();
  BOOST_REQUIRE(&started(0) == object);
  BOOST_TEST(started(0).isBare());
  BOOST_TEST(started(0).replyMetadata().empty());
  BOOST_TEST(valueIn(started(0).smallParams()) == 0U);
  runFor(1s);
  BOOST_TEST(!call.ready());
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
