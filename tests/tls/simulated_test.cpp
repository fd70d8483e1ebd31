// TLS in the simulator, which has streams that misbehave and an RDMA-like link.
#include <errand/transport/sim/simulation.h>

#include "tls_rig.h"

namespace errand::test {
namespace {

struct Simulated {
  Simulated() { options.tls = authority.issue({.names = "DNS:server"}); }

  /// Makes a call of that size between two new nodes.
  Result<ConnectionInfo> call(const std::string& dialler, const std::string& listener,
                              size_t sizeBytes = 64) {
    options.transports = listener;
    Node server(options, simulation.environment("server"));
    server.publish("probe", server.spawn<Prober>());
    const std::string address = server.listen("server:0");
    options.transports = dialler;
    Node client(options, simulation.environment("client"));
    const Ref<Probe> probe = client.connect<Probe>(address + "/probe");
    const auto reply = noted(probe.echoRequest(), 1, sizeBytes).send().wait();
    if (!reply) return reply.error();
    BOOST_TEST(isNote(*reply, 1, sizeBytes));
    return probe.connection().value();
  }

  Authority authority{"authority"};
  Options options = testOptions();
  Simulation simulation{{.streamBufferBytes = 4 * kKiB, .rdma = true}};
};

}  // namespace

BOOST_AUTO_TEST_SUITE(only_tls)
BOOST_FIXTURE_TEST_SUITE(simulated, Simulated)

BOOST_AUTO_TEST_CASE(short_reads_and_writes_lose_nothing) {
  simulation.setFaults({.delay = 0.2, .shortIo = 0.5});
  for (size_t sizeBytes = 1; sizeBytes < 2 * kMiB; sizeBytes *= 3)
    BOOST_TEST(succeeded(call("tcp", "tcp", sizeBytes)));
  BOOST_TEST(simulation.count(Fault::ShortRead) > 0U);
  BOOST_TEST(simulation.count(Fault::ShortWrite) > 0U);
}

BOOST_AUTO_TEST_CASE(auto_leaves_rdma_out_and_says_why) {
  const ConnectionInfo connection = *call("auto", "verbs,tcp");
  BOOST_TEST(connection.transport == "tcp");
  BOOST_TEST(contains(connection.reason, "verbs: left out because TLS is on and RDMA is not encrypted"));
  const auto rows = Node(options, simulation.environment("client")).transports();
  const auto verbs =
      std::find_if(rows.begin(), rows.end(), [](const auto& row) { return row.name == "verbs"; });
  BOOST_REQUIRE(verbs != rows.end());
  BOOST_TEST(!verbs->usable);
  BOOST_TEST(contains(verbs->detail, "RDMA is not encrypted"));

  options.tls = {};
  BOOST_TEST(call("auto", "auto")->transport == "verbs");
}

BOOST_AUTO_TEST_CASE(rdma_is_used_only_if_both_sides_name_it) {
  const ConnectionInfo oneSided = *call("verbs,tcp", "auto");
  BOOST_TEST(oneSided.transport == "tcp");
  BOOST_TEST(contains(oneSided.reason, "both sides must name it"));
  BOOST_TEST(failed(call("verbs", "auto"), ErrorCode::Disconnected, "both sides must name it"));
  const ConnectionInfo agreed = *call("verbs,tcp", "verbs,tcp", kMiB);
  BOOST_TEST(agreed.transport == "verbs");
  BOOST_TEST(agreed.identity.commonName == "node");
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
