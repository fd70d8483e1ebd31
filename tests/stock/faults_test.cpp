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
  RawRig() : Rig(lowLimits()) { redial(); }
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
  void expectAbort(std::string_view words) {
    RpcMessage::Reader message = receive();
    while (!message.isAbort()) message = receive();
    BOOST_TEST(contains(message.getAbort().getReason().cStr(), words));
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
  send([](RpcMessage::Builder message) {
    auto params = initCall(message, 1, 4).initParams();
    capnp::BuilderCapabilityTable table;
    table.imbue(params.getContent()).initAs<Thing::KeepParams>().setThing(KJ_EXCEPTION(FAILED, "a stand-in"));
    params.initCapTable(1)[0].setSenderPromise(5);
  });
  BOOST_TEST_REQUIRE(receive().getReturn().isResults());
  send([](auto message) {
    auto resolve = message.initResolve();
    resolve.setPromiseId(5);
    resolve.initCap().setSenderPromise(5);
  });
  BOOST_TEST(receive().getRelease().getReferenceCount() == 2U);
  BOOST_TEST(failed(wait(startEcho(actor->kept)), ErrorCode::Failed, Delivery::NotDelivered, "to itself"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
