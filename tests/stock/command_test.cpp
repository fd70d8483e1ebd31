// The errand command, and pycapnp where it is installed.
#include <cstdlib>

#include "../tools/program.h"

namespace errand::test {
namespace {

Words callEcho(const std::string& address) {
  return {"errand", "call", address, "Echo.echo", R"({"data": "hi"})", "--schema", ECHO_SCHEMA};
}

}  // namespace

BOOST_AUTO_TEST_SUITE(command)

BOOST_AUTO_TEST_CASE(it_serves_pings_and_calls) {
  Program server({"errand", "serve", "--listen", "capnp://127.0.0.1:0/echo"});
  const std::string address = server.address();
  BOOST_TEST(run({"errand", "ping", address, "--count", "1"}).is(0, "connected to capnp://[^ ]+ over capnp"));
  BOOST_TEST(run(callEcho(address)).is(0, "\"data\": \"hi\""));
  BOOST_TEST(run({"errand", "call", address, "echo"}).is(2, "--schema"));
  for (const char* command : {"list", "describe", "health", "top", "calls"})
    BOOST_TEST(run({"errand", command, address}).is(2, "has no built-in services"));
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(pycapnp, *boost::unit_test::disabled())

BOOST_AUTO_TEST_CASE(it_is_the_client_and_then_the_server) {
  const char* python = std::getenv("ERRAND_PYCAPNP_PYTHON");
  BOOST_TEST_REQUIRE(python != nullptr);
  Program server({"errand", "serve", "--listen", "capnp://127.0.0.1:0/echo"});
  BOOST_TEST(run({python, PYTHON_PEER, ECHO_SCHEMA, IMPORT_DIR, server.address()}).is(0, "100 echoes"));
  Program stock({python, PYTHON_PEER, ECHO_SCHEMA, IMPORT_DIR});
  BOOST_TEST(run(callEcho(stock.address())).is(0, "\"data\": \"hi\""));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
