// What mlx5-rc and mlx5-dc share: each option, wrapping, errors, and when they are chosen.
#include <poll.h>

#include "star.h"

namespace errand::test {
namespace {

using nic_model::counter;

bool isReadable(Host& host) {
  pollfd descriptor{host.loop.environment().descriptor(), POLLIN, 0};
  return poll(&descriptor, 1, 0) == 1;
}

struct Direct : Star {
  /// Sends frames of that size one by one, each once the last has arrived and the model has seen it all.
  void sendSingly(Spoke& spoke, size_t frameBytes, size_t frames) {
    spoke.near.frameBytes = spoke.far.frameBytes = frameBytes;
    for (size_t i = 0; i < frames; ++i) {
      spoke.near.sendUpTo(spoke.near.sent + 1);
      centre().loop.flush();
      nic_model::settle();
      until([&] { return spoke.far.received == spoke.near.sent; });
    }
  }
};

BOOST_AUTO_TEST_SUITE(only_mlx5)
BOOST_FIXTURE_TEST_SUITE(queues, Direct)

BOOST_AUTO_TEST_CASE(a_lone_wqe_goes_by_blueflame_also_where_it_wraps) {
  options.mlx5SendBlocks = 16;
  Spoke& spoke = connect();
  const uint64_t seen = counter("blueflame_copies");
  sendSingly(spoke, 100, 20);
  BOOST_TEST(centre().counters().mlx5BlueFlamePosts == centre().counters().rdmaWorkRequests);
  BOOST_TEST(counter("blueflame_copies") > seen);
}

BOOST_AUTO_TEST_CASE(plain_doorbells_are_used_when_asked_for_or_when_the_device_has_no_blueflame) {
  const uint64_t seen = counter("blueflame_copies");
  for (const bool asked : {true, false}) {
    clear();
    options.set("mlx5Doorbell", asked ? "plain" : "blueflame").value();
    const ModelSetting registers("registers", asked ? "spread" : "none", "spread");
    sendSingly(connect(), 100, 5);
    BOOST_TEST(centre().counters().mlx5BlueFlamePosts == 0U);
  }
  BOOST_TEST(counter("blueflame_copies") == seen);
}

BOOST_AUTO_TEST_CASE(queue_pairs_that_share_a_register_take_turns_at_its_halves) {
  const ModelSetting registers("registers", "shared", "spread");
  Spoke& first = connect();
  Spoke& second = connect(lastHost());
  for (size_t i = 0; i < 10; ++i) sendSingly(i % 3 == 0 ? second : first, 100, 1);
  BOOST_TEST(centre().counters().mlx5BlueFlamePosts == 10U);
}

BOOST_AUTO_TEST_CASE(packets_arrive_in_their_cqes_up_to_the_size_that_is_set) {
  // A DC target scatters only into large CQEs.
  const uint64_t upTo32 = transportUnderTest() == "mlx5-rc" ? 1 : 0;
  for (const auto& [setting, expected] :
       {std::pair<const char*, uint64_t>{"off", 0}, {"32", upTo32}, {"64", 2}}) {
    clear();
    options.set("mlx5Scatter", setting).value();
    Spoke& spoke = connect();
    for (const size_t frameBytes : {16, 48, 57}) sendSingly(spoke, frameBytes, 1);
    BOOST_TEST(lastHost().counters().mlx5ScatteredPackets == expected, "at " << setting);
  }
}

BOOST_AUTO_TEST_CASE(small_rings_and_all_counters_wrap_with_either_receive_queue) {
  const ModelSetting start("counter_start", std::to_string((1 << 24) - 21), "0");
  const ModelSetting reorder("srq_reorder", "4", variable("NIC_MODEL_SRQ_REORDER", "0"));
  options.rdmaReceiveBuffers = 32;
  options.mlx5SendBlocks = 16;
  for (const char* shape : {"list", "cyclic"}) {
    clear();
    options.set("mlx5ReceiveQueue", shape).value();
    Spoke& spoke = connect();
    exchange(spoke, 300);
    BOOST_TEST(centre().counters().rdmaWorkRequests >= 300U);
  }
}

BOOST_AUTO_TEST_CASE(no_more_blocks_are_outstanding_than_allowed_and_the_rest_follow) {
  for (const uint64_t blocks : {4, 6}) {
    clear();
    options.mlx5SendBlocks = blocks;
    Spoke& spoke = connect();
    nic_model::set("hold", "on", centre().context);
    spoke.near.frameBytes = spoke.far.frameBytes = 8;
    for (size_t i = 1; i <= 6; ++i) {
      spoke.near.sendUpTo(i);
      centre().loop.flush();
    }
    // Each takes a block, or two with a long DC address. There must be room for four to start one.
    BOOST_TEST(centre().counters().rdmaWorkRequests >= (blocks - 2) / 2);
    BOOST_TEST(centre().counters().rdmaWorkRequests <= blocks - 3);
    nic_model::set("hold", "off", centre().context);
    until([&] { return spoke.far.received == 6; });
  }
}

BOOST_AUTO_TEST_CASE(a_sleeper_is_woken_by_the_first_packet_of_a_run_or_if_asked_by_the_last) {
  options.mlx5SendBlocks = 4;
  for (const bool solicitedOnly : {false, true}) {
    clear();
    options.mlx5SolicitedWakeUps = solicitedOnly;
    Spoke& spoke = connect();
    Host& sleeper = lastHost();
    until([&] { return !sleeper.loop.progress() && sleeper.loop.arm(); }, &sleeper);
    spoke.near.sendUpTo(2);
    centre().loop.flush();
    nic_model::settle();
    BOOST_REQUIRE(centre().counters().rdmaWorkRequests == 1U);
    BOOST_TEST(isReadable(sleeper) == !solicitedOnly);
    until([&] { return isReadable(sleeper); }, &centre());
    until([&] { return spoke.far.received == 2; });
  }
}

BOOST_AUTO_TEST_CASE(an_error_cqe_is_decoded_and_fails_its_link_alone) {
  Spoke& spared = connect();
  for (const auto& [syndrome, words] : {std::pair{0x04, "local protection error (send at WQE "},
                                        {0x12, "invalid request error"},
                                        {0x15, "does not answer"},
                                        {0x16, "RNR retry counter exceeded"},
                                        {0x7f, "syndrome 0x7f, vendor syndrome 0x00"}}) {
    Spoke& struck = connect(lastHost());
    nic_model::set("syndrome", syndrome, centre().context);
    nic_model::set("fail_send", 1, centre().context);
    struck.near.sendUpTo(3);
    until([&] { return !struck.near.failure; });
    BOOST_TEST(failed(struck.near.failure, ErrorCode::Disconnected, words));
    BOOST_TEST(struck.far.received == 0U);
  }
  exchange(spared, 10);
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

/// Nodes that may use every transport but shared memory.
struct Choosing : Rig {
  Choosing() { serverOptions.transports = clientOptions.transports = "mlx5-dc, mlx5-rc, verbs, tcp"; }

  std::string transportOf(Node& dialler) {
    const Ref<Probe> ref = dialler.connect<Probe>(address + "/probe");
    BOOST_TEST(echoes(ref, 100 * kKiB));
    reason = ref.connection()->reason;
    refs.push_back(ref);
    return ref.connection()->transport;
  }

  void teardown() {
    refs.clear();
    destroy(*server);
    until([&] { return client->connections().empty(); });
    Rig::teardown();
  }

  std::vector<Ref<Probe>> refs;
  std::string reason;
};

BOOST_FIXTURE_TEST_SUITE(only_mlx5_choice, Choosing)

BOOST_AUTO_TEST_CASE(auto_prefers_the_direct_transports_to_verbs) {
  startApart();
  std::string order;
  for (const TransportInfo& transport : server->transports()) order += transport.name + " ";
  BOOST_TEST(order == "shm mlx5-dc mlx5-rc verbs tcp ");
  clientOptions.transports = "auto";
  BOOST_TEST(transportOf(*(client = &addNode(clientOptions))) == "mlx5-rc");
}

BOOST_AUTO_TEST_CASE(dc_is_chosen_once_the_listener_has_enough_peers) {
  clientOptions.mlx5DcPeers = 2;
  startApart();
  Node& second = addNode(clientOptions);
  Node& third = addNode(clientOptions);
  BOOST_TEST(transportOf(*client) == "mlx5-rc");
  BOOST_TEST(transportOf(second) == "mlx5-rc");
  BOOST_TEST(contains(reason, "mlx5-dc: neither side has mlx5DcPeers (2) peers yet"));
  BOOST_TEST(transportOf(third) == "mlx5-dc");
  refs.clear();
  destroy(second);
  destroy(third);
}

BOOST_AUTO_TEST_CASE(dc_is_chosen_once_the_dialler_has_enough_peers) {
  clientOptions.mlx5DcPeers = 1;
  startApart();
  BOOST_TEST(transportOf(*client) == "mlx5-rc");
  Node& other = addNode(serverOptions);
  other.publish("probe", other.spawn<Prober>());
  address = other.listen(freshAddress());
  BOOST_TEST(transportOf(*client) == "mlx5-dc");
  destroy(other);
}

BOOST_AUTO_TEST_CASE(dc_is_chosen_at_once_if_the_peer_leaves_rc_out) {
  serverOptions.transports = "mlx5-dc, tcp";
  startApart();
  BOOST_TEST(transportOf(*client) == "mlx5-dc");
}

BOOST_AUTO_TEST_CASE(a_device_without_dc_says_so_and_uses_rc) {
  const ModelSetting dc("dc", "off", "on");
  clientOptions.mlx5DcPeers = 0;
  startApart();
  BOOST_TEST(transportOf(*client) == "mlx5-rc");
  BOOST_TEST(contains(reason, "mlx5-dc: mlx5_0: creating a queue pair as a DC initiator"));
  for (const TransportInfo& transport : server->transports()) {
    if (transport.name.starts_with("mlx5")) BOOST_TEST(transport.usable == (transport.name == "mlx5-rc"));
  }
}

BOOST_AUTO_TEST_CASE(a_peer_without_the_direct_transports_is_reached_by_verbs) {
  serverOptions.transports = "verbs, tcp";
  startApart();
  BOOST_TEST(transportOf(*client) == "verbs");
}

BOOST_AUTO_TEST_CASE(bad_values_of_the_options_are_refused) {
  startApart();
  Options options;
  for (const auto& [name, value] : {std::pair{"mlx5SendBlocks", "3"},
                                    {"mlx5DcInitiators", "0"},
                                    {"mlx5DcQuota", "0"},
                                    {"ERRAND_MLX5_SCATTER", "48"},
                                    {"ERRAND_MLX5_DC_POLICY", "fair"}}) {
    BOOST_TEST(failed(options.set(name, value), ErrorCode::InvalidArgument, "expected"));
  }
}

BOOST_AUTO_TEST_SUITE_END()

// The one test here that is for any device, so that Soft-RoCE shows what happens on another make.
BOOST_AUTO_TEST_SUITE(only_rdma)

BOOST_FIXTURE_TEST_CASE(the_direct_transports_take_mlx5_devices_and_leave_others_to_verbs, Choosing) {
  startApart();
  const std::vector<TransportInfo> all = server->transports();
  const bool isMlx5 = std::ranges::find(all, "verbs", &TransportInfo::name)->detail.starts_with("mlx5");
  const bool suits = isMlx5 && variable("NIC_MODEL_SRQ", "on") != "off";
  BOOST_TEST(transportOf(*client) == (suits ? "mlx5-rc" : "verbs"));
  if (!suits) BOOST_TEST(contains(reason, isMlx5 ? "shared receive queue" : "it is not an mlx5 device"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
