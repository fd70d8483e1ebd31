// Open connections of nodes, while their credentials are replaced or withdrawn.
#include <conformance/things.h>
#include <errand/rpc/core/node_core.h>

#include "rotation.h"
#include "tls_rig.h"

namespace errand::test {
namespace {

struct RotationRig : Warnings, ThingRig {
  void prepare(const Rotation& rotation) {
    serverOptions.tls = rotation.listener[0];
    clientOptions.tls = rotation.dialler[0];
    serverOptions.log = TlsRig::into(serverLog);
    clientOptions.log = TlsRig::into(clientLog);
    serverOptions.authorize = [this](const NewPeer&) { return ++handshakes, admission; };
    serverLog = clientLog = "";
    handshakes = 0;
  }

  /// Until the server has only the one connection, which the client shows under a new fingerprint.
  void untilRenewed(const Ref<Probe>& target, const std::string& oldFingerprint, Where where = {}) {
    until([&] { return fingerprintAt(target) != oldFingerprint && server->gauges().connections == 1; },
          where);
  }
  static std::string fingerprintAt(const Ref<Probe>& target) {
    return target.connection().value().identity.fingerprint;
  }

  int handshakes = 0;
  Status admission;
};

}  // namespace

BOOST_AUTO_TEST_SUITE(only_tls)
BOOST_FIXTURE_TEST_SUITE(rotation, RotationRig)

// With no turns between the steps, calls that left under the old credentials arrive after their withdrawal.
BOOST_AUTO_TEST_CASE(a_rotation_under_load_fails_no_call_and_keeps_their_order) {
  constexpr size_t kDataBytes[] = {0, 64, 5000, 64, 100'000, 64, 600'000};
  for (const Rotation& rotation : bothRotations()) {
    for (const int turns : {0, 1, 2, 3, 5, 8, 13, 40}) {
      prepare(rotation);
      start();
      const std::string before = fingerprintAt(probe);
      std::vector<PendingNote> calls;
      const auto send = [&](size_t count) {
        for (size_t tag = calls.size(); count-- > 0; ++tag)
          calls.push_back(noted(probe.echoRequest(), tag, kDataBytes[tag % 7]).send());
      };
      send(7);
      rotate(rotation, *server, *client, turns % 2 == 0, [&] {
        send(3);
        for (int i = 0; i < turns; ++i) send(i % 2), turn();
      });
      for (size_t tag = 0; tag < calls.size(); ++tag) {
        const Result<NoteReply> reply = finish(calls[tag]);
        BOOST_TEST_REQUIRE(succeeded(reply), "call " << tag << " with " << turns << " turns");
        BOOST_TEST(isNote(*reply, tag, kDataBytes[tag % 7]));
      }
      const Tags sent = firstTags(calls.size());
      BOOST_TEST(Tags(actor->started.end() - static_cast<ptrdiff_t>(sent.size()), actor->started.end()) ==
                 sent);
      untilRenewed(probe, before);
      BOOST_TEST(probe.connection()->transport == expectedTransport);
      BOOST_TEST(!contains(serverLog + clientLog, "refusing"));
    }
  }
}

BOOST_AUTO_TEST_CASE(a_rotation_during_the_first_handshake_fails_no_call) {
  for (const Rotation& rotation : bothRotations()) {
    for (int turns = 0; turns < 10; ++turns) {
      prepare(rotation);
      startApart();
      PendingNote call = client->connect<Probe>(address + "/probe").echoRequest().send();
      for (int i = 0; i < turns; ++i) (i % 2 == 0 ? client : server)->progress();
      rotate(rotation, *server, *client, true, [] {});
      BOOST_TEST(succeeded(finish(call)), "after " << turns << " turns");
    }
  }
}

BOOST_AUTO_TEST_CASE(a_large_transfer_goes_on_in_both_directions) {
  const Rotation rotation = keyRotation();
  prepare(rotation);
  start();
  const size_t sizeBytes = cappedBytes(48 * kMiB);
  PendingNote call = noted(probe.echoRequest(), 1, sizeBytes).send();
  // Back and forth, so that streams change at every stage of it.
  size_t changes = 0;
  server->setCredentials(rotation.listener[1]).value();
  for (; !call.ready(); ++changes) {
    const std::string last = fingerprintAt(probe);
    client->setCredentials(rotation.dialler[2 - changes % 2]).value();
    untilRenewed(probe, last);
  }
  BOOST_TEST(isNote(*finish(call), 1, sizeBytes));
  BOOST_TEST(changes >= (expectedTransport == "tcp" ? 2U : 1U));
}

BOOST_AUTO_TEST_CASE(what_is_tied_to_the_connection_outlives_the_old_credentials) {
  for (const Rotation& rotation : bothRotations()) {
    prepare(rotation);
    serverOptions.graceTime = clientOptions.graceTime = scaled(600ms);
    ledger = std::make_shared<Ledger>();
    startThings();
    probe = connect(*client, address);
    const Ref<Thing> owned = open(thing, 7);
    Pending<ActorEnd> end = owned.monitor();
    const Ref<Thing> callback = handOver(client->spawnOwned<PlainThing>(ledger, 8).ref(), thing);
    PendingNote slow = hold();
    BOOST_TEST(succeeded(finish(numbered(owned.writeRequest(), 100).send())));

    rotate(rotation, *server, *client, true, [] {});
    BOOST_TEST(succeeded(finish(numbered(owned.writeRequest(), 101).send())));
    BOOST_TEST(succeeded(finish(owned.flush())));
    BOOST_TEST(ledger->noted == (Numbers{100, 101}));
    runFor(serverOptions.graceTime * 5 / 4);
    BOOST_TEST(numberOf(owned) == 7U);
    BOOST_TEST(numberOf(callback) == 8U);
    BOOST_TEST(!end.ready());
    BOOST_TEST(ledger->alive == 3);
    actor->release();
    BOOST_TEST(succeeded(finish(slow)));
  }
}

BOOST_AUTO_TEST_CASE(each_side_sees_the_new_certificate_of_the_other) {
  const Rotation rotation = authorityRotation();
  prepare(rotation);
  start();
  std::string seen;
  actor->onScript = [&](NoteCall call) { return seen = call.identity().commonName, Task<>(); };
  server->setCredentials(rotation.listener[1]).value();
  client->setCredentials(rotation.dialler[2]).value();
  BOOST_TEST(succeeded(finish(probe.scriptRequest().send())));
  BOOST_TEST(seen == "new dialler");
  server->setCredentials(rotation.listener[2]).value();
  until([&] { return probe.connection()->identity.commonName == "new listener"; });
  BOOST_TEST(handshakes == 3);
}

BOOST_AUTO_TEST_CASE(a_reload_keeps_the_current_credentials_and_dials_nobody) {
  const Rotation rotation = keyRotation();
  prepare(rotation);
  start();
  rotate(rotation, *server, *client, true, [&] { BOOST_TEST(echoes(probe)); });
  const int before = handshakes;
  for (Node* node : {server, client}) {
    BOOST_TEST((node->options().tls == rotation.listener[3]));
    BOOST_TEST(succeeded(node->setCredentials(node->options().tls)));
  }
  BOOST_TEST(echoes(probe));
  BOOST_TEST(handshakes == before);
  Node& stale = addNode(TlsRig::with(rotation.dialler[0]));
  BOOST_TEST(failed(finish(stale.connect<Probe>(address + "/probe").echoRequest().send()),
                    ErrorCode::PermissionDenied, "cluster key"));
}

BOOST_AUTO_TEST_CASE(a_stale_peer_is_refused_in_both_directions_and_still_gets_its_replies) {
  for (const Rotation& rotation : bothRotations()) {
    for (const bool listenerMovesOn : {true, false}) {
      prepare(rotation);
      startThings();
      probe = connect(*client, address);
      const Ref<Thing> callback = handOver(client->spawn<PlainThing>(ledger, 8).ref(), thing);
      PendingNote slow = hold();
      (listenerMovesOn ? server->setCredentials(rotation.listener[3])
                       : client->setCredentials(rotation.dialler[3]))
          .value();
      for (int round = 0; round < 2; ++round) {
        auto forth = thing.noteRequest().send(), back = callback.noteRequest().send();
        BOOST_TEST(failed(finish(forth), ErrorCode::PermissionDenied, Delivery::NotDelivered, "withdrawn"));
        BOOST_TEST(failed(finish(back), ErrorCode::PermissionDenied, Delivery::NotDelivered, "withdrawn"));
      }
      BOOST_TEST(ledger->noted.empty());
      actor->release();
      BOOST_TEST(succeeded(finish(slow)));
    }
  }
}

BOOST_AUTO_TEST_CASE(a_withdrawn_connection_closes_with_no_help_from_the_peer) {
  const Rotation rotation = keyRotation();
  for (const bool listenerMovesOn : {true, false}) {
    prepare(rotation);
    (listenerMovesOn ? serverOptions : clientOptions).graceTime = 50ms;
    start();
    PendingNote slow = hold();
    Node& strict = listenerMovesOn ? *server : *client;
    Node& stale = listenerMovesOn ? *client : *server;
    pause(stale);
    const TimePoint since = now();
    strict.setCredentials(rotation.listener[3]).value();
    until([&] { return strict.gauges().connections == 0; });
    BOOST_TEST((now() - since < scaled(2s)));
    resume(stale);
    BOOST_TEST(failed(finish(slow), ErrorCode::PermissionDenied, Delivery::Delivered, "withdrawn"));
  }
}

BOOST_AUTO_TEST_CASE(a_peer_that_catches_up_in_time_keeps_its_connection) {
  const Rotation rotation = keyRotation();
  prepare(rotation);
  startThings();
  const Ref<Thing> owned = open(thing, 7);
  server->setCredentials(rotation.listener[3]).value();
  BOOST_TEST(failed(tryNote(owned), ErrorCode::PermissionDenied, Delivery::NotDelivered));
  client->setCredentials(rotation.dialler[3]).value();
  BOOST_TEST(numberOf(owned) == 7U);
}

BOOST_AUTO_TEST_CASE(a_redial_that_fails_leaves_the_connection_in_use_and_is_tried_again) {
  const Rotation rotation = keyRotation();
  prepare(rotation);
  clientOptions.maxReconnectDelay = 5ms;
  start();
  const std::string before = fingerprintAt(probe);
  client->setCredentials(rotation.dialler[2]).value();
  BOOST_TEST(echoes(probe));
  BOOST_TEST(contains(clientLog, "cannot renew"));

  admission = Error(ErrorCode::PermissionDenied, "not today");
  server->setCredentials(rotation.listener[1]).value();
  until([&] { return handshakes > 3; });
  BOOST_TEST(echoes(probe));
  BOOST_TEST(fingerprintAt(probe) == before);

  admission = {};
  untilRenewed(probe, before);
  BOOST_TEST(echoes(probe));
}

BOOST_AUTO_TEST_CASE(a_dialler_that_sleeps_through_its_redial_starts_again) {
  const Rotation rotation = keyRotation();
  prepare(rotation);
  serverOptions.connectTimeout = scaled(300ms);
  serverOptions.tls = rotation.listener[1];
  serverOptions.authorize = [this](const NewPeer&) {
    if (++handshakes == 2) pause(*client);
    return Status();
  };
  start();
  const std::string before = fingerprintAt(probe);
  client->setCredentials(rotation.dialler[2]).value();
  PendingNote call = probe.echoRequest().send();
  until([&] { return handshakes == 2; });
  runFor(serverOptions.connectTimeout * 3 / 2);
  resume(*client);
  BOOST_TEST(succeeded(finish(call)));
  untilRenewed(probe, before);
  BOOST_TEST(contains(clientLog, "no longer had the new stream"));
}

BOOST_AUTO_TEST_CASE(a_connection_whose_address_now_leads_to_another_node_is_drained_and_dialled_again) {
  const Rotation rotation = keyRotation();
  prepare(rotation);
  serverOptions.tls = rotation.listener[1];
  clientOptions.graceTime = scaled(100ms);
  start();
  // As behind a load balancer, the first node goes on serving while new connections reach the second.
  Node& second = addNode(serverOptions);
  const Local<Prober> successor = second.spawn<Prober>();
  second.publish("probe", successor);
  detail::coreOf(*server).engine().stopListening();
  second.listen(address);

  PendingNote slow = noted(probe.holdAsideRequest(), 1).send();
  client->setCredentials(rotation.dialler[2]).value();
  until([&] { return !echoes(probe) || !successor->started.empty(); });
  BOOST_TEST(successor->started.size() == 1U);
  actor->releaseAll();
  BOOST_TEST(succeeded(finish(slow)));
  until([&] { return server->gauges().connections == 0; });
  second.setCredentials(rotation.listener[3]).value();
  BOOST_TEST(echoes(probe));
}

BOOST_AUTO_TEST_CASE(a_handler_keeps_the_identity_that_it_was_shown) {
  const Rotation rotation = authorityRotation();
  prepare(rotation);
  start();
  Promise<void> renewed(*server);
  std::vector<std::string> names;
  actor->onScript = [&](NoteCall call) -> Task<> {
    const std::string_view name = call.identity().commonName;
    if (call.params().getTag() == 1) (co_await renewed.pending()).value();
    names.emplace_back(name);
  };
  const std::string before = fingerprintAt(probe);
  PendingNote call = noted(probe.scriptRequest(), 1).send();
  until([&] { return !actor->started.empty(); });
  rotate(rotation, *server, *client, true, [] {});
  untilRenewed(probe, before);
  renewed.fulfil();
  finish(call).value();
  finish(probe.scriptRequest().send()).value();
  BOOST_TEST(names == (std::vector<std::string>{"old dialler", "new dialler"}));
}

BOOST_AUTO_TEST_CASE(a_full_listener_still_takes_a_new_stream) {
  const Rotation rotation = keyRotation();
  prepare(rotation);
  serverOptions.maxConnections = clientOptions.maxConnections = 1;
  start();
  rotate(rotation, *server, *client, true, [] {});
  BOOST_TEST(echoes(probe));
}

BOOST_AUTO_TEST_CASE(either_side_may_go_at_any_turn_of_a_renewal) {
  const Rotation rotation = keyRotation();
  for (int turns = 0; turns < 24; ++turns) {
    prepare(rotation);
    start();
    std::vector<PendingNote> calls = sendMany([&] { return probe.echoRequest(); }, 4, 100'000);
    rotate(rotation, *server, *client, true, [] {});
    for (int i = 0; i < turns / 2; ++i) turn();
    Node& survivor = turns % 2 == 0 ? *client : *server;
    destroy(turns % 2 == 0 ? *server : *client);
    for (PendingNote& call : calls) until([&] { return call.ready(); });
    until([&] { return survivor.gauges().connections == 0; });
  }
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
