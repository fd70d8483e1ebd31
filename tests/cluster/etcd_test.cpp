// Announcing and watching, against a real etcd.
#include <errand/rpc/blocking_client.h>

#include <kj/encoding.h>

#ifdef ERRAND_TLS
#include <tls/authority.h>
#endif

#include "etcd_cluster.h"
#include "own_dns.h"

namespace errand::test {
namespace {

struct Announcing : Hosted {
  Announcing() {
    options.etcdTimeout = 1s;
    options.etcdLeaseTime = 2s;
    options.maxReconnectDelay = 200ms;
  }

  /// It listens at port 7000 and its number.
  Node& announced(const std::string& etcd, uint64_t number, uint32_t weight = 1) {
    Node& node = addServer(number, "127.0.0.1:" + std::to_string(7000 + number), options);
    (void)node.announce(etcd, {.weight = weight});
    return node;
  }
  void untilMembers(const AnyCluster& cluster, const std::vector<int>& numbers, int line = __builtin_LINE()) {
    Addresses wanted;
    for (const int number : numbers) wanted.push_back("127.0.0.1:" + std::to_string(7000 + number));
    until([&] { return std::ranges::equal(cluster.members(), wanted, {}, &ClusterMember::address); }, line);
  }
  void runFor(Duration time) {
    until([end = now() + time] { return now() > end; });
  }
  /// It has no lease. Returns the revision.
  std::string put(const EtcdCluster& etcd, const std::string& key, const std::string& value) {
    const auto encoded = [](const std::string& text) {
      return std::string(kj::encodeBase64(kj::StringPtr(text.c_str()).asBytes()).cStr());
    };
    const std::string answer =
        etcd.post("kv/put", R"({"key":")" + encoded(key) + R"(","value":")" + encoded(value) + "\"}");
    BOOST_TEST_REQUIRE(contains(answer, "[200]"));
    return std::to_string(std::stoll(answer.substr(answer.find("\"revision\":\"") + 12)));
  }

  Options options = plainOptions();
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(etcd, Announcing)

BOOST_AUTO_TEST_CASE(nodes_come_and_go_through_compaction_and_the_loss_of_a_member) {
  EtcdCluster etcd(*this);
  Node& first = announced(etcd.address(), 1, 3);
  const auto probe = addNode(options).cluster<Peer>("peer", Members::etcd(etcd.address()));
  untilMembers(probe, {1});
  BOOST_TEST(probe.members()[0].weight == 3U);

  // This client has listed the members and has yet to watch, when the revision that it needs is compacted.
  Node& client = addNode(options);
  const auto cluster = client.cluster<Peer>("peer", Members::etcd(etcd.address()));
  client.progress();
  cluster.changedSince(0).wait().value();
  put(etcd, "/peers/by-hand", R"({"address":"127.0.0.1:7009"})");
  put(etcd, "/peers/junk", "[[");
  put(etcd, "/peers-too/x", R"({"address":"127.0.0.1:7007"})");
  const std::string revision = put(etcd, "/peers/deeper/x", R"({"address":"127.0.0.1:7008"})");
  BOOST_TEST(
      contains(etcd.post("kv/compaction", R"({"physical":true,"revision":)" + revision + "}"), "[200]"));
  untilMembers(cluster, {1, 9});
  BOOST_TEST(numberIn(ask(client.connect<Peer>(etcd.address() + "/peer"))) == 1U);

  // Each member in turn, so that one of them is the one that is watched.
  for (int lost = 0; lost < 3; ++lost) {
    etcd.members[lost].reset();
    Node& visitor = announced(etcd.address(), 2 + lost);
    untilMembers(cluster, {1, 2 + lost, 9});
    BOOST_TEST(succeeded(finish(visitor.drain())));
    untilMembers(cluster, {1, 9});
    etcd.start(lost);
    etcd.awaitLeader();
  }
  nodes.remove_if([&](const Node& node) { return &node == &first; });
  untilMembers(cluster, {9});
}

BOOST_AUTO_TEST_CASE(clients_keep_the_members_through_an_outage_after_which_nodes_announce_again) {
  EtcdCluster etcd(*this, 1);
  announced(etcd.address(), 1);
  Node& client = addNode(options);
  const auto cluster = client.cluster<Peer>("peer", Members::etcd(etcd.address()));
  untilMembers(cluster, {1});
  etcd.wipe(0);
  BOOST_TEST(failed(ask(client.connect<Peer>(etcd.address() + "/peer")), ErrorCode::Disconnected,
                    "etcd at 127.0.0.1:12370: cannot connect"));
  Node& late = addServer(2, "127.0.0.1:7002", options);
  BOOST_TEST(failed(finish(late.announce(etcd.address())), ErrorCode::Disconnected));
  BOOST_TEST(numberIn(ask(cluster.ref())) == 1U);
  etcd.start(0);
  untilMembers(cluster, {1, 2});
}

BOOST_AUTO_TEST_CASE(the_command_announces_withdraws_as_it_drains_and_calls) {
  EtcdCluster etcd(*this, 1);
  Program server({"errand", "serve", "--listen", "127.0.0.1:7001", "--announce", etcd.address("a/b")},
                 {"ERRAND_ETCD_LEASE_TIME=1h"});
  const auto cluster = addNode(options).cluster<Peer>("peer", Members::parse(etcd.address("a/b")));
  untilMembers(cluster, {1});
  BOOST_TEST(run({"errand", "call", etcd.address("a/b/echo"), "echo", R"({"data":"hello"})"}).is(0, "hello"));
  BOOST_TEST(run({"errand", "call", etcd.address("none/echo"), "echo"})
                 .is(5, "^errand: Reflection.*there are no members"));
  BOOST_TEST(run({"errand", "call", etcd.address("echo"), "echo"}).is(2, "PREFIX/NAME"));
  server.signal(SIGTERM);
  untilMembers(cluster, {});
  BOOST_TEST(server.finish().status == 0);
}

#ifdef ERRAND_TLS
BOOST_AUTO_TEST_CASE(tls_and_a_password) {
  // etcd's gateway refuses a client certificate that has a common name.
  const Credentials own = Authority("etcd").issue({.commonName = ""});
  options.etcdAuthoritiesFile = writeFile("ca.pem", own.authorities);
  options.etcdCertificateFile = writeFile("node.pem", own.certificate);
  options.etcdKeyFile = writeFile("node.key", own.key);
  EtcdCluster etcd(*this, 1, true);
  etcd.post("auth/user/add", R"({"name":"root","password":"se\"cret"})");
  etcd.post("auth/role/add", R"({"name":"root"})");
  etcd.post("auth/user/grant", R"({"user":"root","role":"root"})");
  BOOST_TEST_REQUIRE(contains(etcd.post("auth/enable", "{}"), "[200]"));
  const auto tryCall = [&] { return ask(addNode(options).connect<Peer>(etcd.address() + "/peer")); };
  BOOST_TEST(failed(tryCall(), ErrorCode::PermissionDenied));
  options.etcdUser = "root";
  options.etcdPassword = "wrong";
  BOOST_TEST(failed(tryCall(), ErrorCode::PermissionDenied, "authentication failed"));
  options.etcdPassword = "se\"cret";
  announced(etcd.address(), 1);
  const auto cluster = addNode(options).cluster<Peer>("peer", Members::etcd(etcd.address()));
  untilMembers(cluster, {1});
  // A restart forgets the tokens.
  etcd.members[0].reset();
  etcd.start(0);
  announced(etcd.address(), 2);
  untilMembers(cluster, {1, 2});
  options.etcdAuthoritiesFile = writeFile("other.pem", Authority("other").rootPem());
  BOOST_TEST(failed(tryCall(), ErrorCode::PermissionDenied, "unknown authority"));
}
#endif

BOOST_FIXTURE_TEST_CASE(neither_a_frozen_address_nor_a_dead_name_server_hides_etcd, OwnDns) {
  const EtcdCluster etcd(*this, 1);
  Options options = plainOptions();
  options.etcdTimeout = 1s;
  // IPv6 is dialled first.
  writeFile("hosts", "::1 both\n127.0.0.1 both\n");
  Node frozen(plainOptions());
  frozen.listen("[::1]:12370");
  BOOST_TEST(succeeded(finish(addServer(1, "127.0.0.1:7001", options).announce("etcd://both:12370/p"))));

  const DnsServer dead("127.0.0.52", silence), dns("127.0.0.53", zoneOf("etcd.test", {"127.0.0.1"}));
  configure("nameserver 127.0.0.52");
  BOOST_TEST(numberIn(ask(addNode(options).connect<Peer>("etcd://etcd.test:12370/p/peer"))) == 1U);
}

BOOST_AUTO_TEST_CASE(a_silent_watch_is_left_when_another_member_answers_at_its_address) {
  // It stands for a proxy, with the watch at one member and all else at another.
  const detail::Fd proxy(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const sockaddr_in at{AF_INET, htons(12379), {inet_addr("127.0.0.1")}, {}};
  requireCall(bind(proxy.get(), reinterpret_cast<const sockaddr*>(&at), sizeof at) == 0 &&
                  listen(proxy.get(), 8) == 0,
              "listening");
  options.etcdLeaseTime = 1s;
  const auto cluster = addNode(options).cluster<Peer>("peer", Members::etcd("etcd://127.0.0.1:12379/p"));
  std::vector<detail::Fd> accepted;
  int watches = 0;
  until([&] {
    if (detail::Fd next{accept(proxy.get(), nullptr, nullptr)}) accepted.push_back(std::move(next));
    char request[4096] = "";
    if (accepted.empty() || recv(accepted.back().get(), request, sizeof request - 1, MSG_DONTWAIT) <= 0)
      return false;
    const bool watch = contains(request, "/v3/watch");
    const std::string reply = std::string("HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n") +
                              R"({"header":{"revision":"1","member_id":"1844674407370955161)" +
                              (watch ? "1" : "2") + "\"}}\n";
    send(accepted.back().get(), reply.data(), reply.size(), MSG_NOSIGNAL);
    watches += watch ? 1 : 0;
    return watches == 2;
  });
  // A list, a watch, the probe, and then a list and a watch again.
  BOOST_TEST(accepted.size() >= 5U);
}

BOOST_AUTO_TEST_CASE(bad_addresses_and_options_are_explained) {
  Node& node = addNode();
  for (const char* bad : {"etcd://a:1", "etcd://a:1/", "etcd:///p", "etcd://a/p", "a:1/p"})
    BOOST_TEST(
        failed(thrownBy([&] { node.balance<Peer>("peer", Members::etcd(bad)); }), ErrorCode::InvalidArgument),
        bad);
  BOOST_TEST(!contains(thrownBy([&] { node.connect<Peer>("etcd://me:secret@a:1/p/peer"); }).error().message(),
                       "secret"));
  BOOST_TEST(failed(thrownBy([&] { (void)node.announce("etcd://127.0.0.1:1/p"); }),
                    ErrorCode::InvalidArgument, "listen"));
  const BlockingClient<Peer> blocking("etcd://127.0.0.1:1/p/peer", options);
  BOOST_TEST(failed(blocking.call([](const Ref<Peer>& peer) { return peer.writeRequest().send(); }),
                    ErrorCode::Disconnected, "etcd at"));
  options.etcdUser = "root";
  BOOST_TEST(failed(thrownBy([&] { addNode(options).connect<Peer>("etcd://192.0.2.1:1/p/peer"); }),
                    ErrorCode::PermissionDenied, "in the clear"));
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_FIXTURE_TEST_SUITE(etcd_frozen, Announcing)

BOOST_AUTO_TEST_CASE(a_watch_leaves_a_frozen_member) {
  EtcdCluster etcd(*this);
  const auto cluster = addNode(options).cluster<Peer>("peer", Members::etcd(etcd.address()));
  std::vector<int> numbers;
  for (int frozen = 0; frozen < 3; ++frozen) {
    runFor(500ms);
    etcd.members[frozen]->freeze();
    announced(etcd.address(), numbers.emplace_back(frozen));
    untilMembers(cluster, numbers);
    etcd.members[frozen]->signal(SIGCONT);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
