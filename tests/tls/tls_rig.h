#pragma once

#include <conformance/rig.h>

#include <openssl/err.h>

#include "authority.h"

namespace errand::test {

/// Holds the warnings of two nodes. It is a base of its own so that it outlives them.
struct Warnings {
  std::string serverLog;
  std::string clientLog;
};

/// A Rig whose two nodes start with certificates of one authority.
struct TlsRig : Warnings, Rig {
  TlsRig() {
    serverOptions.tls = authority.issue({.commonName = "server"});
    clientOptions.tls = authority.issue({.commonName = "client"});
    serverOptions.log = into(serverLog);
    clientOptions.log = into(clientLog);
  }

  void teardown() {
    Rig::teardown();
    BOOST_TEST(ERR_peek_error() == 0UL);
  }

  static std::function<void(LogLevel, std::string_view)> into(std::string& log) {
    return [&log](LogLevel level, std::string_view line) {
      if (level == LogLevel::Warning) log.append(line).append("\n");
    };
  }

  static Options with(const Credentials& credentials) {
    Options options = testOptions();
    options.tls = credentials;
    return options;
  }

  /// Starts the nodes, and checks that a call is refused unseen, and that each side is told why.
  void expectRefusal(std::string_view clientHears, std::string_view serverHears) {
    startApart();
    const auto reply = finish(client->connect<Probe>(address + "/probe").echoRequest().send());
    BOOST_TEST(failed(reply, ErrorCode::PermissionDenied, Delivery::NotDelivered, clientHears));
    until([&] { return server->gauges().connections == 0; });
    BOOST_TEST(contains(serverLog, serverHears));
    BOOST_TEST(actor->started.empty());
  }

  /// Whether a new node with these credentials can call the server.
  Status callWith(const Credentials& credentials) {
    Node& node = addNode(with(credentials));
    return finish(node.connect<Probe>(address + "/probe").echoRequest().send()).status();
  }

  PeerIdentity identityInHandler(const Ref<Probe>& target) {
    PeerIdentity seen;
    actor->onScript = [&](NoteCall call) {
      seen = call.identity();
      return Task<>();
    };
    BOOST_TEST(succeeded(finish(target.scriptRequest().send())));
    return seen;
  }

  Authority authority{"authority"};
};

}  // namespace errand::test
