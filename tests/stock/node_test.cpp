// What a node does for its own protocol, it does for this one.
#include <errand/rpc/balance.h>

#include <unistd.h>

#ifdef ERRAND_TLS
#include <kj/compat/tls.h>

#include "../tls/authority.h"
#endif

#include "rig.h"

namespace errand::test {

BOOST_AUTO_TEST_SUITE(node_features)

BOOST_AUTO_TEST_CASE(unix_sockets_work_both_ways) {
  for (const Dialler dialler : {Dialler::Stock, Dialler::Errand}) {
    Rig rig(dialler, {}, "unix:@errand-stock-" + std::to_string(getpid()));
    BOOST_TEST(rig.echo(rig.toErrand) == "hello");
    BOOST_TEST(rig.echo(rig.toStock) == "hello");
  }
}

BOOST_FIXTURE_TEST_CASE(bad_addresses_are_explained, Rig) {
  BOOST_TEST(
      failed(thrownBy([&] { node.listen("capnp://127.0.0.1:0"); }), ErrorCode::InvalidArgument, "/NAME"));
  BOOST_TEST(failed(thrownBy([&] { node.connect<Thing>("capnp://127.0.0.1:1/thing"); }),
                    ErrorCode::InvalidArgument, "with no name"));
  BOOST_TEST(contains(failureOf(startEcho(dialWithStock(node.listen("capnp://127.0.0.1:0/none")))).second,
                      "no actor is published as \"none\""));
}

BOOST_FIXTURE_TEST_CASE(a_client_of_the_wrong_protocol_is_told_so, Rig) {
  const std::string native = node.listen("127.0.0.1:0"), capnp = node.listen("capnp://127.0.0.1:0/thing");
  BOOST_TEST(
      contains(failureOf(startEcho(dialWithStock(native))).second, "this port speaks Errand's protocol"));
  BOOST_TEST(failed(wait(startEcho(node.connect<Thing>("capnp://" + native))), ErrorCode::Protocol,
                    Delivery::NotDelivered, "this port speaks Errand's protocol"));
  BOOST_TEST(failed(wait(startEcho(node.connect<Thing>(capnp.substr(8) + "/thing"))), ErrorCode::Protocol,
                    Delivery::NotDelivered, "this port speaks Cap'n Proto RPC"));
  BOOST_TEST(echo(node.connect<Thing>(capnp)) == "hello");
}

BOOST_AUTO_TEST_CASE(a_monitor_on_a_promise_that_leads_back_holds_neither_the_actor_nor_its_calls) {
  for (const bool early : {true, false}) {
    Rig rig(Dialler::Errand);
    Ref<Thing> promised;
    std::optional<Pending<ActorEnd>> monitor;
    {
      auto request = rig.toStock.bounceRequest();
      request.setThing(rig.node.spawnOwned<ErrandThing>(rig.errand).ref());
      auto pending = request.send();
      promised = pending.pipeline().getThing();
      if (early) monitor = promised.monitor();
      BOOST_TEST(succeeded(rig.wait(pending)));
    }
    if (!early) monitor = promised.monitor();
    BOOST_TEST(rig.echo(promised) == "hello");
    BOOST_TEST(!monitor->ready());
    promised = {};
    BOOST_TEST((rig.wait(*monitor)->kind == ActorEnd::Kind::Stopped));
  }
}

BOOST_AUTO_TEST_CASE(a_bootstrap_reference_outlives_its_connection) {
  Rig rig(Dialler::Errand);
  const std::string address = rig.toStock.toString();
  const Ref<Thing> child = rig.wait(rig.toStock.childRequest().send())->getThing();
  auto monitor = child.monitor();
  auto hanging = rig.toStock.hangRequest().send();
  rig.until([&] { return rig.stock.hanging == 1; });
  rig.stopStockServer();
  BOOST_TEST(failed(rig.wait(hanging), ErrorCode::Disconnected, Delivery::Unknown));
  BOOST_TEST((rig.wait(monitor)->kind == ActorEnd::Kind::NodeLost));
  BOOST_TEST(failed(rig.wait(Rig::startEcho(child)), ErrorCode::Disconnected, Delivery::NotDelivered));
  BOOST_TEST(failed(rig.wait(Rig::startEcho(rig.toStock)), ErrorCode::Disconnected, Delivery::NotDelivered));
  rig.listenWithStock(address.substr(8));
  BOOST_TEST(rig.echo(rig.toStock) == "hello");
  BOOST_TEST(succeeded(rig.wait(rig.toStock.noteRequest().sendOneWay())));
  rig.toStock = {};
  rig.until([&] { return rig.node.gauges().connections == 0; });
}

BOOST_AUTO_TEST_CASE(a_frozen_peer_is_noticed_and_a_slow_handler_is_not) {
  Options options;
  options.peerTimeout = 250ms;
  Rig rig(Dialler::Errand, options);
  auto hanging = rig.toStock.hangRequest().send();
  rig.wait(rig.node.sleep(600ms)).value();
  BOOST_TEST(!hanging.ready());
  rig.stockIsFrozen = true;
  BOOST_TEST(failed(rig.wait(hanging), ErrorCode::Disconnected, Delivery::Unknown, "peerTimeout"));
}

BOOST_FIXTURE_TEST_CASE(balanced_references_take_stock_members, Rig) {
  const auto balanced = node.balance<Thing>(
      "thing", Members::list({listenWithStock("127.0.0.1:0"), node.listen("capnp://127.0.0.1:0/thing")}));
  until([&] {
    wait(startNote(balanced, 1)).value();
    return stock.notes.size() > 3 && errand.notes.size() > 3;
  });
  stopStockServer();
  until([&] { return node.connections().size() == 2; });
  errand.notes.clear();
  for (int i = 0; i < 10; ++i) wait(startNote(balanced, 1)).value();
  BOOST_TEST(errand.notes.size() == 10U);
}

BOOST_FIXTURE_TEST_CASE(a_stock_member_of_a_cluster_can_be_named, Rig) {
  const std::string member = listenWithStock("127.0.0.1:0");
  const auto cluster =
      node.cluster<Thing>("thing", Members::list({member, node.listen("capnp://127.0.0.1:0/thing")}));
  for (int i = 0; i < 4; ++i) wait(startNote(cluster.member(member), 1)).value();
  BOOST_TEST((stock.notes.size() == 4 && errand.notes.empty()));
  BOOST_TEST(cluster.usable(member));
}

BOTH_WAYS(interceptors_and_statistics_see_the_calls) {
  struct Guard final : Interceptor {
    Status beforeSend(CallInfo& info) override { return check(info); }
    Status beforeHandler(CallInfo& info, const AnyCall&) override { return check(info); }
    static Status check(const CallInfo& info) {
      return info.methodName == "note" ? Error(ErrorCode::PermissionDenied, "no notes") : Status();
    }
  };
  node.intercept(std::make_shared<Guard>());
  BOOST_TEST(contains(failureOf(startNote(toErrand, 1)).second, "PermissionDenied: no notes"));
  BOOST_TEST(failed(wait(startNote(toStock, 1)), ErrorCode::PermissionDenied, Delivery::NotDelivered));
  echo(toErrand);
  echo(toStock);
  const Statistics statistics = node.statistics();
  const auto countedOnce = [](const MethodStatistics& method) {
    return method.methodName == "echo" && method.calls == 1;
  };
  BOOST_TEST(std::ranges::count_if(statistics.methods, countedOnce) == 2);
  BOOST_TEST(statistics.peers.at(0).transport == "capnp");
}

BOOST_FIXTURE_TEST_CASE(connections_take_turns_at_an_actor, Rig) {
  const std::string address = node.listen("capnp://127.0.0.1:0/thing");
  Thing::Client greedy = dialWithStock(address), modest = dialWithStock(address);
  echo(greedy);
  echo(modest);
  std::vector<kj::Promise<void>> sent;
  for (uint32_t number = 100; number < 300; ++number) {
    auto request = greedy.pushRequest();
    request.setNumber(number);
    sent.push_back(request.send());
  }
  until([&] { return node.gauges().incomingCalls > 150; });
  wait(startNote(modest, 1));
  BOOST_TEST((std::ranges::find(errand.notes, 1) - errand.notes.begin() < 150));
}

BOOST_AUTO_TEST_CASE(the_memory_budget_and_the_message_limit_apply) {
  Options options;
  options.maxMemoryBytes = 16 << 20;
  options.maxMessageBytes = 1 << 20;
  Rig rig(Dialler::Stock, options);
  std::vector<kj::Promise<void>> hanging;
  hanging.reserve(2500);
  for (int i = 0; i < 2500; ++i) hanging.push_back(rig.toErrand.hangRequest().send().ignoreResult());
  const auto [type, reason] = rig.failureOf(kj::mv(hanging.back()));
  BOOST_TEST((type == kj::Exception::Type::OVERLOADED));
  BOOST_TEST(contains(reason, "maxMemoryBytes"));
  hanging.clear();
  rig.until([&] { return rig.node.gauges().memoryBytes == 0; });

  const std::string large(1 << 20, 'x');
  auto request = rig.toStock.joinRequest();
  request.setFirst(request.attach(std::as_bytes(std::span(large))));
  BOOST_TEST(
      failed(rig.wait(request.send()), ErrorCode::TooLarge, Delivery::NotDelivered, "maxMessageBytes"));
  BOOST_TEST(rig.echo(rig.toStock) == "hello");
}

BOTH_WAYS(a_drain_finishes_calls_and_refuses_new_ones) {
  auto request = toErrand.bounceRequest();
  request.setThing(toErrand);
  request.setGated(true);
  auto running = request.send();
  auto pipelined = startEcho(running.getThing());
  until([&] { return node.gauges().incomingCalls == 2; });
  auto drained = node.drain(20s);
  BOOST_TEST((failureOf(startEcho(toErrand)).first == kj::Exception::Type::DISCONNECTED));
  BOOST_TEST(!drained.ready());
  errand.gateOpen = true;
  BOOST_TEST(succeeded(wait(drained)));
  BOOST_TEST(wait(kj::mv(pipelined)).getText().cStr() == "hello");
  BOOST_TEST(node.gauges().connections == 0U);
}

#ifdef ERRAND_TLS
BOOST_AUTO_TEST_CASE(tls_works_both_ways_with_kj_tls) {
  const Authority authority("root");
  const Credentials theirs = authority.issue({.commonName = "stock"});
  const kj::TlsCertificate root(authority.rootPem().c_str());
  const kj::TlsKeypair keys{kj::TlsPrivateKey(theirs.key.c_str()),
                            kj::TlsCertificate(theirs.certificate.c_str())};
  kj::TlsContext::Options terms;
  terms.useSystemTrustStore = false;
  terms.verifyClients = true;
  terms.trustedCertificates = kj::arrayPtr(&root, 1);
  terms.defaultKeypair = keys;
  kj::TlsContext tls(kj::mv(terms));

  Options options;
  options.tls = authority.issue();
  Rig rig(options);
  const std::string address = rig.node.listen("capnp://127.0.0.1:0/thing");
  Thing::Client secured =
      rig.overStream(rig.wait(tls.wrapClient(rig.wait(rig.parse(address)->connect()), "localhost")));
  const std::string large(500'000, 'x');
  BOOST_TEST((rig.echo(secured, large) == large));
  BOOST_TEST(rig.actor->lastCaller == "stock");
  BOOST_TEST(contains(rig.failureOf(Rig::startEcho(rig.dialWithStock(address))).second, "requires TLS"));

  auto listener = rig.parse("127.0.0.1:0")->listen();
  const auto toStock = rig.node.connect<Thing>("capnp://127.0.0.1:" + std::to_string(listener->getPort()));
  rig.serve(tls.wrapPort(kj::mv(listener)));
  BOOST_TEST((rig.echo(toStock, large) == large));
  BOOST_TEST(toStock.connection()->identity.commonName == "stock");

  // Withdrawing the authority ends the connections that rest on it.
  rig.node.setCredentials(Authority("another").issue()).value();
  rig.until([&] { return rig.node.connections().empty(); });
}
#endif

BOOST_AUTO_TEST_CASE(authorize_is_asked) {
  Options options;
  options.authorize = [](const NewPeer&) -> Status { return Error(ErrorCode::Failed, "not you"); };
  Rig rig(options);
  Thing::Client refused = rig.dialWithStock(rig.node.listen("capnp://127.0.0.1:0/thing"));
  BOOST_TEST(contains(rig.failureOf(Rig::startEcho(refused)).second, "not you"));
  BOOST_TEST(failed(rig.wait(Rig::startEcho(rig.node.connect<Thing>(rig.listenWithStock("127.0.0.1:0")))),
                    ErrorCode::PermissionDenied, Delivery::NotDelivered, "not you"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
