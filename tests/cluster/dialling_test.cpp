// Names, addresses that lead nowhere, and wildcards. Each test has hosts, a resolv.conf and a host name of
// its own.
#include "own_dns.h"

namespace errand::test {
namespace {

/// It swallows packets, like a host that is off.
constexpr const char* kBlackHole = "192.0.2.99";

}  // namespace

BOOST_FIXTURE_TEST_SUITE(dialling, OwnDns)

BOOST_AUTO_TEST_CASE(unanswered_queries_for_ipv6_hold_nothing_up) {
  const DnsServer dns("127.0.0.53", zoneOf("svc.c.test", {"127.0.0.1"}, true));
  addServer(1, "127.0.0.1:7000");
  configure("search a.test b.test c.test\noptions timeout:30");
  BOOST_TEST(succeeded(call("svc.c.test:7000", 5s)));
  BOOST_TEST(succeeded(call("svc:7000", 5s)));
  BOOST_TEST(succeeded(ask(addNode().balance<Peer>("peer", Members::parse("dns://svc.c.test:7000")))));
}

BOOST_AUTO_TEST_CASE(members_from_dns_neither_wait_for_a_late_family_nor_lose_it) {
  std::atomic<bool> dropsIpv6 = false, moved = false;
  const DnsServer dns("127.0.0.53", [&](const std::string& name, uint16_t type) {
    return zoneOf("svc.test", {moved ? "127.0.0.2" : "127.0.0.1", "::1"}, dropsIpv6)(name, type);
  });
  const auto cluster = addNode().cluster<Peer>("peer", Members::dns("svc.test:7000"), {.refresh = 10ms});
  while (cluster.members().size() < 2) finish(cluster.changedSince(cluster.version())).value();
  dropsIpv6 = true;
  moved = true;
  // A change that waited for the end of the lookup would lack the IPv6 member.
  finish(cluster.changedSince(cluster.version())).value();
  BOOST_TEST((cluster.members() == std::vector<ClusterMember>{{"127.0.0.2:7000"}, {"[::1]:7000"}}));

  addServer(2, "127.0.0.2:7000");
  BOOST_TEST(succeeded(ask(addNode().balance<Peer>("peer", Members::dns("svc.test:7000")), 1900ms)));
}

BOOST_AUTO_TEST_CASE(a_dead_server_costs_only_the_configured_timeout) {
  const DnsServer dead("127.0.0.52", silence), dns("127.0.0.53", zoneOf("svc.test", {"::1"}));
  addServer(1, "[::1]:7000");
  configure("options timeout:1\nnameserver 127.0.0.52");
  BOOST_TEST(succeeded(call("svc.test:7000", 4500ms)));
}

BOOST_AUTO_TEST_CASE(the_search_passes_a_failing_domain_and_stops_at_the_first_that_has_the_name) {
  const DnsServer dns("127.0.0.53", [](const std::string& name, uint16_t type) -> DnsAnswer {
    if (name == "svc.a") return DnsServer::Answer{DnsServer::kServerFailure};
    return name == "svc.h" ? zoneOf(name, {"::1"})(name, type) : zoneOf("svc.g", {"127.0.0.1"})(name, type);
  });
  addServer(1, "127.0.0.1:7000");
  addServer(2, "[::1]:7000");
  configure("search a b c d e f g h");
  BOOST_TEST(numberIn(call("svc:7000", 5s)) == 1U);
}

BOOST_AUTO_TEST_CASE(errors_say_when_dns_was_the_cause) {
  const DnsServer dns("127.0.0.53", [](const std::string& name, uint16_t type) {
    return name == "slow.test" ? std::nullopt : zoneOf("", {})(name, type);
  });
  BOOST_TEST(
      failed(call("absent.test:7000", 30s), ErrorCode::Disconnected, "cannot resolve absent.test in DNS"));
  BOOST_TEST(failed(call("slow.test:7000", 200ms), ErrorCode::DeadlineExceeded,
                    "DNS has not answered for slow.test"));
  Options hasty = plainOptions();
  hasty.connectTimeout = 200ms;
  BOOST_TEST(failed(ask(addNode(hasty).connect<Peer>("slow.test:7000/peer")), ErrorCode::Disconnected,
                    "DNS has not answered"));
}

BOOST_AUTO_TEST_CASE(bad_addresses_of_a_name_do_not_hold_up_a_good_one) {
  const DnsServer dns("127.0.0.53",
                      zoneOf("svc.test", {kBlackHole, "192.0.2.98", "2001:db8::1", "192.0.2.1"}));
  Options patient = plainOptions();
  patient.connectTimeout = 1h;
  Node& client = addNode(patient);
  const auto nobody = ask(client.connect<Peer>("svc.test:7000/peer"), 2s);
  for (const char* words : {"192.0.2.99:7000: no answer", "[2001:db8::1]:7000: cannot connect",
                            "192.0.2.1:7000: cannot connect: Connection refused"})
    BOOST_TEST(failed(nobody, ErrorCode::DeadlineExceeded, Delivery::NotDelivered, words));
  network.enter(0);
  addServer(1, "192.0.2.1:7001");
  network.enter(2);
  BOOST_TEST(succeeded(ask(client.connect<Peer>("svc.test:7001/peer"))));
}

BOOST_AUTO_TEST_CASE(nor_do_addresses_of_a_name_that_accept_and_then_fail_or_freeze) {
  writeFile("hosts", "127.0.0.1 svc\n127.0.0.2 svc\n127.0.0.3 svc\n127.0.0.4 svc\n");
  Options patient = plainOptions(), hostile = plainOptions();
  patient.connectTimeout = 1h;
  hostile.authorize = [](const NewPeer&) { return Status(Error(ErrorCode::PermissionDenied, "go away")); };
  Node frozen(plainOptions());
  frozen.listen("127.0.0.1:7000");
  addServer(2, "127.0.0.2:7000", hostile);
  const Ref<Peer> early = addNode(patient).connect<Peer>("svc:7000/peer");
  until([&] { return contains(ask(early, 100ms).error().message(), "127.0.0.4:7000: cannot connect"); });
  for (const char* words : {"has not finished the handshake", "127.0.0.2:7000: the listener refused"})
    BOOST_TEST(failed(ask(early, 1ms), ErrorCode::DeadlineExceeded, words));
  addServer(4, "127.0.0.4:7000");
  BOOST_TEST(numberIn(ask(addNode(patient).connect<Peer>("svc:7000/peer"))) == 4U);
}

BOOST_AUTO_TEST_CASE(a_silent_address_of_a_name_neither_hides_nor_holds_up_a_refusal) {
  // IPv6 is dialled first, so the other address is left for a second handshake.
  writeFile("hosts", std::string("::1 svc\n::1 both\n127.0.0.1 both\n") + kBlackHole + " svc\n");
  Options patient = plainOptions(), hasty = plainOptions(), hostile = plainOptions();
  patient.connectTimeout = 1h;
  hasty.connectTimeout = 1s;
  hostile.authorize = [](const NewPeer&) { return Status(Error(ErrorCode::PermissionDenied, "go away")); };
  addServer(1, "[::1]:7000", hostile);
  const auto refused = ask(addNode(patient).connect<Peer>("svc:7000/peer"), 10s);
  for (const char* words : {"go away", "192.0.2.99:7000: no answer"})
    BOOST_TEST(failed(refused, ErrorCode::PermissionDenied, words));

  // One that has accepted may only be busy, so it gets all of connectTimeout.
  Node frozen(plainOptions());
  frozen.listen("127.0.0.1:7000");
  BOOST_TEST(failed(ask(addNode(hasty).connect<Peer>("both:7000/peer")), ErrorCode::PermissionDenied,
                    "connectTimeout"));
}

BOOST_AUTO_TEST_CASE(silent_addresses_of_a_reference_do_not_hold_up_stale) {
  Simulated rig;
  rig.servers[2]->advertise({"s1:7000", "s0:7001", "s0:7002", "s0:7003", "s2:7000"});
  const std::string printed = rig.actors[2].ref().toString();
  rig.sim.partition("client", "s0");
  // Another node has the first address, and the right one is still found.
  Node other(plainOptions(), rig.sim.environment("other"));
  rig.sim.partition("other", "s0");
  BOOST_TEST(numberIn(other.connect<Peer>(printed).writeRequest().send().wait()) == 2U);

  rig.sim.partition("client", "s2");
  const Ref<Peer> gone = rig.client.connect<Peer>(printed);
  BOOST_TEST(
      failed(gone.writeRequest().timeout(300ms).send().wait(), ErrorCode::Stale, "s2:7000: no answer"));
  rig.sim.runFor(1ms);
  BOOST_TEST(rig.client.gauges().connections == 0U);
}

BOOST_AUTO_TEST_CASE(bad_addresses_of_a_reference_do_not_hold_up_a_good_one) {
  Simulated rig;
  rig.servers[2]->advertise({"s0:7000", "s1:7000", "nowhere:7000", "s2:7001", "s2:7000"});
  const std::string printed = rig.actors[2].ref().toString();
  rig.sim.partition("client", "s0");
  rig.sim.stall("s1", 1h);
  BOOST_TEST(numberIn(rig.client.connect<Peer>(printed).writeRequest().timeout(600ms).send().wait()) == 2U);
  rig.sim.runFor(1ms);
  BOOST_TEST(rig.client.gauges().connections == 1U);

  rig.sim.runFor(1min);
  rig.sim.crash("s2");
  rig.sim.runFor(1ms);
  const auto lost = rig.client.connect<Peer>(printed).writeRequest().timeout(1s).send().wait();
  for (const char* words : {"s0:7000: no answer", "s1:7000: the peer accepted",
                            "nowhere:7000: cannot resolve", "s2:7000: cannot connect"})
    BOOST_TEST(failed(lost, ErrorCode::DeadlineExceeded, words));
}

BOOST_AUTO_TEST_CASE(every_error_shows_the_refusal) {
  Node& client = addNode();
  const Ref<Peer> peer = client.connect<Peer>("127.0.0.1:7000/peer");
  BOOST_TEST(failed(ask(peer), ErrorCode::Disconnected, "refused"));
  int timeouts = 0;
  for (int i = 0; i < 20; ++i) {
    const Error error = ask(peer, 10ms).error();
    timeouts += error.code() == ErrorCode::DeadlineExceeded ? 1 : 0;
    BOOST_TEST(contains(error.message(), "refused"));
  }
  BOOST_TEST(timeouts > 0);
  // As in many containers, whose hosts file still has ::1.
  std::ofstream("/proc/sys/net/ipv6/conf/all/disable_ipv6") << "1";
  BOOST_TEST(failed(call("localhost:7000", 30s), ErrorCode::Disconnected, "refused"));
}

BOOST_AUTO_TEST_CASE(a_dial_does_not_connect_to_itself) {
  std::ofstream("/proc/sys/net/ipv4/ip_local_port_range") << "40000 40000";
  BOOST_TEST(failed(call("127.0.0.1:40000", 30s), ErrorCode::Disconnected, "refused"));
  BOOST_TEST(succeeded(thrownBy([&] { addNode().listen("127.0.0.1:40000"); })));
}

BOOST_AUTO_TEST_CASE(a_reference_to_a_wildcard_works_from_a_third_host_that_does_not_know_its_name) {
  requireCall(sethostname("c0ffee123456", 12) == 0, "sethostname");
  const DnsServer dns("127.0.0.53", silence);
  network.enter(0);
  addServer(1, "192.0.2.1:7000");
  Ref<Peer> kept;
  actor->script = [&](MemoCall call) {
    if (call.params().hasPeer()) kept = call.params().getPeer();
    return call.results().setPeer(kept), Task<>();
  };
  network.enter(1);
  auto registering = addServer(2, "0.0.0.0:7000").connect<Peer>("192.0.2.1:7000/peer").writeRequest();
  registering.setPeer(actor.ref());
  finish(registering.send()).value();
  // This host has a node at the same port, and an address that the reference must not lead to.
  network.enter(2);
  const Ref<Peer> worker = ask(addServer(3, "0.0.0.0:7000").connect<Peer>("192.0.2.1:7000/peer"))->getPeer();
  BOOST_TEST(numberIn(ask(worker, 5s)) == 2U);
}

BOOST_AUTO_TEST_CASE(a_node_listens_on_both_wildcards_in_either_order) {
  addServer(1, "0.0.0.0:7001").listen("[::]:7001");
  addServer(2, "[::]:7002").listen("0.0.0.0:7002");
  for (const std::string host : {"127.0.0.1", "[::1]"})
    BOOST_TEST((numberIn(call(host + ":7001", 30s)) == 1 && numberIn(call(host + ":7002", 30s)) == 2));
  addServer(3, "0.0.0.0:7003");
  BOOST_TEST(!thrownBy([&] { addServer(4, "[::]:7003"); }).ok());
}

BOOST_AUTO_TEST_CASE(srv_records_give_members_and_weights) {
  const DnsServer dns("127.0.0.53", [](const std::string& name, uint16_t type) -> DnsAnswer {
    if (name != "_errand._tcp.c.test" || type != DnsServer::kSrv)
      return DnsServer::Answer{DnsServer::kNoSuchName};
    return DnsServer::Answer{
        DnsServer::kNoError,
        {DnsServer::srv(20, 1, 7003, "localhost"), DnsServer::srv(10, 0, 7001, "localhost"),
         DnsServer::srv(10, 30, 7002, "localhost")}};
  });
  configure("search b.test c.test");
  Node& client = addServer(2, "127.0.0.1:7002");
  const auto cluster = client.cluster<Peer>("peer", Members::parse("srv://_errand._tcp"));
  BOOST_TEST(numberIn(ask(cluster.ref())) == 2U);
  BOOST_TEST(
      (cluster.members() == std::vector<ClusterMember>{{"localhost:7001", 1}, {"localhost:7002", 30}}));
  BOOST_TEST(failed(ask(client.balance<Peer>("peer", Members::srv("_none._tcp"))), ErrorCode::Disconnected,
                    "in DNS"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
