// Messages that Cap'n Proto's library would never send.
#include <capnp/rpc.capnp.h>
#include <capnp/serialize-async.h>

#include "rig.h"

namespace errand::test {
namespace {

using RpcMessage = capnp::rpc::Message;
using Fill = std::function<void(RpcMessage::Builder)>;

Options lowLimits() {
  Options options;
  options.maxMailboxCalls = options.maxOpenReplies = options.maxActorsPerConnection = 64;
  options.maxMessageBytes = 1 << 20;
  options.maxUnreadReplyBytes = 1 << 20;
  return options;
}

Fill bootstrap(uint32_t question) {
  return [=](RpcMessage::Builder message) { message.initBootstrap().setQuestionId(question); };
}

capnp::rpc::Call::Builder initCall(RpcMessage::Builder message, uint32_t question, uint16_t method) {
  auto call = message.initCall();
  call.setQuestionId(question);
  call.setInterfaceId(capnp::typeId<Thing>());
  call.setMethodId(method);
  call.initTarget().setImportedCap(0);
  return call;
}

/// Names the capability in the first field of that question's results.
void nameResult(capnp::rpc::PromisedAnswer::Builder answer, uint32_t question) {
  answer.setQuestionId(question);
  answer.initTransform(1)[0].setGetPointerField(0);
}

capnp::rpc::Call::Builder initCallOn(uint32_t parent, RpcMessage::Builder message, uint32_t question,
                                     uint16_t method) {
  auto call = initCall(message, question, method);
  nameResult(call.initTarget().initPromisedAnswer(), parent);
  return call;
}

/// Fills in the parameters of `bounce` or `keep`, and gives the descriptor of their capability.
capnp::rpc::CapDescriptor::Builder initThing(capnp::rpc::Call::Builder call, bool gated = false) {
  auto params = call.initParams();
  capnp::BuilderCapabilityTable table;
  auto content = table.imbue(params.getContent()).initAs<Thing::BounceParams>();
  content.setThing(KJ_EXCEPTION(FAILED, "a stand-in"));
  content.setGated(gated);
  return params.initCapTable(1)[0];
}

Fill finish(uint32_t question) {
  return [=](RpcMessage::Builder message) {
    auto body = message.initFinish();
    body.setQuestionId(question);
    body.setReleaseResultCaps(false);
  };
}

/// Beside a client that behaves, one that writes messages by hand. It has the bootstrap capability as import
/// 0.
struct RawRig : Rig {
  explicit RawRig(const Options& options = lowLimits()) : Rig(options) { redial(); }
  ~RawRig() noexcept = default;

  void redial() {
    raw = wait(parse(address)->connect());
    send(bootstrap(0));
    BOOST_TEST_REQUIRE(receive().isReturn());
  }
  void send(const Fill& fill) {
    capnp::MallocMessageBuilder message;
    fill(message.initRoot<RpcMessage>());
    wait(capnp::writeMessage(*raw, message));
  }
  RpcMessage::Reader receive() {
    last = wait(capnp::readMessage(*raw));
    return last->getRoot<RpcMessage>();
  }
  /// Skips messages of other kinds.
  RpcMessage::Reader receive(RpcMessage::Which kind) {
    RpcMessage::Reader message = receive();
    while (message.which() != kind) message = receive();
    return message;
  }
  /// The reason of the next Return, which must be an exception for that question.
  std::string refusalOf(uint32_t question) {
    const auto answer = receive(RpcMessage::RETURN).getReturn();
    BOOST_TEST_REQUIRE(answer.getAnswerId() == question);
    BOOST_TEST_REQUIRE(answer.isException());
    return answer.getException().getReason().cStr();
  }
  /// Leaves question 1 open, with this peer's own export 7 as its result.
  void getOwnCapabilityBack() {
    send([](auto message) { initThing(initCall(message, 1, 3)).setSenderHosted(7); });
    BOOST_TEST_REQUIRE(receive().getReturn().getResults().getCapTable()[0].getReceiverHosted() == 7U);
  }
  void expectAbort(std::string_view words) {
    BOOST_TEST(contains(receive(RpcMessage::ABORT).getAbort().getReason().cStr(), words));
    expectOnlyThatConnectionIsLost();
  }
  void expectOnlyThatConnectionIsLost() {
    raw = nullptr;
    BOOST_TEST(echo(bystander) == "hello");
    until([&] { return node.gauges().connections == 1 && node.gauges().actors == 1; });
    until([&] { return node.gauges().memoryBytes < 1024; });
    redial();
  }

  const std::string address = node.listen("capnp://127.0.0.1:0/thing");
  Thing::Client bystander = dialWithStock(address);
  kj::Own<kj::AsyncIoStream> raw;
  kj::Own<capnp::MessageReader> last;
};

/// The calls of one connection can take 2 MiB.
struct TightRig : RawRig {
  TightRig() : RawRig(tightBudget()) {}
  static Options tightBudget() {
    Options options;
    options.maxMemoryBytes = 16 << 20;
    return options;
  }
};

/// `fail` crashes it, and it cannot be made again until the gate is open.
class FragileThing final : public ThingActor {
 public:
  explicit FragileThing(Record* record) : record_(*record) {
    if (!record_.gateOpen) throw std::runtime_error("not yet");
    ++record_.alive;
  }
  ~FragileThing() override { --record_.alive; }

 private:
  Task<> fail(FailCall) override { throw std::runtime_error("as asked"); }
  Task<> push(PushCall) override { return {}; }

  Record& record_;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(faults, RawRig)

BOOST_AUTO_TEST_CASE(higher_levels_get_unimplemented) {
  send([](auto message) { message.initProvide().setQuestionId(41); });
  BOOST_TEST(receive().getUnimplemented().getProvide().getQuestionId() == 41U);
  send([](auto message) { message.initAccept().setQuestionId(42); });
  BOOST_TEST(receive().getUnimplemented().getAccept().getQuestionId() == 42U);
  send([](auto message) { message.initJoin().setQuestionId(43); });
  BOOST_TEST(receive().getUnimplemented().getJoin().getQuestionId() == 43U);
  send([](auto message) { message.initDisembargo().getContext().setProvide(44); });
  BOOST_TEST(receive().getUnimplemented().getDisembargo().getContext().getProvide() == 44U);
  send([](auto message) { initCall(message, 45, 0).getSendResultsTo().initThirdParty(); });
  BOOST_TEST(receive().getUnimplemented().getCall().getQuestionId() == 45U);
  send([](auto message) { initCall(message, 45, 0); });
  BOOST_TEST(receive().getReturn().isResults());
}

BOOST_AUTO_TEST_CASE(a_tail_call_keeps_its_results_here) {
  send([](auto message) { initCall(message, 1, 2).getSendResultsTo().setYourself(); });
  BOOST_TEST(receive().getReturn().isResultsSentElsewhere());
  BOOST_TEST(errand.alive == 2);
  send(finish(1));
  until([&] { return errand.alive == 1; });
}

BOOST_AUTO_TEST_CASE(a_breach_of_the_protocol_ends_that_connection_alone) {
  const std::pair<const char*, Fill> breaches[] = {
      {"in use already", bootstrap(0)},
      {"not exported", [](auto message) { initCall(message, 1, 0).initTarget().setImportedCap(9); }},
      {"no open question",
       [](auto message) { initCall(message, 1, 0).initTarget().initPromisedAnswer().setQuestionId(1); }},
      {"no open question", [](auto message) { message.initReturn().setAnswerId(3); }},
      {"released too often", [](auto message) { message.initRelease().setReferenceCount(2); }},
      {"names no embargo",
       [](auto message) { message.initDisembargo().getContext().setReceiverLoopback(1); }},
      {"lead back", [](auto message) { message.initDisembargo().getContext().setSenderLoopback(1); }},
      {"capabilities", [](auto message) { initCall(message, 1, 0).initParams().initCapTable(5000); }},
  };
  for (const auto& [words, breach] : breaches) {
    send(breach);
    expectAbort(words);
  }
  const uint32_t oversized[] = {0, 1 << 20}, outOfBounds[] = {0, 1, 400, 0x10001};
  wait(raw->write(oversized, sizeof oversized));
  expectAbort("maxMessageBytes");
  wait(raw->write(outOfBounds, sizeof outOfBounds));
  expectAbort("malformed");
  wait(raw->write("GET / HTTP/1.1\r\n\r\n", 18));
  expectAbort("not Cap'n Proto RPC");
}

BOOST_AUTO_TEST_CASE(a_peer_that_floods_a_table_loses_its_connection) {
  for (uint32_t id = 1; id <= 128; ++id) send(bootstrap(id));
  expectAbort("unfinished questions");

  for (uint32_t id = 1; id <= 64; ++id) {
    send([=](auto message) { initCall(message, id, 2); });
    if (id == 64) break;
    BOOST_TEST_REQUIRE(receive().isReturn());
    send(finish(id));
  }
  expectAbort("unreleased capabilities");

  send([](auto message) {
    auto table = initCall(message, 1, 5).initParams().initCapTable(65);
    for (uint32_t id = 0; id < table.size(); ++id) table[id].setSenderHosted(id);
  });
  expectAbort("imported capabilities");
}

BOOST_AUTO_TEST_CASE(a_peer_that_never_reads_is_held_back_and_then_dropped) {
  const std::string large(500'000, 'x');
  const auto sendEcho = [&](uint32_t id) {
    send([&](RpcMessage::Builder message) {
      initCall(message, id, 0).initParams().getContent().initAs<Thing::EchoParams>().setText(large.c_str());
    });
  };
  for (uint32_t id = 1; id <= 60; ++id) sendEcho(id);
  BOOST_TEST(echo(bystander) == "hello");
  BOOST_TEST(node.gauges().incomingCalls > 0U);
  for (uint32_t id = 1; id <= 60; ++id) BOOST_TEST_REQUIRE(receive().getReturn().isResults());

  // Echoes of what is not implemented cannot be held back.
  const auto flood = [&] {
    for (int i = 0; i < 200; ++i)
      send(
          [&](RpcMessage::Builder message) { message.initObsoleteSave().setAs<capnp::Text>(large.c_str()); });
  };
  BOOST_CHECK_THROW(flood(), kj::Exception);
  expectOnlyThatConnectionIsLost();
}

BOOST_AUTO_TEST_CASE(a_promise_that_resolves_to_itself_is_broken) {
  send([](RpcMessage::Builder message) { initThing(initCall(message, 1, 4)).setSenderPromise(5); });
  BOOST_TEST_REQUIRE(receive().getReturn().isResults());
  send([](auto message) {
    auto resolve = message.initResolve();
    resolve.setPromiseId(5);
    resolve.initCap().setSenderPromise(5);
  });
  BOOST_TEST(receive().getRelease().getReferenceCount() == 2U);
  BOOST_TEST(failed(wait(startEcho(actor->kept)), ErrorCode::Failed, Delivery::NotDelivered, "to itself"));
}

BOOST_AUTO_TEST_CASE(calls_that_go_back_to_a_peer_that_never_reads_are_held_back) {
  getOwnCapabilityBack();
  const std::string large(500'000, 'x');
  for (uint32_t id = 2; id < 60; ++id) {
    send([&](RpcMessage::Builder message) {
      initCallOn(1, message, id, 0)
          .initParams()
          .getContent()
          .initAs<Thing::EchoParams>()
          .setText(large.c_str());
    });
    until([&] { return node.gauges().incomingCalls == 1; });
    echo(bystander);
    send(finish(id));
    until([&] { return node.gauges().incomingCalls == 0; });
  }
  const Statistics statistics = node.statistics();
  BOOST_TEST(statistics.peers.size() == 2U);
  for (const PeerStatistics& peer : statistics.peers) BOOST_TEST(peer.queuedBytes < 2'000'000U);
}

BOOST_AUTO_TEST_CASE(a_peer_that_never_answers_its_own_calls_loses_its_connection) {
  getOwnCapabilityBack();
  for (uint32_t id = 2; id < 2 + 129; ++id) {
    send([=](auto message) { initCallOn(1, message, id, 1); });
    receive(RpcMessage::CALL);
    send(finish(id));
  }
  expectAbort("cancelled calls unanswered");
}

BOOST_AUTO_TEST_CASE(a_proxy_takes_any_number_of_methods_and_counts_them_as_one) {
  getOwnCapabilityBack();
  for (uint32_t id = 2; id < 300; ++id) {
    send([=](auto message) { initCallOn(1, message, id, 100 * id).setInterfaceId(id); });
    const auto call = receive(RpcMessage::CALL).getCall();
    BOOST_TEST_REQUIRE((call.getInterfaceId() == id && call.getMethodId() == 100 * id));
    send([&](RpcMessage::Builder message) { message.initReturn().setAnswerId(call.getQuestionId()); });
    BOOST_TEST_REQUIRE(receive(RpcMessage::RETURN).getReturn().isResults());
    send(finish(id));
  }
  const auto countsAll = [](const MethodStatistics& method) {
    return method.methodName == "forward" && method.calls == 298;
  };
  BOOST_TEST(std::ranges::count_if(node.statistics().methods, countsAll) == 2);
}

BOOST_AUTO_TEST_CASE(a_promise_that_leads_back_to_the_peer_by_way_of_this_node_is_embargoed) {
  getOwnCapabilityBack();
  send([](auto message) { initThing(initCall(message, 2, 4)).setSenderPromise(5); });
  BOOST_TEST_REQUIRE(receive().getReturn().isResults());
  const auto first = startNote(actor->kept, 1);
  BOOST_TEST_REQUIRE(receive().getCall().getTarget().getImportedCap() == 5U);
  send([](auto message) {
    auto resolve = message.initResolve();
    resolve.setPromiseId(5);
    nameResult(resolve.initCap().initReceiverAnswer(), 1);
  });
  const uint32_t embargo = receive(RpcMessage::DISEMBARGO).getDisembargo().getContext().getSenderLoopback();
  const auto second = startNote(actor->kept, 2);

  send([](RpcMessage::Builder message) {
    initCallOn(1, message, 3, 1).initParams().getContent().initAs<Thing::NoteParams>().setNumber(1);
  });
  send([=](auto message) {
    auto disembargo = message.initDisembargo();
    nameResult(disembargo.initTarget().initPromisedAnswer(), 1);
    disembargo.getContext().setReceiverLoopback(embargo);
  });
  for (const uint32_t number : {1, 2}) {
    const auto call = receive(RpcMessage::CALL).getCall();
    BOOST_TEST(call.getTarget().getImportedCap() == 7U);
    BOOST_TEST(call.getParams().getContent().getAs<Thing::NoteParams>().getNumber() == number);
  }
}

BOOST_FIXTURE_TEST_CASE(capabilities_count_against_the_memory_budget, TightRig) {
  for (const uint32_t id : {1, 2}) {
    send([=](auto message) {
      for (auto descriptor : initCall(message, id, 5).initParams().initCapTable(3000))
        descriptor.initReceiverAnswer();
    });
    until([&] { return errand.hanging == 1; });
  }
  BOOST_TEST(contains(refusalOf(2), "maxMemoryBytes"));
}

BOOST_FIXTURE_TEST_CASE(a_large_call_that_finds_the_budget_full_is_refused_alone, TightRig) {
  const std::string large(1'200'000, 'x');
  for (const uint32_t id : {1, 2}) {
    send([&](RpcMessage::Builder message) {
      initCall(message, id, 5).initParams().getContent().initAs<Thing::EchoParams>().setText(large.c_str());
    });
  }
  BOOST_TEST(contains(refusalOf(2), "maxMemoryBytes"));
  send(finish(1));
  BOOST_TEST(receive().getReturn().isCanceled());
  until([&] { return node.gauges().memoryBytes < 1024; });
}

BOOST_FIXTURE_TEST_CASE(a_pipelined_stream_stops_at_a_call_that_was_refused, TightRig) {
  send([](auto message) { initThing(initCall(message, 1, 3), true).setReceiverHosted(0); });
  send([](auto message) { initCallOn(1, message, 2, 7).initParams().initCapTable(4096); });
  send([](auto message) { initCallOn(1, message, 3, 7); });
  until([&] { return node.gauges().incomingCalls == 3; });
  errand.gateOpen = true;
  BOOST_TEST_REQUIRE(receive().getReturn().isResults());
  BOOST_TEST(contains(refusalOf(2), "maxMemoryBytes"));
  BOOST_TEST(contains(refusalOf(3), "maxMemoryBytes"));
}

BOOST_AUTO_TEST_CASE(a_stream_stops_at_a_call_that_came_during_a_restart) {
  errand.gateOpen = true;
  node.unpublish("thing");
  node.publish("thing", node.supervise<FragileThing>(
                            {.maxRestarts = UINT32_MAX, .backoff = 1ms, .maxBackoff = 1ms}, &errand));
  uint32_t id = 0;
  const auto callWhileDown = [&](uint16_t method) {
    errand.gateOpen = false;
    send([&](auto message) { initCall(message, ++id, 6); });
    refusalOf(id);
    until([&] { return errand.alive == 1; });
    send([&](auto message) { initCall(message, ++id, method); });
    BOOST_TEST(contains(refusalOf(id), "restart"));
    errand.gateOpen = true;
    until([&] { return errand.alive == 2; });
    send([&](auto message) { initCall(message, ++id, 7); });
  };
  callWhileDown(0);
  BOOST_TEST(receive().getReturn().isResults());
  callWhileDown(7);
  BOOST_TEST(contains(refusalOf(id), "restart"));
}

BOOST_AUTO_TEST_CASE(too_many_segments_fail_that_call) {
  capnp::MallocMessageBuilder message(1, capnp::AllocationStrategy::FIXED_SIZE);
  auto params = initCall(message.initRoot<RpcMessage>(), 1, 8).initParams();
  for (auto field : params.getContent().initAs<Thing::JoinParams>().initRest(300)) field.initBytes(8);
  wait(capnp::writeMessage(*raw, message));
  BOOST_TEST(contains(refusalOf(1), "can have 256 segments"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
