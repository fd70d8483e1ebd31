// The bytes of the handshake and of calls, as docs/wire-format.md gives them. Only the texts of errors may
// change.
#include <errand/protocols/messaging.h>

#include "wire_rig.h"

namespace errand::test {
namespace {

constexpr std::string_view kGoldenLargeCall =
    "40000000 10030100"
    "1800 0000 00000000"
    "1122334455667788 00000001 00000000 00000000 0000 0000"
    "1000000000000000 00000000 01000000"   // The payload's size, no attachments, and an RTS for it.
    "1000000000000000 00000000 00000000";  // The RTS: no regions, and not inline.
constexpr std::string_view kGoldenCts =
    "28000000 17000000"
    "0200000000000000 00000000 0000 0000"  // Message 2, its payload, round 0, and no keys.
    "0000000000000000 1000000000000000"    // From 0 up to 16,
    "0000000000000000";                    // with nothing done.
constexpr std::string_view kGoldenWindow = "08000000 1e000000 0000080000000000";
constexpr std::string_view kGoldenChunk =
    "20000000 80000000"
    "0200000000000000 0000000000000000"
    "0000000001000000 2a00000000000000";

BOOST_AUTO_TEST_SUITE(golden)

BOOST_FIXTURE_TEST_CASE(a_caller_writes_the_golden_frames, Mocked) {
  BOOST_TEST(matches(mock.receive(), "8f000000 01000000" + std::string(kGoldenGreeting)));
  mock.send(frame(kWelcome, greeting()));
  BOOST_TEST(matches(mock.receive(), kGoldenSelect));
  auto call = sendEcho(ref, 42, 1s);
  BOOST_TEST(matches(mock.receive(), kGoldenBind));
  BOOST_TEST(matches(mock.receive(), kGoldenCall));
  mock.send(kGoldenReply);
  BOOST_TEST(call.wait()->getValue() == 42U);
}

BOOST_FIXTURE_TEST_CASE(a_server_writes_the_golden_frames, Served) {
  const auto mock = mockAt(0);
  mock->send(frame(kHello, greeting()));
  BOOST_TEST(matches(mock->receive(), "8f000000 02000000" + std::string(kGoldenGreeting)));
  mock->send(hex(kGoldenSelect) + hex(kGoldenBind) + hex(kGoldenCall));
  BOOST_TEST(matches(mock->receive(), kGoldenReply));
}

BOOST_FIXTURE_TEST_CASE(a_caller_writes_and_reads_the_fields_of_a_header, Mocked) {
  auto call = ref.echoRequest().metadata("k", "vv").timeout(1s).send();
  mock.send(frame(kWelcome, greeting()));
  for (const uint32_t kind : {kHello, kSelect, kMessage}) BOOST_TEST(kindOf(mock.receive()) == kind);
  BOOST_TEST(contains(mock.receive(), hex("0600 0700 0100 0300 6b7676")));
  mock.send(message(
      kReply, 0,
      "00000001 0100 0000" + field(3, hexOfText("no")) + field(7, "09000000") + field(8, hexOfText("why")),
      ""));
  const Error error = call.wait().error();
  BOOST_TEST((error.message().ends_with(": no") && error.applicationCode() == 9 && error.details() == "why"));
}

BOOST_FIXTURE_TEST_CASE(a_caller_flags_each_kind_of_call_and_numbers_a_stream, Mocked) {
  mock.send(frame(kWelcome, greeting()));
  const DeliveryEvent told = ref.waitRequest().sendOneWay();
  for (const uint32_t kind : {kHello, kSelect, kMessage}) BOOST_TEST(kindOf(mock.receive()) == kind);
  std::vector<std::string> ids;
  // Gives what follows the timeout.
  const auto next = [&] {
    const std::string call = mock.receive();
    BOOST_TEST_REQUIRE(matches(call, "........ 10010100 *"));
    ids.push_back(call.substr(2 * 24, 8));
    return call.substr(2 * 36);
  };
  BOOST_TEST(matches(next(), "0100 0100 *"));
  const Pending<void> first = ref.pourRequest().send();
  const Pending<void> second = ref.pourRequest().send();
  const std::string start = next();
  BOOST_TEST(matches(start, "0200 0200 0500 1000 ................ 0000000000000000 *"));
  const std::string stream = start.substr(16, 16);
  BOOST_TEST(matches(next(), "0200 0200 0500 1000" + stream + "0100000000000000 *"));
  Pending<ActorEnd> end = ref.monitor();
  BOOST_TEST(matches(next(), "0000 0400 *"));

  // The Bind is the first message.
  const auto answer = [&](size_t call, const char* errorCode) {
    mock.send(frame(kMessage | kReply << 16,
                    "0800 0000" + hexOfNumber(call + 2, 4) + ids[call] + errorCode + "0000"));
  };
  for (const size_t call : {0, 1, 2}) answer(call, "0000");
  answer(3, "0d00");
  BOOST_TEST(succeeded(end.wait()));
  const Pending<void> third = ref.pourRequest().send();
  BOOST_TEST(matches(next(), "0200 0a00 0500 1000" + stream + "0200000000000000 *"));  // Caught up.
  answer(4, "0000");
  ref = {};
  simulation.runFor(1ms);
  const std::string said = hexOfText(mock.unreadText());
  BOOST_TEST(said.substr(said.find(hex("10000000 10000a00 0800")) + 32, 16) == stream);  // EndStream.
}

BOOST_FIXTURE_TEST_CASE(a_server_reads_parameters_in_two_segments, Served) {
  const auto mock = mockAt(2);
  mock->send(message(kCall, kSync, hex(kCallHeader) + field(1, "01000000 02000000"),
                     "0200000001000000" + hex(kParams)));  // A far pointer to the second.
  BOOST_TEST(mock->receive().ends_with(hex(kParams)));
}

BOOST_AUTO_TEST_CASE(a_serial_handler_adds_a_token_to_the_chain_that_it_was_given) {
  struct Forwarder final : EchoActor {
    explicit Forwarder(Ref<Echo> to) : next(std::move(to)) {}
    Task<> echo(EchoCall) override { (void)co_await sendEcho(next, 1); }
    Ref<Echo> next;
  };
  Simulation simulation;
  MockPeer mock(simulation), caller(simulation);
  mock.listen();
  Node server(pinnedOptions(), simulation.environment("server"));
  server.publish("echo", server.spawn<Forwarder>(server.connect<Echo>("mock:7000/echo")));
  server.listen("*:7000");
  mock.send(frame(kWelcome, greeting()));
  caller.dial();
  caller.send(frame(kHello, greeting()) + hex(kGoldenSelect) + hex(kGoldenBind) +
              message(kCall, kSync, hex(kCallHeader) + field(2, word(77)), kParams));
  simulation.runFor(1ms);
  const std::string said = hexOfText(mock.unreadText());
  BOOST_TEST(contains(said, hex("0000 0000 0200 1000") + word(77)));
}

BOOST_AUTO_TEST_CASE(a_dialler_that_is_given_a_route_starts_again_with_it) {
  Simulation simulation;
  MockPeer mock(simulation);
  mock.listen();
  Node client(pinnedOptions(), simulation.environment("client"));
  const auto call = sendEcho(client.connect<Echo>("mock:7000/echo"), 1);
  mock.receive();
  mock.send(frame(kReject, field(13, "0d") + field(16, word(3))));
  simulation.runFor(10ms);
  BOOST_TEST(matches(hexOfText(mock.unreadText()), hexOfText("ERRANDTO") + word(3) + "........ 01000000 *"));
}

BOOST_AUTO_TEST_CASE(a_caller_pipelines_on_a_reference_holds_it_and_lets_it_go) {
  Simulation simulation;
  MockPeer mock(simulation);
  mock.listen();
  Node client(pinnedOptions(), simulation.environment("client"));
  const Ref<Chain> first = client.connect<Chain>("mock:7000/chain");
  auto call = first.nextRequest().send();
  Ref<Chain> promised = call.pipeline().getChain();
  auto next = promised.nextRequest().send();
  mock.send(frame(kWelcome, greeting() + field(2, word(5))));
  simulation.runFor(1ms);
  // BindPromise: channel 1 is pointer field 0 of the call on channel 0.
  BOOST_TEST(contains(hexOfText(mock.unreadText()),
                      hex("10000600 0c00 0000 00000000 01000000 00000000 00000001 00000000 0000")));

  const std::string table =
      field(2, hexOfText("errand:v1:id:0000000000000005.7.0000000000000009@")) + "000000";
  mock.send(message(kReply, 0, "00000001 00000000" + field(4, "38000000"),
                    "0000000000000100 0300000000000000" + table));
  BOOST_TEST(succeeded(call.wait()));
  next = {};
  promised = {};
  mock.send(message(kReply, 0, "01000001 00000000", "") + frame(kAck, word(4)));
  simulation.runFor(1ms);
  const std::string said = hexOfText(mock.unreadText());
  const std::string actor = hex("00000000 07000000 0900000000000000");
  const auto after = [&](std::string_view tag) { return said.substr(said.find(hex(tag)) + 32, 32); };
  BOOST_TEST(after("18000000 10000800") == actor);                               // Retain.
  BOOST_TEST(after("10000000 10000700").starts_with(hex("00000000 00000001")));  // Finish.
  BOOST_TEST(after("18000000 10000900") == actor);                               // Release.
}

BOOST_AUTO_TEST_CASE(a_caller_offers_a_large_call_and_cancels_it) {
  Simulation simulation;
  MockPeer mock(simulation);
  mock.listen();
  Options options = pinnedOptions();
  options.rendezvousBytes = 16;
  Node client(options, simulation.environment("client"));
  const Ref<Echo> other = client.connect<Echo>("mock:7000/other");
  Ref<Echo> ref = client.connect<Echo>("mock:7000/echo");
  auto call = sendEcho(ref, 42, kForever);
  mock.send(frame(kWelcome, greeting()));
  for (const uint32_t kind : {kHello, kSelect, kMessage}) BOOST_TEST(kindOf(mock.receive()) == kind);
  BOOST_TEST(matches(mock.receive(), kGoldenLargeCall));
  mock.send(hex(kGoldenWindow) + hex(kGoldenCts));
  BOOST_TEST(matches(mock.receive(), kGoldenChunk));

  call = {};
  BOOST_TEST(matches(mock.receive(), "10000000 16000000 0200000000000000 00000000 00000000"));    // Withdraw.
  BOOST_TEST(matches(mock.receive(), "10000000 10000300 0800 0000 00000000 00000000 00000001"));  // Cancel.
  mock.send(frame(kRefuse, notice(2, 2)));
  simulation.runFor(1ms);
  ref = {};
  BOOST_TEST(matches(mock.receive(), "10000000 10000500 0800 0000 00000000 00000000 00000000"));  // Unbind.
}

BOOST_FIXTURE_TEST_CASE(a_server_pulls_a_large_call, Served) {
  const auto mock = mockAt(1);
  mock->send(hex(kGoldenSelect) + hex(kGoldenBind) + hex(kGoldenLargeCall));
  BOOST_TEST(matches(mock->receive(), kGoldenWindow));
  BOOST_TEST(matches(mock->receive(), kGoldenCts));
  BOOST_TEST(matches(mock->receive(), "08000000 12000000 02000000 0e000000"));  // Ack: 2 acked, 14 units.
  mock->send(kGoldenChunk);
  BOOST_TEST(matches(mock->receive(), "10000000 18000000 0200000000000000 00000000 00000000"));  // FIN.
  BOOST_TEST(matches(mock->receive(), "20000000 10000200 0800 0000 02000000 00000001 00000000 *"));
}

BOOST_FIXTURE_TEST_CASE(a_server_takes_the_parts_that_come_before_their_message, Served) {
  const auto mock = mockAt(2);
  std::string offered;
  for (int i = 0; i < 128; ++i) offered += word(8) + word(0);
  const std::string twoMore = "18000000 1c000000 0000000000000000 0800000000000000 0800000000000000";
  // The first announcement was for a message that never came.
  mock->send(twoMore + twoMore + "10000000 1c000000 0200000000000000 0800000000000000");
  mock->send(message(kCall, kSync | kExtended, "1122334455667788 00000001 00000000 00000000 0100 0000",
                     extent(16, 131, 0) + offered + hex("0000000001000000 0000000000000000")));
  BOOST_TEST(kindOf(mock->receive()) == kAck);
  BOOST_TEST(server.node.gauges().openTransfers == 131U);
}

BOOST_FIXTURE_TEST_CASE(a_server_takes_the_fragments_of_the_part_that_they_name, Served) {
  const auto mock = mockAt(2);
  mock->send(
      "50000000 10030100 1800 0000 00000000"
      "1122334455667788 00000001 00000000 00000000 0100 0000"  // A call of `wait`.
      "1000000000000000 01000000 00000000"                     // 16 bytes of payload, and one attachment,
      "1000000000000000 00000000 02000000"                     // whose 16 bytes follow.
      "0000000001000000 0000000000000000"
      "08000000 11000100 0102030405060708");  // A fragment of part 1.
  BOOST_TEST(kindOf(mock->receive()) == kAck);
  BOOST_TEST(server.node.gauges().openTransfers == 1U);
  mock->send("10000000 11000100 0102030405060708 0102030405060708");  // More than it lacks.
  BOOST_TEST(mock->awaitClose());
}

BOOST_FIXTURE_TEST_CASE(a_server_answers_a_ping_refuses_and_says_goodbye, Served) {
  const auto mock = mockAt(1);
  mock->send(hex(kGoldenSelect) + "08000000 12010000 00000000 00000000");
  BOOST_TEST(matches(mock->receive(), "08000000 12000000 00000000 00000000"));
  mock->send(message(0xabc, kSync, "", ""));
  BOOST_TEST(matches(mock->receive(), "........ 15000000 0100000000000000 00000000 07000000 *"));
  BOOST_TEST(kindOf(mock->receive()) == kAck);
  const Pending<void> drained = server.node.drain(1ms);
  BOOST_TEST(matches(mock->receive(), "........ 19000000 0100000000000000 00000000 04000000 *"));
}

BOOST_FIXTURE_TEST_CASE(a_listener_turns_down_an_offer_and_rejects_a_dialler, Served) {
  const auto mock = mockAt(1);
  mock->send(frame(kOffer, field(11, hexOfText("pigeon"))));
  const std::string answer = mock->receive();
  BOOST_TEST(matches(answer, "........ 05000000 0e00 *"));
  BOOST_TEST(contains(answer, hex("0d00 0100 07")));
  mock->send(frame(kProbe));
  const std::string reject = mock->receive();
  BOOST_TEST(matches(reject, "........ 03000000 0e00 *"));
  BOOST_TEST(contains(reject, hex("0d00 0100 0c")));
}

BOOST_AUTO_TEST_CASE(a_dialler_offers_a_better_transport_and_says_why_it_settles_for_the_stream) {
  Simulation simulation({.rdma = true});
  MockPeer mock(simulation);
  mock.listen();
  Options options = pinnedOptions();
  options.transports = "verbs,tcp";
  Worker worker(options, simulation.environment("client"));
  const Endpoint endpoint = worker.connect("mock:7000");
  mock.receive();
  mock.send(frame(kWelcome, greeting(2, 2, "verbs,tcp")));
  BOOST_TEST(matches(mock.receive(), "........ 04000000 0b00 0500 7665726273 0c00 *"));
  mock.send(frame(kAnswer, field(13, "01") + field(14, hexOfText("no"))));
  BOOST_TEST(matches(mock.receive(), "0d000000 07000000 0e00 0900" + hexOfText("verbs: no") + "000000"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
