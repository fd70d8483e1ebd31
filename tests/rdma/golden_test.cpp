// The packets of a link on reliable-connected queue pairs.
#include <errand/transport/base/text.h>

#include "foreign_rdma.h"

namespace errand::test {
namespace {

struct ForeignRc : ForeignRdma {
  /// Grants just enough for the Probe and the Select.
  void setup() {
    const std::string offer = awaitOffer();
    BOOST_TEST(offer.size() == 80U);
    listener.answer(termsWith(2) + pairWith(offer, 8));
    probe();
    BOOST_TEST(matches(receive(), "00 .. 0020 07000000"));  // Select, and Starved.
  }
};

BOOST_AUTO_TEST_SUITE(only_rc)
BOOST_FIXTURE_TEST_SUITE(golden, ForeignRc)

BOOST_AUTO_TEST_CASE(frames_share_a_packet_once_credit_is_granted) {
  const Future<> first = endpoint.push({}, payload.first(1));
  const Future<> second = endpoint.push({}, payload);
  send("00 04 0040 00000000");
  BOOST_TEST(matches(receive(),
                     "00 .. 0900 10002100 0000 0000 00000000 2a00000000000000"
                     "00 00 1000 10002100 0000 0000 00000000 2a00000000000000"));
}

BOOST_AUTO_TEST_CASE(half_a_window_of_packets_earns_a_grant) {
  for (int i = 0; i < 4; ++i) send("00 00 0800 12000000 00000000 00000000");  // An Ack.
  BOOST_TEST(matches(receive(), "00 0. 0040 00000000"));
}

BOOST_AUTO_TEST_CASE(a_region_is_offered_by_a_key_that_the_device_honours) {
  send("00 04 0040 00000000");
  Future<> sent = endpoint.push({}, source);
  const std::string packet = receive();
  BOOST_TEST_REQUIRE(matches(packet,
                             "00 .. 4800 10032100 0000 0000 00000000"
                             "0000040000000000 00000000 01000000"  // The payload has an RTS,
                             "0000040000000000 01000000 03000000"  // with one region.
                             "0000040000000000" +
                                 sourceAddress + "........ 01000000 0000040000000000"));
  BOOST_TEST(findsSource(numberAt(packet, 56, 8), numberAt(packet, 64, 4)));
  send(
      "00 00 0800 12000000 01000000 00000000"                    // Ack,
      "00 00 1000 18000000 0100000000000000 0000000000000000");  // and FIN.
  listener.until([&] { return sent.ready(); });
  BOOST_TEST(succeeded(sent.wait()));
}

BOOST_AUTO_TEST_CASE(a_grant_gives_the_terms_of_a_region_and_lasts_until_its_release) {
  ExposedMemory exposed = worker.expose(source, {.read = true}).value();
  const std::string name = hexOfText(detail::asText(exposed.key().pack())).substr(16, 48);
  send("00 04 5000 10014300 4800 0000 00000000" + word(9) + name + std::string(80, '0'));
  const std::string reply = receive();
  BOOST_TEST_REQUIRE(matches(reply, "00 .. 4800 10004400 4000 .... 0.000000" + word(9) + word(0) + word(0) +
                                        sourceAddress +
                                        "........ 01000000 0000040000000000"  // The key.
                                        "0000040000000000 0100 0000 00000000 *"));
  BOOST_TEST(findsSource(numberAt(reply, 40, 8), numberAt(reply, 48, 4)));

  // The Ack shares the packet if that had to wait for the key to be bound.
  BOOST_TEST(matches(reply.size() > 160 ? reply.substr(160) : receive(), "00 .. 0800 12000000 01000000 *"));

  Future<> revoked = exposed.revoke();
  BOOST_TEST(matches(receive(), "00 .. 2000 10..4500 1800 .... 01000000" + name));  // Recall.
  BOOST_TEST(!revoked.ready());
  send("00 00 2000 10004600 1800 0000 02000000" + name);  // Release.
  listener.until([&] { return revoked.ready(); });
  BOOST_TEST(succeeded(revoked.wait()));
}

BOOST_AUTO_TEST_CASE(the_last_packet_needs_no_credit) {
  send("00 00 0000 7f000000");  // A frame of no known kind, which earns a Goodbye.
  BOOST_TEST(matches(receive(), "00 .. ..80 19000000 0000000000000000 00000000 0c000000 *"));
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
