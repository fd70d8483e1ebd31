// Who gets in, what each side is told, and what handlers and the hook see.
#include <conformance/worker_rig.h>

#include "tls_rig.h"

namespace errand::test {

using Proof = PeerIdentity::Proof;
using Names = std::vector<std::string>;

BOOST_AUTO_TEST_SUITE(only_tls)
BOOST_FIXTURE_TEST_SUITE(authentication, TlsRig)

BOOST_AUTO_TEST_CASE(each_side_sees_the_certificate_of_the_other) {
  clientOptions.tls = authority.issue(
      {.commonName = "client", .names = "DNS:a.test,DNS:b.test,IP:::1,URI:spiffe://cluster.test/client"});
  start();
  const PeerIdentity caller = identityInHandler(probe);
  BOOST_TEST((caller.proof == Proof::Certificate));
  BOOST_TEST(caller.subject == "CN=client");
  BOOST_TEST(caller.issuer == "CN=authority");
  BOOST_TEST(caller.commonName == "client");
  BOOST_TEST(caller.dnsNames == (Names{"a.test", "b.test"}));
  BOOST_TEST(caller.ipAddresses == Names{"::1"});
  BOOST_TEST(caller.uris == Names{"spiffe://cluster.test/client"});
  BOOST_TEST(caller.fingerprint.size() == 64U);
  BOOST_TEST(server->connections().at(0).identity.fingerprint == caller.fingerprint);
  BOOST_TEST(probe.connection()->identity.commonName == "server");
  BOOST_TEST(probe.connection()->identity.fingerprint != caller.fingerprint);
  BOOST_TEST((identityInHandler(actor.ref()).proof == Proof::SameNode));
}

BOOST_AUTO_TEST_CASE(a_name_with_a_null_in_it_does_not_pass_for_its_start) {
  clientOptions.tls = authority.issue({.commonName = std::string("admin\0x", 7)});
  start();
  BOOST_TEST(identityInHandler(probe).commonName == "admin\\x00x");
}

BOOST_AUTO_TEST_CASE(without_tls_a_peer_has_proved_nothing) {
  serverOptions.tls = clientOptions.tls = {};
  start();
  BOOST_TEST((identityInHandler(probe).proof == Proof::None));
}

BOOST_AUTO_TEST_CASE(a_cluster_key_is_known_by_its_fingerprint) {
  const std::string key = freshClusterKey();
  serverOptions.tls = clientOptions.tls = {.clusterKey = key};
  start();
  const PeerIdentity caller = identityInHandler(probe);
  BOOST_TEST((caller.proof == Proof::ClusterKey));
  BOOST_TEST(caller.fingerprint == probe.connection()->identity.fingerprint);
  BOOST_TEST(key.find(caller.fingerprint) == key.npos);
}

BOOST_AUTO_TEST_CASE(intermediates_travel_with_the_certificate) {
  const Authority intermediate("intermediate", &authority);
  serverOptions.tls = clientOptions.tls = intermediate.issue();
  start();
  BOOST_TEST(identityInHandler(probe).issuer == "CN=intermediate");
}

BOOST_AUTO_TEST_CASE(a_plain_dialler_is_told_that_tls_is_required) {
  clientOptions.tls = {};
  expectRefusal("the peer requires TLS", "this node requires TLS, and the peer does not use it");
}

BOOST_AUTO_TEST_CASE(a_tls_dialler_does_not_settle_for_a_plain_listener) {
  serverOptions.tls = {};
  expectRefusal("this node requires TLS, and the peer does not use it", "the peer uses TLS");
}

BOOST_AUTO_TEST_CASE(a_wrong_cluster_key_is_refused) {
  serverOptions.tls = {.clusterKey = freshClusterKey()};
  clientOptions.tls = {.clusterKey = freshClusterKey()};
  expectRefusal("does not have this node's cluster key", "cluster key is not one of this node's");
  for (const Options* options : {&serverOptions, &clientOptions})
    BOOST_TEST(!contains(serverLog + clientLog, options->tls.clusterKey));
}

BOOST_AUTO_TEST_CASE(a_certificate_is_no_cluster_key) {
  serverOptions.tls = {.clusterKey = freshClusterKey()};
  expectRefusal("the peer uses a cluster key", "offered no cluster key");
}

BOOST_AUTO_TEST_CASE(a_cluster_key_is_no_certificate) {
  clientOptions.tls = {.clusterKey = freshClusterKey()};
  expectRefusal("the peer uses certificates", "the peer uses a cluster key");
}

BOOST_AUTO_TEST_CASE(a_listener_with_another_address_is_refused) {
  serverOptions.tls = authority.issue({.names = "IP:127.0.0.2,DNS:localhost"});
  expectRefusal("not for 127.0.0.1", "not for the name dialled");
}

BOOST_AUTO_TEST_CASE(a_common_name_does_not_stand_for_a_host_name) {
  serverOptions.tls = authority.issue({.commonName = "db.test", .names = ""});
  clientOptions.tls.peerName = "db.test";
  expectRefusal("not for db.test", "not for the name dialled");
}

BOOST_AUTO_TEST_CASE(the_name_checked_is_the_one_dialled_unless_another_is_given) {
  serverOptions.tls = authority.issue({.names = "DNS:localhost,DNS:*.db.test"});
  startApart();
  BOOST_TEST(echoes(connect(*client, "localhost" + address.substr(address.rfind(':')))));
  BOOST_TEST(echoes(connect(*client, server->listen("unix:@errand-tls-" + freshClusterKey()))));
  Credentials credentials = clientOptions.tls;
  BOOST_TEST(failed(callWith(credentials), ErrorCode::PermissionDenied, "not for 127.0.0.1"));
  credentials.peerName = "one.db.test";
  BOOST_TEST(succeeded(callWith(credentials)));
}

BOOST_AUTO_TEST_CASE(a_uri_can_be_the_name_of_a_listener) {
  serverOptions.tls = authority.issue({.names = "URI:spiffe://example.test/db"});
  clientOptions.tls.peerName = "spiffe://example.test/other";
  expectRefusal("is not for spiffe://example.test/other", "not for the name dialled");
  for (const char* name : {"spiffe://example.test/d", "spiffe://example.test/db/", "example.test", ""}) {
    clientOptions.tls.peerName = name;
    BOOST_TEST(failed(callWith(clientOptions.tls), ErrorCode::PermissionDenied, "is not for"));
  }
  clientOptions.tls.peerName = "spiffe://example.test/db";
  BOOST_TEST(succeeded(callWith(clientOptions.tls)));
  // The name alone proves nothing.
  clientOptions.tls.authorities = Authority("stranger").rootPem();
  BOOST_TEST(failed(callWith(clientOptions.tls), ErrorCode::PermissionDenied, "unknown authority"));
}

BOOST_AUTO_TEST_CASE(a_dialler_from_an_unknown_authority_is_refused) {
  clientOptions.tls = Authority("stranger").issue();
  clientOptions.tls.authorities = authority.rootPem();
  expectRefusal("this node's certificate is from an unknown authority",
                "the peer's certificate is from an unknown authority");
}

BOOST_AUTO_TEST_CASE(a_listener_from_an_unknown_authority_is_refused) {
  serverOptions.tls = Authority("stranger").issue();
  serverOptions.tls.authorities = authority.rootPem();
  expectRefusal("the peer's certificate is from an unknown authority",
                "this node's certificate is from an unknown authority");
}

BOOST_AUTO_TEST_CASE(an_expired_dialler_is_refused) {
  clientOptions.tls = authority.issue({.validFromDay = -2, .validToDay = -1});
  expectRefusal("this node's certificate, or an authority's, has expired",
                "the peer's certificate, or an authority's, has expired");
  BOOST_TEST(contains(clientLog, "tlsCertificate: the certificate has expired"));
}

BOOST_AUTO_TEST_CASE(an_expired_listener_is_refused) {
  serverOptions.tls = authority.issue({.validFromDay = -2, .validToDay = -1});
  expectRefusal("the peer's certificate, or an authority's, has expired",
                "this node's certificate, or an authority's, has expired");
}

BOOST_AUTO_TEST_CASE(the_hook_refuses_a_dialler_with_a_reason) {
  serverOptions.authorize = [](const NewPeer& peer) -> Status {
    BOOST_TEST(!peer.dialled);
    BOOST_TEST(contains(peer.address, "127.0.0.1:"));
    if (peer.identity.commonName == "admin") return {};
    return Error(ErrorCode::Disconnected, peer.identity.commonName + " is no administrator");
  };
  expectRefusal("the listener refused the connection: client is no administrator", "is no administrator");
  BOOST_TEST(succeeded(callWith(authority.issue({.commonName = "admin"}))));
}

BOOST_AUTO_TEST_CASE(a_hook_that_throws_refuses_the_listener) {
  clientOptions.authorize = [this](const NewPeer& peer) -> Status {
    BOOST_TEST((peer.dialled && peer.address == address));
    throw std::runtime_error("no list has " + peer.identity.commonName);
  };
  expectRefusal("no list has server", "the dialler refused the connection: no list has server");
}

BOOST_AUTO_TEST_CASE(the_hook_is_not_asked_about_a_peer_that_failed_to_prove_itself) {
  int asked = 0;
  serverOptions.authorize = [&](const NewPeer&) { return ++asked, Status(); };
  clientOptions.tls = authority.issue({.validFromDay = 1, .validToDay = 2});
  expectRefusal("not valid yet", "not yet valid");
  BOOST_TEST(asked == 0);
}

BOOST_AUTO_TEST_CASE(a_stalled_handshake_ends_at_connect_timeout) {
  serverOptions.connectTimeout = scaled(100ms);
  startApart();
  pause(*server);
  const Ref<Probe> waiting = client->connect<Probe>(address + "/probe");
  until([&] { return client->counters().streamWrites > 0; });
  pause(*client);
  resume(*server);
  until([&] { return server->gauges().connections == 1; });
  until([&] { return server->gauges().connections == 0; });
}

BOOST_AUTO_TEST_CASE(an_error_that_the_host_left_in_openssl_does_no_harm) {
  start();
  ERR_raise(ERR_LIB_USER, 1);
  BOOST_TEST(echoes(probe, kMiB));
  ERR_clear_error();
}

BOOST_FIXTURE_TEST_CASE(workers_have_identities_and_replace_their_credentials, WorkerRig) {
  const Authority authority("authority");
  receiverOptions.tls = authority.issue({.commonName = "receiver"});
  senderOptions.tls = authority.issue({.commonName = "sender"});
  start();
  BOOST_TEST(in.identity().commonName == "sender");
  BOOST_TEST(succeeded(receiver->setCredentials(authority.issue({.commonName = "renewed"}))));
  BOOST_TEST(connect(*sender).first.identity().commonName == "renewed");
  until([&] { return out.identity().commonName == "renewed"; });
  settle();
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
