// The actor's state machine, with the test as its responder.
#include "seam.h"

#include <errand/rpc/server/incoming_call.h>

namespace errand::test {
namespace {

using detail::IncomingCall;
using ServedState = IncomingCall::State;

class HandCaller final : public detail::Caller {
 public:
  explicit HandCaller(detail::NodeCore& core) : Caller(core.directory(), core.peers().budget()) {}
  const std::string& name() const override { return name_; }
  std::shared_ptr<const PeerIdentity> identity() override { return std::make_shared<PeerIdentity>(); }

 private:
  const std::string name_ = "the test";
};

struct Answer {
  uint32_t id;
  Status status;
  bool turnedAway;
  uint64_t value;
};

class HandResponder final : public detail::Responder {
 public:
  HandResponder(detail::Caller& caller, std::vector<Answer>& answers)
      : Responder(caller, {"echo"}), answers_(answers) {}
  void reply(IncomingCall& call, Bytes small) override {
    answers_.push_back({call.id(), call.error() != nullptr ? Status(*call.error()) : Status(),
                        call.turnedAway(), small.empty() ? 0 : SeamRig::valueIn(small)});
  }

  bool promised = false;

 private:
  bool awaitsAddress() const override { return promised; }

  std::vector<Answer>& answers_;
};

/// `echo` takes as many milliseconds as its value, and returns it.
struct Sleeper final : EchoActor {
  explicit Sleeper(int& count) : runs(count) {}
  Task<> echo(EchoCall call) override {
    ++runs;
    (void)co_await errand::sleep(call.params().getValue() * 1ms);
    call.results().setValue(call.params().getValue());
  }
  int& runs;
};

struct Answers {
  std::vector<Answer> answers;
  int runs = 0;
};

struct Serving : Answers, SeamRig {
  static constexpr uint64_t kEchoId = 0x8877665544332211;

  Serving() { node.publish("echo", node.spawn<Sleeper>(runs)); }
  /// Whatever happened, every count is back.
  void teardown() {
    runFor(1s);
    BOOST_TEST(node.gauges().incomingCalls == 0U);
    BOOST_TEST(node.gauges().memoryBytes == 0U);
  }

  detail::Rc<HandResponder> connect() {
    return detail::Rc(new HandResponder(*detail::Rc(new HandCaller(core)), answers));
  }
  detail::Rc<IncomingCall> make(HandResponder& from, Duration timeout = 1s, uint16_t method = 0,
                                detail::CallKind kind = detail::CallKind::TwoWay) {
    return IncomingCall::make(from, {kEchoId, ++lastId, method, kind, 16, timeout});
  }
  static Status admit(IncomingCall& call, uint64_t value) {
    return call.admit(std::as_bytes(std::span<const uint64_t>(messageOf(value))));
  }
  detail::Rc<IncomingCall> arrive(HandResponder& from, uint64_t value, Duration timeout = 1s) {
    auto call = make(from, timeout);
    admit(*call, value).value();
    return call;
  }
  std::vector<uint32_t> order() const {
    std::vector<uint32_t> ids;
    ids.reserve(answers.size());
    for (const Answer& answer : answers) ids.push_back(answer.id);
    return ids;
  }

  uint32_t lastId = 0;
  detail::Rc<HandResponder> peer = connect();
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(incoming_call, Serving)

BOOST_AUTO_TEST_CASE(it_waits_then_runs_then_is_answered_once) {
  const auto call = make(*peer);
  BOOST_TEST((call->state() == ServedState::New));
  BOOST_TEST(succeeded(admit(*call, 5)));
  BOOST_TEST((call->state() == ServedState::Waiting));
  BOOST_TEST(runs == 0);
  runFor(1ms);
  BOOST_TEST((call->state() == ServedState::Running));
  runFor(5ms);
  BOOST_TEST((call->state() == ServedState::Ended));
  call->interrupt(Error(ErrorCode::Cancelled, "too late"));
  BOOST_REQUIRE(answers.size() == 1U);
  BOOST_TEST(succeeded(answers[0].status));
  BOOST_TEST(answers[0].value == 5U);
}

BOOST_AUTO_TEST_CASE(one_that_is_refused_is_never_answered) {
  BOOST_TEST(failed(admit(*make(*peer, 1s, 77), 0), ErrorCode::Unimplemented));
  node.unpublish("echo");
  BOOST_TEST(failed(admit(*make(*peer), 0), ErrorCode::NotFound));
  runFor(2s);
  BOOST_TEST(answers.empty());
}

BOOST_AUTO_TEST_CASE(one_that_is_cancelled_or_expires_as_it_waits_never_starts) {
  arrive(*peer, 20);
  arrive(*peer, 1, 5ms);
  arrive(*peer, 1)->interrupt(Error(ErrorCode::Cancelled, "by the test"));
  runFor(50ms);
  BOOST_REQUIRE(order() == (std::vector<uint32_t>{3, 2, 1}));
  BOOST_TEST(failed(answers[0].status, ErrorCode::Cancelled));
  BOOST_TEST(failed(answers[1].status, ErrorCode::DeadlineExceeded));
  BOOST_TEST(runs == 1);
}

BOOST_AUTO_TEST_CASE(one_that_is_running_ends_only_with_its_handler) {
  const auto call = arrive(*peer, 500);
  runFor(1ms);
  call->interrupt(Error(ErrorCode::Cancelled, "by the test"));
  BOOST_TEST((call->state() == ServedState::Running));
  BOOST_TEST(call->cancelled());
  BOOST_TEST(answers.empty());
  runFor(1ms);
  BOOST_REQUIRE(answers.size() == 1U);
  BOOST_TEST(failed(answers[0].status, ErrorCode::Cancelled));
  BOOST_TEST(!answers[0].turnedAway);
}

BOOST_AUTO_TEST_CASE(one_on_a_promise_waits_for_its_actor_or_is_turned_away) {
  peer->promised = true;
  const auto lucky = arrive(*peer, 1);
  const auto unlucky = arrive(*peer, 1);
  runFor(5ms);
  BOOST_TEST((lucky->state() == ServedState::Unassigned));
  peer->promised = false;
  lucky->assign();
  runFor(5ms);
  node.unpublish("echo");
  unlucky->assign();
  BOOST_REQUIRE(answers.size() == 2U);
  BOOST_TEST(succeeded(answers[0].status));
  BOOST_TEST(failed(answers[1].status, ErrorCode::NotFound));
  BOOST_TEST(answers[1].turnedAway);
}

BOOST_AUTO_TEST_CASE(only_a_one_way_call_outlives_its_caller) {
  const auto twoWay = arrive(*peer, 1);
  const auto oneWay = make(*peer, 1s, 0, detail::CallKind::OneWay);
  admit(*oneWay, 1).value();
  for (const auto& call : {twoWay, oneWay}) call->onCallerGone(Error(ErrorCode::Disconnected, "reset"));
  runFor(5ms);
  BOOST_REQUIRE(answers.size() == 2U);
  BOOST_TEST(failed(answers[0].status, ErrorCode::Cancelled));
  BOOST_TEST(succeeded(answers[1].status));
  BOOST_TEST(runs == 1);
}

BOOST_AUTO_TEST_CASE(callers_take_turns_and_each_keeps_its_order) {
  const auto other = connect();
  for (HandResponder* from : {peer.get(), peer.get(), peer.get(), other.get(), other.get()}) arrive(*from, 1);
  runFor(20ms);
  BOOST_TEST(order() == (std::vector<uint32_t>{1, 4, 2, 5, 3}), boost::test_tools::per_element());
}

BOOST_AUTO_TEST_CASE(a_caller_that_is_held_back_holds_up_no_other) {
  const auto other = connect();
  peer->caller().setHeldBack(true);
  arrive(*peer, 1);
  arrive(*other, 1);
  runFor(20ms);
  BOOST_TEST(order() == std::vector<uint32_t>{2}, boost::test_tools::per_element());
  peer->caller().setHeldBack(false);
  runFor(20ms);
  BOOST_TEST(order() == (std::vector<uint32_t>{2, 1}), boost::test_tools::per_element());
}

BOOST_AUTO_TEST_CASE(a_call_inherits_nothing_from_the_last_user_of_its_object) {
  auto first = make(*peer, 5ms);
  const IncomingCall* object = first.get();
  first->metadata().set("user", "first");
  first->replyMetadata().set("served-by", "one");
  admit(*first, 1).value();
  first.reset();
  runFor(2ms);

  const auto second = arrive(*connect(), 100);
  BOOST_REQUIRE(second.get() == object);
  BOOST_TEST(second->metadata().empty());
  BOOST_TEST(second->hasBareReply());
  BOOST_TEST(second->sealedResults() == nullptr);
  runFor(200ms);
  BOOST_REQUIRE(answers.size() == 2U);
  BOOST_TEST(succeeded(answers[1].status));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
