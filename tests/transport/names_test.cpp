// Dialling by name. Only "localhost" is used, which the hosts file answers, so no query leaves the machine.
#include <errand/transport/environment.h>
#include <errand/transport/loop.h>
#include <errand/transport/transport.h>

#include <support/checks.h>

namespace errand::detail {
namespace {

using namespace test;
using Dialled = Result<std::unique_ptr<ByteStream>>;

struct Sockets {
  Sockets() {
    transports = loop.environment().start(loop);
    acceptor = *loop.environment().listen(*Address::parse("127.0.0.1:0"), [this](Dialled) { ++accepted; });
    port = acceptor->address().port;
  }

  Dialled dial(const std::string& host) {
    std::optional<Dialled> outcome;
    const auto dialling =
        loop.environment().dial(*Address::parsePeer(host + ":" + std::to_string(port)),
                                [&](Dialled stream) { outcome.emplace(std::move(stream)); });
    BOOST_TEST(!outcome.has_value(), "the answer must come from the loop");
    loop.runUntil([&] { return outcome.has_value(); });
    return *std::move(outcome);
  }

  Loop loop{Options(), makeSystemEnvironment()};
  std::vector<std::unique_ptr<Transport>> transports;
  std::unique_ptr<Acceptor> acceptor;
  uint16_t port;
  int accepted = 0;
};

BOOST_FIXTURE_TEST_SUITE(names, Sockets, *boost::unit_test::timeout(60))

BOOST_AUTO_TEST_CASE(a_name_reaches_whichever_of_its_addresses_listens) {
  for (const char* name : {"localhost", "LocalHost"}) {
    const Dialled stream = dial(name);
    BOOST_TEST_REQUIRE(succeeded(stream));
    BOOST_TEST((*stream)->peerAddress().toString() == acceptor->address().toString());
  }
  loop.runUntil([&] { return accepted == 2; });
}

BOOST_AUTO_TEST_CASE(a_name_with_no_listener_is_refused) {
  acceptor.reset();
  BOOST_TEST(failed(dial("localhost"), ErrorCode::Disconnected, "cannot connect"));
}

BOOST_AUTO_TEST_CASE(a_look_up_that_is_given_up_never_calls_back) {
  bool called = false;
  loop.environment().dial({"localhost", port}, [&](Dialled) { called = true; }).reset();
  BOOST_TEST(succeeded(dial("localhost")));
  BOOST_TEST(!called);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::detail
