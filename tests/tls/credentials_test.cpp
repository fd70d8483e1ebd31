// Giving credentials, and replacing them.
#include <filesystem>
#include <fstream>

#include "tls_rig.h"

namespace errand::test {
namespace {

struct Folder {
  Folder() { std::filesystem::create_directory(path); }
  ~Folder() { std::filesystem::remove_all(path); }

  std::string write(const std::string& name, const std::string& text) const {
    std::ofstream(path / name) << text;
    return path / name;
  }

  const std::filesystem::path path = std::filesystem::temp_directory_path() / ("errand-" + freshClusterKey());
};

struct Variable {
  Variable(const char* variableName, const std::string& value) : name(variableName) {
    setenv(name, value.c_str(), 1);
  }
  ~Variable() { unsetenv(name); }
  const char* const name;
};

template <class Change>
Credentials changed(Credentials credentials, Change change) {
  change(credentials);
  return credentials;
}

/// The second line of a PEM text.
std::string bodyOf(const std::string& pem) { return pem.substr(pem.find('\n') + 1, 64); }

}  // namespace

BOOST_AUTO_TEST_SUITE(only_tls)
BOOST_FIXTURE_TEST_SUITE(credentials, TlsRig)

BOOST_AUTO_TEST_CASE(bad_credentials_are_explained_without_secrets_and_replace_nothing) {
  start();
  const Folder folder;
  const Credentials good = authority.issue({.commonName = "replacement"});
  const std::string secret = freshClusterKey();
  const std::string& pem = good.certificate;
  const std::pair<Credentials, std::string> cases[] = {
      {{.clusterKey = secret.substr(0, 31)}, "tlsClusterKey: key 1 is shorter than 32"},
      {{.clusterKey = secret + " short"}, "key 2 is shorter than 32"},
      {{.clusterKey = secret + "\xff"}, "not printable"},
      {{.clusterKeyFile = folder.write("blank", " \n")}, "tlsClusterKeyFile: it holds no key"},
      {{.clusterKeyFile = secret}, "tlsClusterKeyFile: cannot open it: No such file"},
      {{.clusterKeyFile = folder.path}, "Is a directory"},
      {{.clusterKeyFile = folder.write("huge", std::string(5 * kMiB, 'k'))}, "larger than 4.0 MiB"},
      {{.clusterKey = secret, .clusterKeyFile = "key"}, "only one of tlsClusterKey and tlsClusterKeyFile"},
      {{.key = good.key, .clusterKey = secret}, "not both"},
      {{.peerName = "db.test"}, "set one of tlsCertificate and tlsCertificateFile"},
      {{.certificateFile = folder.path / "absent"}, "absent: cannot open it"},
      {{.certificateFile = good.key}, "expected a path"},
      {{.certificate = good.key}, "tlsCertificate: expected PEM text with a certificate"},
      {{.certificate = pem + pem.substr(0, 200)}, "certificate 2 is damaged"},
      {{.certificate = pem}, "set one of tlsKey and tlsKeyFile"},
      {{.certificate = pem, .key = good.key.substr(0, 120)}, "tlsKey: expected PEM text with a private key"},
      {{.certificate = pem, .key = authority.issue().key}, "not the key of the certificate"},
      {{.certificate = pem, .key = good.key}, "set one of tlsAuthorities and tlsAuthoritiesFile"},
      {authority.issue({.passphrase = "open sesame"}), "has a passphrase"},
      {changed(good, [](Credentials& c) { c.authorities = "none"; }), "tlsAuthorities: expected PEM"},
      {changed(good, [](Credentials& c) { c.peerName = ".test"; }), "tlsPeerName: "},
  };
  for (const auto& each : cases) {
    const Status atStart = thrownBy([&] { const Node node(with(each.first)); });
    BOOST_TEST(failed(atStart, ErrorCode::InvalidArgument, each.second));
    const Status status = server->setCredentials(each.first);
    BOOST_TEST_REQUIRE(failed(status, ErrorCode::InvalidArgument, each.second));
    BOOST_TEST(!contains(status.error().message(), secret.substr(0, 16)));
    BOOST_TEST(!contains(status.error().message(), bodyOf(good.key)));
    BOOST_TEST(ERR_peek_error() == 0UL);
  }
  BOOST_TEST(failed(server->setCredentials(authority.issue({.validFromDay = -2, .validToDay = -1})),
                    ErrorCode::InvalidArgument, "has expired"));
  BOOST_TEST(echoes(probe));
  BOOST_TEST(connect(addNode(clientOptions), address).connection()->identity.commonName == "server");
}

BOOST_AUTO_TEST_CASE(tls_cannot_be_turned_on_or_off_in_a_running_node) {
  start();
  BOOST_TEST(failed(server->setCredentials({}), ErrorCode::InvalidArgument, "turned off"));
  BOOST_TEST(failed(callWith({}), ErrorCode::PermissionDenied, "requires TLS"));
  BOOST_TEST(
      failed(addNode(with({})).setCredentials(clientOptions.tls), ErrorCode::InvalidArgument, "turned on"));
}

BOOST_AUTO_TEST_CASE(describe_hides_secrets) {
  Options options = with(authority.issue());
  options.tls.clusterKey = freshClusterKey();
  options.tls.certificate += options.tls.key;
  options.tls.keyFile = options.tls.key;
  Options copy = options;
  for (const auto& [name, value] : options.describe()) {
    BOOST_TEST(!contains(value, options.tls.clusterKey));
    BOOST_TEST(!contains(value, bodyOf(options.tls.key)));
    BOOST_TEST(succeeded(copy.set(name, value)));
  }
  BOOST_TEST((copy.tls == options.tls));
  BOOST_TEST(
      failed(Options().set("tlsClusterKey", "(hidden)"), ErrorCode::InvalidArgument, "the secret itself"));
}

BOOST_AUTO_TEST_CASE(a_variable_gives_a_credential_but_may_not_be_blank) {
  const std::string key = freshClusterKey();
  {
    const Variable variable("ERRAND_TLS_CLUSTER_KEY", key);
    BOOST_TEST(Options().effective()->tls.clusterKey == key);
  }
  const Variable variable("ERRAND_TLS_CLUSTER_KEY", "");
  BOOST_TEST(failed(Options().effective(), ErrorCode::InvalidArgument, "ERRAND_TLS_CLUSTER_KEY is empty"));
}

BOOST_AUTO_TEST_CASE(files_are_read_again) {
  const Folder folder;
  const auto store = [&](const Credentials& text) {
    return Credentials{.certificateFile = folder.write("node.pem", text.certificate),
                       .keyFile = folder.write("node.key", text.key),
                       .authoritiesFile = folder.write("ca.pem", text.authorities)};
  };
  serverOptions.tls = store(serverOptions.tls);
  start();
  PendingNote held = noted(probe.holdAsideRequest(), 7).send();
  until([&] { return actor->holding() == 1; });

  const Authority successor("successor");
  store(successor.issue());
  BOOST_TEST(succeeded(server->setCredentials(server->options().tls)));
  BOOST_TEST(succeeded(callWith(successor.issue())));
  BOOST_TEST(failed(callWith(clientOptions.tls), ErrorCode::PermissionDenied, "unknown authority"));
  actor->release();
  BOOST_TEST(succeeded(finish(held)));
  BOOST_TEST(failed(finish(probe.echoRequest().send()), ErrorCode::PermissionDenied, Delivery::NotDelivered));
}

BOOST_AUTO_TEST_CASE(a_handshake_under_way_does_not_escape_a_withdrawal) {
  serverOptions.tls = clientOptions.tls = {.clusterKey = freshClusterKey()};
  startApart();
  pause(*client);
  probe = client->connect<Probe>(address + "/probe");
  until([&] { return client->progress(), server->gauges().connections == 1; });
  BOOST_TEST(succeeded(server->setCredentials({.clusterKey = freshClusterKey()})));
  resume(*client);
  BOOST_TEST(failed(finish(probe.echoRequest().send()), ErrorCode::PermissionDenied, Delivery::NotDelivered,
                    "withdrawn"));
  BOOST_TEST(actor->started.empty());
}

BOOST_AUTO_TEST_CASE(a_cluster_key_is_rotated_one_node_at_a_time_without_an_outage) {
  const Folder folder;
  const std::string old = freshClusterKey(), fresh = freshClusterKey();
  serverOptions.tls = clientOptions.tls = {.clusterKey = old};
  start();
  client->publish("probe", client->spawn<Prober>());
  const std::string stages[] = {old + "\n" + fresh + "\n", fresh + "\r\n" + old, fresh};
  for (const std::string& keys : stages) {
    for (Node* node : {server, client}) {
      BOOST_TEST(succeeded(node->setCredentials({.clusterKeyFile = folder.write("keys", keys)})));
      // A new address makes a new connection.
      BOOST_TEST(echoes(connect(*client, server->listen(freshAddress()))));
      BOOST_TEST(echoes(connect(*server, client->listen(freshAddress()))));
      BOOST_TEST(echoes(probe));
    }
  }
  BOOST_TEST(failed(callWith({.clusterKey = old}), ErrorCode::PermissionDenied, "cluster key"));
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
