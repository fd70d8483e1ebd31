// The bytes of messaging and remote memory, as docs/wire-format.md gives them.
#include <errand/protocols/messaging.h>
#include <errand/transport/base/text.h>

#include "wire_rig.h"

namespace errand::test {
namespace {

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

BOOST_FIXTURE_TEST_CASE(an_owner_refuses_an_unknown_atomic_and_answers_a_known_one, MockedWorker) {
  const ExposedMemory region = worker.expose(payload, {.atomics = true}).value();
  const std::string name = hexOfText(detail::asText(region.key().pack())).substr(16, 48);
  const auto ask = [&](uint64_t operation) {
    mock.send(
        message(66, kSync, word(9) + name + word(0) + word(8) + word(operation) + word(1) + word(0), ""));
  };
  ask(6);
  BOOST_TEST(matches(mock.receive(), "........ 15000000 0100000000000000 00000000 07000000 *"));
  BOOST_TEST(kindOf(mock.receive()) == kAck);
  ask(0);
  BOOST_TEST(matches(mock.receive(), "20000000 10004400 1800 .... 0.000000" + word(9) + word(0) + word(42)));
  BOOST_TEST(value == 43U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
