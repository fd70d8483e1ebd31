// TLS in the simulator, which has streams that misbehave and an RDMA-like link.
#include <errand/transport/sim/simulation.h>

#include "rotation.h"
#include "tls_rig.h"

namespace errand::test {
namespace {

struct Simulated {
  Simulated() { options.tls = authority.issue({.names = "DNS:server"}); }

  /// Makes a call of that size between two new nodes.
  Result<ConnectionInfo> call(const std::string& dialler, const std::string& listener,
                              size_t sizeBytes = 64) {
    options.transports = listener;
    options.allowPlaintextRdma = listenerAllowsRdma;
    Node server(options, simulation.environment("server"));
    server.publish("probe", server.spawn<Prober>());
    const std::string address = server.listen("server:0");
    options.transports = dialler;
    options.allowPlaintextRdma = diallerAllowsRdma;
    Node client(options, simulation.environment("client"));
    const Ref<Probe> probe = client.connect<Probe>(address + "/probe");
    const auto reply = noted(probe.echoRequest(), 1, sizeBytes).send().wait();
    if (!reply) return reply.error();
    BOOST_TEST(isNote(*reply, 1, sizeBytes));
    return probe.connection().value();
  }

  Authority authority{"authority"};
  Options options = testOptions();
  bool diallerAllowsRdma = false;
  bool listenerAllowsRdma = false;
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

BOOST_AUTO_TEST_CASE(rdma_is_used_only_if_both_sides_allow_it) {
  BOOST_TEST(call("verbs,tcp", "verbs,tcp")->transport == "tcp");
  BOOST_TEST(failed(call("verbs", "verbs"), ErrorCode::Disconnected, "set allowPlaintextRdma"));
  listenerAllowsRdma = true;
  BOOST_TEST(call("verbs,tcp", "verbs,tcp")->transport == "tcp");
  std::swap(listenerAllowsRdma, diallerAllowsRdma);
  const ConnectionInfo oneSided = *call("verbs,tcp", "verbs,tcp");
  BOOST_TEST(oneSided.transport == "tcp");
  BOOST_TEST(contains(oneSided.reason, "both sides must set allowPlaintextRdma"));
  listenerAllowsRdma = true;
  const ConnectionInfo agreed = *call("auto", "auto", kMiB);
  BOOST_TEST(agreed.transport == "verbs");
  BOOST_TEST(agreed.identity.commonName == "node");
}

BOOST_AUTO_TEST_CASE(a_rotation_fails_no_call_when_streams_overtake_each_other) {
  constexpr size_t kDataBytes = 20'000;
  const auto rotations = bothRotations();
  options.allowPlaintextRdma = true;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    Simulation world({.seed = seed, .streamBufferBytes = 4 * kKiB, .rdma = true});
    world.setFaults({.delay = 0.3, .shortIo = 0.3});
    const Rotation& rotation = rotations[seed % 2];
    options.transports = seed % 4 < 2 ? "tcp" : "verbs";
    options.tls = rotation.listener[0];
    Node server(options, world.environment("server"));
    const Local<Prober> actor = server.spawn<Prober>();
    server.publish("probe", actor);
    options.tls = rotation.dialler[0];
    Node client(options, world.environment("client"));
    const Ref<Probe> probe = client.connect<Probe>(server.listen("server:0") + "/probe");
    std::vector<PendingNote> calls;
    rotate(rotation, server, client, seed % 3 == 0, [&] {
      for (int i = 0; i < 3; ++i)
        calls.push_back(noted(probe.echoRequest(), calls.size(), kDataBytes).send());
      world.runFor(std::chrono::microseconds(seed * seed * seed / 4));
    });
    for (size_t tag = 0; tag < calls.size(); ++tag) {
      const Result<NoteReply> reply = calls[tag].wait();
      BOOST_TEST_REQUIRE(succeeded(reply), "seed " << seed);
      BOOST_TEST(isNote(*reply, tag, kDataBytes));
    }
    BOOST_TEST(actor->started == firstTags(calls.size()));
    world.runFor(2 * options.graceTime);
    BOOST_TEST(probe.connection().has_value());
    BOOST_TEST(server.gauges().connections == 1U);
  }
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
