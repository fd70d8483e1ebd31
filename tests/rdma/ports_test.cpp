// The choice of ports on a host with several cards. The model's mlx5_0 and mlx5_4 are RoCE, and the three
// between them InfiniBand.
#include <errand/transport/environment.h>
#include <errand/transport/memory/buffer_pool.h>
#include <errand/transport/rdma/memory_domain.h>
#include <errand/transport/rdma/paths.h>

#include <filesystem>
#include <fstream>

#include "model_rig.h"

namespace errand::test {
namespace {

namespace fs = std::filesystem;

fs::path cardFolder(const std::string& card) {
  return fs::path(variable("SYSFS_PATH", "")) / "class/infiniband" / card;
}

struct Cards : Settings, Rig {
  Cards() { set("timeout_us", "1000", "0"); }
  ~Cards() {
    for (const auto& [path, text] : afterwards)
      text.empty() ? void(fs::remove(path)) : void(std::ofstream(path) << text << "\n");
  }

  /// For the length of the test.
  void writeAttribute(const std::string& card, const std::string& file, const std::string& text) {
    const fs::path path = cardFolder(card) / file;
    std::string before;
    std::getline(std::ifstream(path), before);
    afterwards.emplace_front(path, before);
    fs::create_directories(path.parent_path());
    std::ofstream(path) << text << "\n";
  }

  ConnectionInfo another() { return *connect(*client, server->listen(freshAddress())).connection(); }
  std::string path() { return probe.connection()->path; }

  std::list<std::pair<fs::path, std::string>> afterwards;
};

/// The three InfiniBand cards, below the links, with 5 MiB to pin between them.
struct BareCards {
  detail::MemoryDomain domainOn(size_t card) {
    return {loop, budget, detail::Owned<ibv_pd>(ibv_alloc_pd(routes.at(card).device->context.get())), true};
  }
  static bool pins(detail::MemoryDomain& domain, Bytes bytes) {
    return domain.cachedRegistration(bytes, false) != nullptr;
  }

  Options options = [] {
    Options changed = testOptions();
    changed.devices = "mlx5_1,mlx5_2,mlx5_3";
    changed.maxPinnedBytes = 5 * kMiB;
    return changed;
  }();
  detail::Loop loop{options, detail::makeSystemEnvironment()};
  detail::PinBudget budget{options};
  std::vector<detail::Route> routes = detail::Router(options).routes({}).value();
};

BOOST_AUTO_TEST_SUITE(only_cards)
BOOST_FIXTURE_TEST_SUITE(ports, Cards)

BOOST_AUTO_TEST_CASE(infiniband_beats_the_ethernet_port_that_carries_the_stream) {
  start();
  BOOST_TEST(contains(path(), "InfiniBand, 100 Gb/s, MTU 4096"));
}

BOOST_AUTO_TEST_CASE(the_fastest_pair_is_chosen) {
  set("mlx5_4:gigabits", "200", "100");
  start();
  BOOST_TEST(contains(path(), "mlx5_4:1:3 to mlx5_4:1:3, RoCE v2, 200 Gb/s"));
}

BOOST_AUTO_TEST_CASE(sides_whose_best_ports_differ_in_kind_find_the_pair_that_matches) {
  clientOptions.devices = "mlx5_1,mlx5_0";
  serverOptions.devices = "mlx5_4";
  start();
  BOOST_TEST(contains(path(), "mlx5_0:1:3 to mlx5_4:1:3"));
  BOOST_TEST(echoes(probe, kMiB));
}

BOOST_AUTO_TEST_CASE(a_dialler_may_name_the_listeners_port) {
  clientOptions.peerDevices = "mlx5_2";
  start();
  BOOST_TEST(contains(path(), "mlx5_2:1:0 to mlx5_2:1:0"));
}

BOOST_AUTO_TEST_CASE(among_equal_ports_the_near_one_is_chosen) {
  for (const char* card : {"mlx5_1", "mlx5_2"}) writeAttribute(card, "device/numa_node", "99");
  startApart();
  for (int i = 0; i < 4; ++i)
    BOOST_TEST(contains(connect(addNode(), address).connection()->path, "mlx5_3:1:0 to mlx5_3:1:0"));
}

BOOST_AUTO_TEST_CASE(a_pair_that_fails_is_left_for_the_next_and_is_not_tried_again) {
  set("mlx5_1:fabric", "1", "0");
  clientOptions.devices = "mlx5_1,mlx5_2";
  serverOptions.devices = "mlx5_3";
  start();
  BOOST_TEST(contains(path(), "mlx5_2:1:0 to mlx5_3:1:0"));
  const Gain timeouts("timeouts");
  BOOST_TEST(contains(another().path, "mlx5_2:1:0 to mlx5_3:1:0"));
  BOOST_TEST(timeouts() == 0U);
  BOOST_TEST(client->counters().rdmaPathFailures == 1U);
}

BOOST_FIXTURE_TEST_CASE(the_pair_that_carries_the_stream_is_tried_though_its_port_failed_with_two_others,
                        BareCards) {
  routes.back().carriesStream = true;
  const std::vector peers{detail::PortInfo::of(routes.back())};
  detail::PathFailures failures;
  const auto rank = [&] { return detail::rankPaths(routes, peers, {options, failures, loop.now(), 0}); };
  for (const char* card : {"mlx5_1", "mlx5_2", "mlx5_3"}) {
    const auto paths = rank();
    BOOST_REQUIRE(paths.ok());
    BOOST_TEST(paths->front().own.deviceName() == card);
    failures.note(paths->front(), {kNever, 0, "it is silent"}, loop.now());
  }
  BOOST_TEST(failed(rank(), ErrorCode::Failed, "it is silent"));
}

BOOST_FIXTURE_TEST_CASE(idle_registrations_on_one_card_make_way_for_another_card, BareCards) {
  detail::MemoryDomain one = domainOn(0), other = domainOn(1);
  const Buffer buffer = loop.buffers().allocate(3 * kMiB).value();
  auto inUse = one.cachedRegistration(buffer.bytes(), false);
  BOOST_TEST((inUse && !pins(other, buffer.bytes())));
  inUse.reset();
  BOOST_TEST(pins(other, buffer.bytes()));
}

BOOST_FIXTURE_TEST_CASE(a_registered_region_is_kept_only_on_its_first_card, BareCards) {
  detail::MemoryDomain one = domainOn(0), other = domainOn(1);
  std::vector<std::byte> memory(2 * kMiB);
  const Registration registration = loop.buffers().registerRegion(memory).value();
  const Buffer buffer = loop.buffers().allocate(2 * kMiB).value();
  BOOST_TEST((pins(one, memory) && pins(other, memory)));
  BOOST_TEST(pins(other, buffer.bytes()));
  const Gain registrations("registrations");
  BOOST_TEST(pins(one, memory));
  BOOST_TEST(registrations() == 0U);
}

BOOST_AUTO_TEST_CASE(a_pair_that_was_given_less_than_a_second_is_blamed_only_briefly) {
  set("timeout_us", "0", "0");
  set("mlx5_1:hold", "on", "off");
  clientOptions.devices = "mlx5_1,mlx5_2";
  serverOptions.devices = "mlx5_3";
  clientOptions.connectTimeout = 4s;
  clientOptions.rdmaRetryTime = 1h;
  start();
  BOOST_TEST(contains(path(), "mlx5_2:1:0 to mlx5_3:1:0"));
  nic_model::set("mlx5_1:hold", "off");
  // A loaded machine may get it blamed again, but never for long.
  const TimePoint limit = now() + patience();
  do {
    BOOST_REQUIRE(now() < limit);
    runFor(4s);
  } while (!contains(another().path, "mlx5_1:1:0 to mlx5_3:1:0"));
}

BOOST_AUTO_TEST_CASE(one_wait_serves_all_transports_until_the_retry_time_has_passed) {
  set("mlx5_1:fabric", "1", "0");
  clientOptions.devices = "mlx5_1";
  serverOptions.devices = "mlx5_3";
  clientOptions.transports = serverOptions.transports = "mlx5-dc,mlx5-rc,verbs,tcp";
  clientOptions.mlx5DcPeers = 0;
  clientOptions.rdmaRetryTime = scaled(1s);
  expectedTransport = "tcp";
  start();
  BOOST_TEST(client->counters().rdmaPathFailures == 1U);
  BOOST_TEST(contains(probe.connection()->reason, "verbs: the ports failed within the last rdmaRetryTime"));

  nic_model::set("mlx5_1:fabric", 0);
  runFor(scaled(1s));
  const Ref<Probe> later = client->connect<Probe>(server->listen(freshAddress()) + "/probe");
  BOOST_TEST(echoes(later));
  BOOST_TEST(later.connection()->transport == "mlx5-dc");
  destroy(*client);
  probe = {};
  until([&] { return server->connections().empty(); });
}

BOOST_AUTO_TEST_CASE(a_silent_pair_costs_a_fraction_of_the_time_to_connect) {
  set("timeout_us", "0", "0");
  set("mlx5_1:fabric", "1", "0");
  clientOptions.devices = "mlx5_1,mlx5_2";
  serverOptions.devices = "mlx5_3";
  clientOptions.connectTimeout = scaled(5s);
  start();
  BOOST_TEST(contains(probe.connection()->reason, "mlx5_1:1:0 to mlx5_3:1:0 carried no frame"));
}

BOOST_AUTO_TEST_CASE(a_small_hop_lowers_the_mtu_in_the_handshake) {
  set("hop_mtu_bytes", "1024", "4096");
  start();
  BOOST_TEST(contains(path(), "MTU 1024 (lowered from 4096)"));
  BOOST_TEST(echoes(probe, 7000));
  BOOST_TEST(echoes(probe, 300 * kKiB));
  BOOST_TEST(contains(another().path, "MTU 1024"));
  BOOST_TEST(client->counters().rdmaPathFailures == 1U);
}

BOOST_AUTO_TEST_CASE(the_lesser_of_the_two_sides_mtus_is_used) {
  serverOptions.rdmaMtuBytes = 512;
  start();
  BOOST_TEST(contains(path(), "MTU 512 (one port has 4096)"));
  BOOST_TEST(echoes(probe, 7000));
}

BOOST_AUTO_TEST_CASE(the_first_full_partition_is_used_unless_one_is_set) {
  clientOptions.devices = serverOptions.devices = "mlx5_1";
  writeAttribute("mlx5_1", "ports/1/pkeys/0", "0x7fff");
  writeAttribute("mlx5_1", "ports/1/pkeys/1", "0x8001");
  writeAttribute("mlx5_1", "ports/1/pkeys/2", "0x8002");
  start();
  BOOST_TEST(contains(path(), "partition 0x8001"));

  clientOptions.set("rdmaPartitionKey", "0x2").value();
  Node& listener = addNode(clientOptions);
  listener.publish("probe", listener.spawn<Prober>());
  const Ref<Probe> ref = connect(addNode(clientOptions), listener.listen(freshAddress()));
  BOOST_TEST(contains(ref.connection()->path, "partition 0x8002"));
  BOOST_TEST(echoes(ref, 300 * kKiB));
}

BOOST_AUTO_TEST_CASE(the_traffic_class_is_the_option_or_the_ports_own_or_106) {
  clientOptions.devices = serverOptions.devices = "mlx5_0";
  start();
  BOOST_TEST(nic_model::counter("traffic_class") == 106U);
  writeAttribute("mlx5_0", "tc/1/traffic_class", "Global tclass=160");
  BOOST_TEST(contains(connect(addNode(clientOptions), address).connection()->path, "traffic class 160"));
  clientOptions.rdmaTrafficClass = 0;
  BOOST_TEST(contains(connect(addNode(clientOptions), address).connection()->path, "traffic class 0"));
}

BOOST_AUTO_TEST_CASE(ports_are_scanned_once_and_again_after_an_event) {
  clientOptions.devices = serverOptions.devices = "mlx5_1,mlx5_2";
  start();
  const Gain queries("port_queries");
  BOOST_TEST(contains(another().path, "mlx5_1"));
  BOOST_TEST(queries() == 0U);
  set("mlx5_1:port", "down", "up");
  BOOST_TEST(contains(another().path, "mlx5_2:1:0 to mlx5_2:1:0"));
  nic_model::set("mlx5_1:port", "up");
  BOOST_TEST(contains(another().path, "mlx5_1:1:0 to mlx5_1:1:0"));
}

BOOST_AUTO_TEST_CASE(a_card_that_is_removed_fails_its_connections_and_is_used_again_when_it_is_back) {
  clientOptions.devices = serverOptions.devices = "mlx5_1,mlx5_2";
  start();
  PendingNote held = hold();
  set("mlx5_1:removed", "on", "off");
  const Status lost = finish(held).status();
  BOOST_TEST(failed(lost, ErrorCode::Disconnected));
  BOOST_TEST((lost.error().delivery() != Delivery::NotDelivered));
  untilEchoes(probe);
  BOOST_TEST(contains(path(), "mlx5_2:1:0 to mlx5_2:1:0"));

  nic_model::set("mlx5_1:removed", "off");
  for (const TimePoint limit = now() + patience(); !contains(another().path, "mlx5_1:1:0 to mlx5_1:1:0");
       runFor(100ms))
    BOOST_REQUIRE(now() < limit);
}

BOOST_AUTO_TEST_CASE(a_card_that_nobody_used_is_opened_afresh_after_it_has_been_away) {
  clientOptions.devices = serverOptions.devices = "mlx5_1,mlx5_2";
  start();
  set("mlx5_2:removed", "on", "off");
  nic_model::set("mlx5_2:removed", "off");
  set("mlx5_1:port", "down", "up");
  BOOST_TEST(contains(another().path, "mlx5_2:1:0 to mlx5_2:1:0"));
}

BOOST_AUTO_TEST_CASE(dc_makes_do_with_a_read_depth_of_its_own) {
  set("max_dc_fetches", "4", "16");
  start();
  BOOST_TEST(echoes(probe, kMiB));
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

// In a network namespace whose v0 has 192.0.2.1/24, and where nobody has 192.0.2.2. The model has two RoCE
// cards.
BOOST_FIXTURE_TEST_SUITE(only_neighbours, Cards)

BOOST_AUTO_TEST_CASE(a_dialler_that_the_listener_cannot_resolve_holds_up_nobody) {
  for (const int card : {0, 1}) {
    const std::string name = "mlx5_" + std::to_string(card);
    writeAttribute(name, "ports/1/gids/3",
                   "0000:0000:0000:0000:0000:ffff:c000:020" + std::to_string(card + 1));
    writeAttribute(name, "ports/1/gid_attrs/ndevs/3", "v0");
  }
  serverOptions.devices = clientOptions.devices = "mlx5_0:1:3";
  serverOptions.connectTimeout = scaled(5s);
  start();
  clientOptions.devices = "mlx5_1:1:3";
  Node& lost = addNode(clientOptions);
  const Ref<Probe> ref = lost.connect<Probe>(address + "/probe");
  PendingNote call = ref.echoRequest().send();
  size_t served = 0;
  for (; !call.ready(); ++served) BOOST_REQUIRE(echoes(probe));
  BOOST_TEST(served > 20U);
  BOOST_TEST(contains(ref.connection()->reason, "finds no neighbour on the way to RoCE v2, 192.0.2.2"));
  BOOST_TEST(lost.counters().rdmaPathFailures == 1U);
  destroy(lost);
  until([&] { return server->connections().size() == 1; });
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
