// The frames and fixtures of tests in which a node meets a MockPeer.
#pragma once

#include <support/golden.h>

#include "echo.h"
#include "mock_peer.h"

namespace errand::test {

// If one of these must change, the wire format has changed, and peers of the last release will not follow.
// Each starts with the stream's header: the size and the tag.
inline constexpr std::string_view kGoldenGreeting =
    "455252414e440d0a 0200 0200 00000000"  // The magic, and the oldest and newest versions.
    "0100 0800 0000000000000000"           // Features.
    "0200 0800 ................"           // The incarnation.
    "0300 0800 0000000000000000"           // The wanted incarnation.
    "1100 0800 ................"           // Its other connections.
    "0500 0800 0000400000000000"           // creditBytes.
    "0600 0800 0000001000000000"           // maxMessageBytes.
    "0700 0800 0000000004000000"           // maxBulkBytes.
    "0800 0800 0004000000000000"           // windowCalls.
    "0900 0800 0000000100000000"           // windowBytes.
    "0a00 0800 0000010000000000"           // maxActorsPerConnection.
    "0400 0300 746370 00";                 // Transports, and padding.
inline constexpr std::string_view kGoldenSelect = "00000000 07000000";
inline constexpr std::string_view kGoldenBind =
    "1c000000 10000400"
    "1000 0000 00000000"                  // The header's size, credit returned, and messages acked.
    "00000000 00000000 0000000000000000"  // Channel 0, with no actor number or token.
    "6563686f 00000000";                  // "echo".
inline constexpr std::string_view kGoldenCall =
    "30000000 10010100"
    "1800 0000 00000000"
    "1122334455667788 00000001 00000000 40420f00 0000 0000"  // Interface, id, channel, 1 s, method, flags.
    "0000000001000000 2a00000000000000";                     // The parameters: 42.
inline constexpr std::string_view kGoldenReply =
    "20000000 10000200"
    "0800 0a00 02000000"  // It repays and acknowledges the Bind and the Call.
    "00000001 00000000"   // The call's id, and no error.
    "0000000001000000 2a00000000000000";
inline constexpr std::string_view kCallHeader = "1122334455667788 00000001 00000000 00000000 0000 0000";
inline constexpr std::string_view kParams = "0000000001000000 2a00000000000000";

/// A server with one good client, whose connection nothing that a mock does may disturb.
struct Served {
  explicit Served(const Options& options = pinnedOptions()) : server(simulation, options) {
    sendEcho(ref, 1).wait().value();
    standing = ref.waitRequest().timeout(kForever).send();
  }

  /// A mock that has been welcomed, at stage 1, and has also bound channel 0, at stage 2.
  std::unique_ptr<MockPeer> mockAt(int stage) {
    auto mock = std::make_unique<MockPeer>(simulation);
    mock->dial();
    if (stage > 0) mock->send(frame(kHello, greeting()));
    if (stage > 0) BOOST_TEST_REQUIRE(kindOf(mock->receive()) == kWelcome);
    if (stage > 1) mock->send(hex(kGoldenSelect) + hex(kGoldenBind));
    return mock;
  }

  void checkOnlyTheGoodClientIsLeft() {
    simulation.runFor(1ms);
    BOOST_TEST(sendEcho(ref, 7).wait()->getValue() == 7U);
    BOOST_TEST(!standing.ready());
    const Gauges gauges = server.node.gauges();
    BOOST_TEST(gauges.connections == 1U);
    BOOST_TEST(gauges.incomingCalls == 1U);
    BOOST_TEST(gauges.openTransfers == 0U);
  }

  Simulation simulation;
  EchoServer server;
  Node client{pinnedOptions(), simulation.environment("client")};
  Ref<Echo> ref = client.connect<Echo>("server:7000/echo");
  PendingCall<Echo::WaitResults> standing;
};

/// A client whose server is a mock.
struct Mocked {
  Mocked() { mock.listen(); }
  Simulation simulation;
  MockPeer mock{simulation};
  Node client{pinnedOptions(), simulation.environment("client")};
  Ref<Echo> ref = client.connect<Echo>("mock:7000/echo");
};

}  // namespace errand::test
