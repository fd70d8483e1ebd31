// What a peer can reach through a node: its actors, and the addresses that only that node can dial.
#include <errand/rpc/core/node_core.h>
#include <errand/transport/sim/simulation.h>
#include <support/lossy_network.h>

#include "things.h"

namespace errand::test {
namespace {

/// A reference that `from` calls over its one connection, however it came by the target.
Ref<Thing> overItsConnection(Node& from, detail::Target target) {
  detail::NodeCore& core = detail::coreOf(from);
  detail::Session& session = *core.peers().sessions().front();
  target.via = session.number();
  target.actor += target.name.size();  // It keys the channel.
  const auto channel = core.peers().remoteChannelTo(std::move(target));
  channel->useSession(session);
  return detail::RefAccess::make(detail::Rc(new detail::Reference(*channel))).as<Thing>();
}

/// The same actor at another address.
std::string movedTo(const Ref<Thing>& thing, const std::string& address) {
  detail::Target target = detail::Target::parse(thing.toString()).value();
  target.addresses = {detail::Address::parsePeer(address).value()};
  return target.print();
}

Verdict isRefused(const Result<Reply<Things>>& result) {
  return failed(result, ErrorCode::PermissionDenied, Delivery::NotDelivered, "came from another host");
}

/// A server with a private service beside it, and a peer on another host.
struct TwoHosts : ThingRig {
  void setup() {
    expectedTransport = "tcp";
    Options options = testOptions();
    options.transports = "tcp";
    options.allowPlaintext = true;
    options.reconnectDelay = 0s;
    network.enter(1);
    server = &addNode(options);
    server->publish("thing", server->spawn<PlainThing>(ledger, 1));
    address = server->listen(LossyNetwork::addressOf(1) + ":0");
    inside = &addNode(options);
    served = inside->spawn<PlainThing>(ledger, 2);
    inside->publish("thing", served);
    const std::string everywhere = inside->listen("*:0");
    port = everywhere.substr(everywhere.rfind(':'));
    socket = inside->listen("unix:@inside");

    network.enter(0);
    client = &addNode(options);
    thing = client->connect<Thing>(address + "/thing");
    tryNote(thing).value();
    // Every later dial that is not the client's starts from the server's host.
    network.enter(1);
  }

  /// What the server makes of a reference that the other host sends it.
  Ref<Thing> received(const std::string& reference) {
    const auto made = detail::coreOf(*client).peers().referenceTo(detail::Target::parse(reference).value());
    return handOver(detail::RefAccess::make(made).as<Thing>(), thing);
  }

  LossyNetwork network{2};
  Node* inside = nullptr;
  std::string port;
  std::string socket;
};

}  // namespace

BOOST_AUTO_TEST_SUITE(reach)

BOOST_FIXTURE_TEST_CASE(a_node_that_was_dialled_can_call_only_the_actors_that_it_was_sent, ThingPair) {
  const Local<PlainThing> published = client->spawn<PlainThing>(ledger, 2),
                          other = client->spawn<PlainThing>(ledger, 3);
  client->publish("private", published);
  client->listen(freshAddress());
  tryNote(thing).value();
  for (const char* name : {"private", "absent", "errand.reflection"}) {
    BOOST_TEST(failed(tryNote(overItsConnection(*server, {.name = name})), ErrorCode::PermissionDenied,
                      Delivery::NotDelivered, "serves no names"));
  }
  const Ref<Thing> overheard =
      overItsConnection(*server, detail::Target::parse(other.ref().toString()).value());
  BOOST_TEST(failed(tryNote(overheard), ErrorCode::Stale, Delivery::NotDelivered));

  const Ref<Thing> given = handOver(published.ref(), thing);
  BOOST_TEST(numberOf(given) == 2U);
  BOOST_TEST(failed(tryNote(overheard), ErrorCode::Stale));
  // What that actor returns has been sent too, even to a pipelined call.
  auto opening = numbered(given.openRequest(), 4).send();
  BOOST_TEST(numberOf(opening.pipeline().getThing()) == 4U);
  BOOST_TEST(numberOf(finish(opening)->getThing()) == 4U);
}

BOOST_FIXTURE_TEST_CASE(no_error_about_a_mangled_reference_quotes_its_token, ThingPair) {
  const std::string text = served.ref().toString();
  const size_t at = text.find('@');
  const std::string token = text.substr(at - 16, 16);
  std::vector<std::string> mangled = {"\"" + text + "\"",
                                      text + "," + text,
                                      text + "/thing",
                                      address + "/" + text,
                                      "REF=" + text,
                                      "ERRAND" + text.substr(6),
                                      std::string(text).insert(at - 8, "\n")};
  for (size_t i = 0; i <= at; ++i) {
    mangled.push_back(std::string(text).erase(i, 1));
    mangled.push_back(std::string(text).replace(i, 1, "/"));
    mangled.push_back(text.substr(0, i));
    if (i > 0 && i <= at - 16) mangled.push_back(text.substr(i));
  }
  for (const std::string& bad : mangled) {
    for (const Status& status :
         {thrownBy([&] { client->connect<Thing>(bad); }), thrownBy([&] { client->listen(bad); })}) {
      const std::string message = status ? "" : status.error().message();
      BOOST_TEST((!contains(message, token.substr(0, 8)) && !contains(message, token.substr(8))), message);
    }
  }
  BOOST_TEST(failed(thrownBy([&] { client->connect<Thing>(text.substr(0, at - 1) + "@db:1"); }),
                    ErrorCode::InvalidArgument, "errand:v1:id:(hidden)@db:1"));
}

BOOST_AUTO_TEST_CASE(internal_addresses_are_known_in_each_spelling) {
  const auto isInternal = [](const char* text) { return detail::Address::parse(text)->isInternal(); };
  for (const char* text : {"127.8.9.1:1", "[::1]:1", "[::ffff:7f00:1]:1", "0.0.0.0:1", "[::]:1",
                           "169.254.0.9:1", "[fe80::1%lo]:1", "unix:@a", "/a"})
    BOOST_TEST(isInternal(text), text);
  for (const char* text : {"192.0.2.1:1", "[2001:db8::1]:1", "[::ffff:192.0.2.127]:1"})
    BOOST_TEST(!isInternal(text), text);
}

BOOST_AUTO_TEST_CASE(a_simulated_host_refuses_a_foreign_loopback_address_too) {
  Simulation simulation;
  Options options;
  options.readEnvironment = false;
  Node near(options, simulation.environment("near")), far(options, simulation.environment("far"));
  const auto ledger = std::make_shared<Ledger>();
  near.publish("thing", near.spawn<PlainThing>(ledger, 1));
  near.listen("*:7000");
  near.connect<Thing>("localhost:7000/thing").noteRequest().send().wait().value();
  Ref<Thing> arrived;
  ledger->script = [&](ThingCall call) { return arrived = call.params().getThing(), Task<>(); };
  auto request = far.connect<Thing>("near:7000/thing").scriptRequest();
  request.setThing(far.connect<Thing>("localhost:7000/thing"));
  request.send().wait().value();
  BOOST_TEST(isRefused(arrived.noteRequest().send().wait()));
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(only_namespaces)

BOOST_FIXTURE_TEST_CASE(an_address_from_another_host_does_not_lead_inside_this_one, TwoHosts) {
  // Not even over a connection that the server has made for itself.
  for (const std::string& own : {"127.0.0.1" + port, socket})
    BOOST_TEST(numberOf(server->connect<Thing>(own + "/thing")) == 2U);
  const uint64_t connections = inside->gauges().connections;
  for (const std::string& hidden :
       {"127.0.0.1" + port, "localhost" + port, "0x7f.1" + port, "0.0.0.0" + port,
        "[::ffff:127.0.0.1]" + port, "[fe80::1%lo]" + port, socket, std::string("unix:@absent")}) {
    BOOST_TEST(isRefused(tryNote(received(hidden + "/thing"))), hidden);
    BOOST_TEST(isRefused(tryNote(received(movedTo(served.ref(), hidden)))), hidden);
  }
  BOOST_TEST(inside->gauges().connections == connections);
  BOOST_TEST(numberOf(received(LossyNetwork::addressOf(1) + port + "/thing")) == 2U);
}

BOOST_FIXTURE_TEST_CASE(nor_does_it_after_passing_through_a_node_on_this_host, TwoHosts) {
  const Ref<Thing> neighbour = server->connect<Thing>(socket + "/thing");
  BOOST_TEST(isRefused(tryNote(handOver(received("127.0.0.1" + port + "/thing"), neighbour))));
  BOOST_TEST(numberOf(handOver(server->connect<Thing>("127.0.0.1" + port + "/thing"), neighbour)) == 2U);
}

BOOST_FIXTURE_TEST_CASE(unless_the_dial_filter_allows_it, TwoHosts) {
  server->setDialFilter([this](std::string_view dialled) { return dialled == socket; });
  BOOST_TEST(numberOf(received(socket + "/thing")) == 2U);
  BOOST_TEST(
      failed(tryNote(received("127.0.0.1" + port + "/thing")), ErrorCode::PermissionDenied, "dial filter"));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
