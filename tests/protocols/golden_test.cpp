// The bytes of frames, as docs/wire-format.md gives them. Only the texts of errors may change.
#include <errand/protocols/messaging.h>
#include <errand/transport/base/text.h>

#include "wire_rig.h"

namespace errand::test {
namespace {

constexpr std::string_view kGoldenLargeCall =
    "40000000 10030100"
    "1800 0000 00000000"
    "1122334455667788 00000001 00000000 00000000 0000 0000"
    "1000000000000000 00000000 01000000"   // The payload's size, no attachments, and a ticket for it.
    "1000000000000000 00000000 00000000";  // The ticket: no regions, and not inline.
constexpr std::string_view kGoldenPull =
    "20000000 17000000"
    "0200000000000000 0000000000000000"   // Message 2, and its payload.
    "0000000000000000 1000000000000000";  // From 0 up to 16.
constexpr std::string_view kGoldenChunk =
    "20000000 80000000"
    "0200000000000000 0000000000000000"
    "0000000001000000 2a00000000000000";
constexpr std::string_view kGoldenSyncTag =
    "18000000 10012000"
    "0800 0000 00000000"
    "0700000000000000 2a00000000000000";  // The tag, and the payload.

/// A worker that has been welcomed by a mock.
struct MockedWorker {
  MockedWorker() {
    mock.listen();
    endpoint = worker.connect("mock:7000");
    mock.receive();
    mock.send(frame(kWelcome, greeting()));
    mock.receive();
  }
  Simulation simulation;
  MockPeer mock{simulation};
  Worker worker{pinnedOptions(), simulation.environment("client")};
  Endpoint endpoint;
  uint64_t value = 42;
  const MutableBytes payload = std::as_writable_bytes(std::span(&value, 1));
};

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
  mock.send(kGoldenPull);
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
  BOOST_TEST(matches(mock->receive(), kGoldenPull));
  BOOST_TEST(matches(mock->receive(), "08000000 12000000 02000000 0e000000"));  // Ack: 2 decided, 14 units.
  mock->send(kGoldenChunk);
  BOOST_TEST(matches(mock->receive(), "10000000 18000000 0200000000000000 00000000 00000000"));  // Done.
  BOOST_TEST(matches(mock->receive(), "20000000 10000200 0800 0000 02000000 00000001 00000000 *"));
}

BOOST_FIXTURE_TEST_CASE(a_server_takes_the_fragments_of_the_part_that_they_name, Served) {
  const auto mock = mockAt(2);
  mock->send(
      "50000000 10030100 1800 0000 00000000"
      "1122334455667788 00000001 00000000 00000000 0100 0000"  // A call of `wait`.
      "1000000000000000 01000000 00000000"                     // 16 bytes of payload, and one attachment,
      "1000000000000000 00000000 02000000"                     // whose 16 bytes trail.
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
  mock.send(frame(kWelcome, greeting(1, 1, "verbs,tcp")));
  BOOST_TEST(matches(mock.receive(), "........ 04000000 0b00 0500 7665726273 0c00 *"));
  mock.send(frame(kAnswer, field(13, "01") + field(14, hexOfText("no"))));
  BOOST_TEST(matches(mock.receive(), "0d000000 07000000 0e00 0900" + hexOfText("verbs: no") + "000000"));
}

BOOST_FIXTURE_TEST_CASE(a_worker_writes_each_kind_of_message, MockedWorker) {
  const Future<> tagged = endpoint.sendTag(7, Bytes(payload), {.sync = true});
  BOOST_TEST(matches(mock.receive(), kGoldenSyncTag));
  const Bytes header = Bytes(payload).first(1);
  BOOST_TEST(succeeded(endpoint.send(3, header, Bytes(payload)).wait()));
  BOOST_TEST(
      matches(mock.receive(), "18000000 10000301 0100 0000 00000000 2a00000000000000 2a00000000000000"));
  BOOST_TEST(succeeded(endpoint.push(header, {}).wait()));
  BOOST_TEST(matches(mock.receive(), "10000000 10002100 0100 0000 00000000 2a00000000000000"));
  BOOST_TEST(succeeded(endpoint.send({"me", 5}, header, {}).wait()));
  BOOST_TEST(matches(mock.receive(),
                     "28000000 10002200 1900 0000 00000000"
                     "0500000000000000 0200000000000000 6d65000000000000 2a00000000000000"));

  const std::vector<std::byte> large(70'000, std::byte{0xab});
  const Future<> fragmented = endpoint.send(3, {}, large, {.protocol = Protocol::Eager});
  BOOST_TEST(matches(mock.receive(),
                     "........ 10020301 0000 0000 00000000 7011010000000000 00000000 00000000 abab *"));
  BOOST_TEST(matches(mock.receive(), "........ 11000000 abab *"));
}

BOOST_FIXTURE_TEST_CASE(a_worker_holds_a_message_and_admits_it_later, MockedWorker) {
  mock.send(kGoldenSyncTag);
  BOOST_TEST(matches(mock.receive(), "10000000 13000000 0100000000000000 00000000 00000000"));
  BOOST_TEST(kindOf(mock.receive()) == kAck);
  value = 0;
  BOOST_TEST(succeeded(worker.receiveTag({.tag = 7}, payload).wait()));
  BOOST_TEST(value == 42U);
  BOOST_TEST(matches(mock.receive(), "10000000 14000000 0100000000000000 00000000 00000000"));
}

BOOST_FIXTURE_TEST_CASE(a_withdrawn_message_whose_sender_awaits_no_verdict_gets_none, MockedWorker) {
  mock.send(message(32, kExtended, word(7), extent(16, 0, 0) + word(1)) + frame(kWithdraw, notice(1)));
  mock.send(frame(kAck | 0x100, word(0)));
  BOOST_TEST(kindOf(mock.receive()) == kAck);
}

BOOST_FIXTURE_TEST_CASE(a_worker_asks_for_a_put_and_a_get, MockedWorker) {
  const ExposedMemory region = worker.expose(payload, {.read = true, .write = true}).value();
  const std::string name = hexOfText(detail::asText(region.key().pack())).substr(16, 48);
  const std::string request = std::string(16, '.') + name + word(0) + word(8) + word(0) + word(0) + word(0);
  const Future<> put = endpoint.put(region.key(), 0, Bytes(payload));
  BOOST_TEST(matches(mock.receive(), "58000000 10014000 4800 0000 00000000" + request + word(42)));
  const Future<> get = endpoint.get(region.key(), 0, payload);
  BOOST_TEST(matches(mock.receive(), "50000000 10014100 4800 0000 00000000" + request));
}

BOOST_FIXTURE_TEST_CASE(a_worker_asks_for_an_atomic_and_takes_the_reply, MockedWorker) {
  const ExposedMemory region = worker.expose(payload, {.atomics = true}).value();
  const std::vector<std::byte> key = region.key().pack();
  const std::string packed = hexOfText({reinterpret_cast<const char*>(key.data()), key.size()});
  BOOST_TEST(matches(packed, "45524d4b 01000000" + std::string(48, '.') + word(8) + std::string(16, '.')));

  Future<uint64_t> old = endpoint.fetchAtomic(region.key(), 0, {Atomic::CompareSwap, 2, 3});
  const std::string request = mock.receive();
  const std::string id = request.substr(32, 16);
  BOOST_TEST(matches(request, "50000000 10014200 4800 0000 00000000" + id + packed.substr(16, 48) + word(0) +
                                  word(8) + word(5) + word(2) + word(3)));
  mock.send("20000000 10004400 1800 0000 01000000" + id + word(0) + word(9));
  BOOST_TEST(old.wait().value() == 9U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
