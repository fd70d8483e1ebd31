// A dialler that sends the frames of a renewal by hand, as docs/wire-format.md describes them.
#include <errand/protocols/connection/handshake.h>

#include "tls_rig.h"

namespace errand::test {
namespace {

using namespace detail;

struct HandStream final : LinkSink {
  void onFrame(FrameTag tag, Bytes frame) override {
    frames.emplace_back(wire::kindOf(tag), ByteVector(frame.begin(), frame.end()));
  }
  void onRoom() override {}
  void onLinkFailed(const Error&) override { link->close(); }
  void send(wire::Kind kind, Bytes frame = {}) const { BOOST_REQUIRE(link->send(wire::tagOf(kind), frame)); }
  ByteVector secret(std::string_view purpose) const { return *secure->deriveSecret(purpose); }

  std::unique_ptr<Link> link;
  SecureStream* secure = nullptr;
  std::deque<std::pair<wire::Kind, ByteVector>> frames;
};

struct HandDialler : TlsRig {
  void setup() {
    startApart();
    hello(old, "old", {});
    expect(old, wire::Kind::Welcome);
    old.send(wire::Kind::Select);
    spinUntil([&] { return server->connections().size() == 1; });
  }

  void spinUntil(const std::function<bool()>& condition, Where where = {}) {
    until([&] { return loop.pollDescriptorsSoon(), loop.progress(), condition(); }, where);
  }
  void hello(HandStream& stream, const std::string& commonName, const ByteVector& continues) {
    const std::shared_ptr<Tls> tls = *Tls::load(authority.issue({.commonName = commonName}));
    const Address at = *Address::parse(address);
    const auto dial = loop.environment().dial(at, [&](auto plain) {
      std::unique_ptr<SecureStream> secure = *tls->dial(loop, *std::move(plain), at);
      stream.secure = secure.get();
      stream.link = *transports.linkOver(std::move(secure));
      stream.link->setSink(stream);
    });
    spinUntil([&] { return stream.link != nullptr; });
    ByteVector frame;
    append(frame, bytesOf(wire::Greeting{wire::kMagic, wire::kNewestVersion, wire::kNewestVersion, 0}));
    PeerFacts facts = PeerFacts::of(clientOptions, 1, {"tcp"});
    facts.continues = continues;
    facts.encode(frame);
    stream.send(wire::Kind::Hello, frame);
  }
  ByteVector expect(HandStream& stream, wire::Kind kind, Where where = {}) {
    spinUntil([&] { return !stream.frames.empty(); }, where);
    const auto frame = std::move(stream.frames.front());
    stream.frames.pop_front();
    BOOST_REQUIRE(frame.first == kind);
    return frame.second;
  }
  std::string nameAtServer() const { return server->connections().at(0).identity.commonName; }

  Loop loop{testOptions(), makeSystemEnvironment()};
  Transports transports{loop};
  HandStream old, next;
};

}  // namespace

BOOST_AUTO_TEST_SUITE(only_tls)
BOOST_FIXTURE_TEST_SUITE(switch_frames, HandDialler)

BOOST_AUTO_TEST_CASE(the_old_stream_vouches_for_the_new) {
  hello(next, "new", old.secret("name"));
  expect(next, wire::Kind::Welcome);
  BOOST_TEST(nameAtServer() == "old");
  old.send(wire::Kind::Switch, next.secret("dialler switch"));
  BOOST_TEST((expect(old, wire::Kind::Switch) == next.secret("listener switch")));
  BOOST_TEST(nameAtServer() == "new");
  next.send(wire::Kind::Resume);
  BOOST_REQUIRE(next.link->send(wire::tagOf(wire::Kind::Ack) | wire::kPing, bytesOf(wire::Ack{})));
  expect(next, wire::Kind::Ack);
}

BOOST_AUTO_TEST_CASE(knowing_the_name_of_a_stream_is_not_enough) {
  hello(next, "new", old.secret("name"));
  expect(next, wire::Kind::Welcome);
  old.send(wire::Kind::Switch, old.secret("dialler switch"));
  BOOST_TEST(expect(old, wire::Kind::Switch).empty());
  BOOST_TEST(nameAtServer() == "old");
  // That was the one answer that the handshake had earned.
  old.send(wire::Kind::Switch);
  expect(old, wire::Kind::Goodbye);
}

BOOST_AUTO_TEST_CASE(a_stream_that_continues_nothing_is_rejected) {
  hello(next, "new", ByteVector(32));
  BOOST_TEST(failed(Status(Handshake::rejection(expect(next, wire::Kind::Reject))), ErrorCode::NotFound));
  BOOST_TEST(nameAtServer() == "old");
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
