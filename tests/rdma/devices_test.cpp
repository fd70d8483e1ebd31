// Finding and choosing RDMA ports, and what happens where none will do.
#include <nic/control.h>

#include <conformance/rig.h>

namespace errand::test {
namespace {

TransportInfo rdmaOf(const Node& node) {
  for (const TransportInfo& transport : node.transports()) {
    if (transport.name == transportUnderTest()) return transport;
  }
  return {};
}

boost::test_tools::assertion_result hasBuffersForEachPeer(boost::unit_test::test_unit_id) {
  return transportUnderTest() != "mlx5-dc";
}

BOOST_FIXTURE_TEST_SUITE(only_rdma, Rig)
BOOST_AUTO_TEST_SUITE(devices)

BOOST_AUTO_TEST_CASE(a_port_that_is_listed_can_be_named) {
  const TransportInfo all = rdmaOf(addNode());
  BOOST_REQUIRE_MESSAGE(all.usable, all.detail);
  const std::string first = all.detail.substr(0, all.detail.find(')') + 1);
  serverOptions.devices = clientOptions.devices = "absent0, " + first.substr(0, first.find(' '));
  start();
  BOOST_TEST(echoes(probe));
  BOOST_TEST(rdmaOf(*client).detail.starts_with(first + ";"));
}

BOOST_AUTO_TEST_CASE(without_the_device_that_is_named_the_connection_uses_tcp_and_says_why) {
  serverOptions.devices = "absent0";
  expectedTransport = "tcp";
  start();
  BOOST_TEST(echoes(probe));
  BOOST_TEST(contains(probe.connection()->reason, "matches the devices option \"absent0\""));
  BOOST_TEST(!rdmaOf(*server).usable);
}

BOOST_AUTO_TEST_CASE(a_malformed_list_of_devices_is_refused) {
  Options options;
  for (const char* text : {"", ":1", "a:", "a:0", "a:x", "a:256", "a:1:", "a:1:-1", "a:1:2:3"}) {
    BOOST_TEST(failed(options.set("devices", text), ErrorCode::InvalidArgument, "DEVICE[:PORT"), text);
  }
  BOOST_TEST(succeeded(options.set("devices", " mlx5_0:1:3, rocep1s0f0 ")));
}

BOOST_AUTO_TEST_CASE(peers_past_the_receive_buffers_use_tcp_until_others_leave,
                     *boost::unit_test::precondition(hasBuffersForEachPeer)) {
  serverOptions.rdmaReceiveBuffers = 32;
  startApart();
  std::vector<Node*> others;
  for (;;) {
    BOOST_REQUIRE(others.size() < 8U);
    const Ref<Probe> ref = others.emplace_back(&addNode())->connect<Probe>(address + "/probe");
    BOOST_TEST(echoes(ref, 20 * kKiB));
    if (ref.connection()->transport == expectedTransport) continue;
    BOOST_TEST(contains(ref.connection()->reason, "rdmaReceiveBuffers at 32"));
    break;
  }
  BOOST_TEST(others.size() > 1U);
  for (Node* other : others) destroy(*other);

  // The buffers come back once the device has let go of the queue pairs.
  for (const TimePoint limit = now() + patience();; runFor(50ms)) {
    BOOST_REQUIRE(now() < limit);
    Node& late = addNode();
    const Ref<Probe> ref = late.connect<Probe>(address + "/probe");
    BOOST_TEST(echoes(ref, 20 * kKiB));
    if (ref.connection()->transport == expectedTransport) break;
    destroy(late);
  }
  until([&] { return server->connections().size() == 1; });
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(only_nic, Rig)

BOOST_AUTO_TEST_CASE(nodes_that_meet_over_shared_memory_open_no_device) {
  serverOptions.transports = clientOptions.transports = "auto";
  expectedTransport = "shm";
  const uint64_t before = nic_model::counter("contexts_opened");
  start();
  BOOST_TEST(echoes(probe, kMiB));
  BOOST_TEST(nic_model::counter("contexts_opened") == before);
}

BOOST_AUTO_TEST_SUITE_END()

// The model's GIDs 2 and 3 are 127.0.0.1, and 4 and 5 are ::1. The odd ones are RoCE v2.
BOOST_FIXTURE_TEST_SUITE(only_nic_roce, Rig)

BOOST_AUTO_TEST_CASE(roce_v2_over_ipv4_is_listed_first) {
  const std::string detail = rdmaOf(addNode()).detail;
  BOOST_TEST(detail.starts_with("mlx5_0:1:3 (RoCE v2, 127.0.0.1), mlx5_0:1:5 (RoCE v2, ::1), "), detail);
}

BOOST_AUTO_TEST_CASE(the_gid_that_carries_the_stream_is_chosen_if_both_sides_have_it) {
  startApart();
  BOOST_TEST(
      connect(*client, server->listen("[::1]:0")).connection()->path.starts_with("mlx5_0:1:5 to mlx5_0:1:5"));
  BOOST_TEST(connect(*client, server->listen("127.0.0.1:0"))
                 .connection()
                 ->path.starts_with("mlx5_0:1:3 to mlx5_0:1:3"));
}

BOOST_AUTO_TEST_CASE(sides_whose_first_choices_differ_find_a_gid_that_they_share) {
  serverOptions.devices = "mlx5_0:1:5";
  start();
  BOOST_TEST(probe.connection()->path.starts_with("mlx5_0:1:5 to mlx5_0:1:5"));
}

BOOST_AUTO_TEST_CASE(sides_that_share_no_kind_of_gid_use_tcp_and_say_why) {
  serverOptions.devices = "mlx5_0:1:5";
  clientOptions.devices = "mlx5_0:1:3";
  expectedTransport = "tcp";
  start();
  BOOST_TEST(contains(probe.connection()->reason, "cannot reach a port on RoCE v2, ::1"));
}

BOOST_AUTO_TEST_SUITE_END()

// Runs without the model. On a host that has devices, the option hides them.
BOOST_AUTO_TEST_SUITE(only_no_device)

BOOST_FIXTURE_TEST_CASE(the_connection_uses_tcp_and_nothing_is_printed, Rig) {
  expectedTransport = "tcp";
  ChildServer& child = startChild();
  const Ref<Probe> ref = connect(addNode(), child.address);
  BOOST_TEST(echoes(ref));
  BOOST_TEST(contains(ref.connection()->reason, "verbs: no "));
  const TransportInfo rdma = rdmaOf(addNode());
  BOOST_TEST((!rdma.usable && rdma.detail.starts_with("no ")), rdma.detail);
  BOOST_TEST(child.output() == "listening on " + child.address + "\n");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
