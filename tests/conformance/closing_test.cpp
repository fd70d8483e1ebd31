// A close that comes at each step of a conversation.
#include <support/own_process.h>

#include "steps.h"
#include "worker_rig.h"

namespace errand::test {
namespace {

/// Nothing but the close itself can end the wait for a peer, and small windows make many steps.
Options closingOptions() {
  Options options = testOptions();
  options.peerTimeout = options.progressTimeout = options.callTimeout = kForever;
  options.graceTime = scaled(4ms);
  options.creditBytes = options.streamWindowBytes = 256 * kKiB;
  options.rendezvousBytes = options.streamedRendezvousBytes = 400 * kKiB;
  return options;
}

/// Connects and makes a call of each kind. One step later each time, the peer stops and a new node closes.
struct Closing : Rig {
  void sweep(Node*& closer) {
    const auto done = [&] { return calls.back().ready(); };
    begin();
    const size_t steps = takeSteps(*client, *server, SIZE_MAX, done);
    BOOST_REQUIRE(succeeded(calls.back().wait()));
    forget(client);
    forget(server);

    const size_t descriptors = openDescriptors().size();
    Node*& peer = &closer == &client ? server : client;
    for (size_t step = 0; step <= steps; step = nextStep(step)) {
      for (const bool drains : {true, false}) {
        BOOST_TEST_CONTEXT("step " << step << " of " << steps << (drains ? ", drained" : ", destroyed")) {
          begin();
          takeSteps(*client, *server, step, done);
          pause(*peer);
          close(closer, drains);
          resume(*peer);
          until([&] { return peer->gauges().connections == 0; });
          untilAtRest();
        }
      }
    }
    calls.clear();
    until([&] { return peer->gauges().bufferBytes == 0; });
    forget(peer);
    until([&] { return openDescriptors().size() <= descriptors; });
  }

 private:
  /// A node's options last as long as any part of it does, and with them its witness.
  void add(Node*& node) {
    Options options = closingOptions();
    const auto witness = std::make_shared<int>();
    witnesses[&node] = witness;
    options.log = [witness](LogLevel, std::string_view) {};
    node = &addNode(options);
  }

  void begin() {
    if (server == nullptr) {
      add(server);
      server->publish("probe", server->spawn<Prober>());
      address = server->listen(freshAddress());
    }
    if (client == nullptr) add(client);
    probe = client->connect<Probe>(address + "/probe");
    calls.clear();
    for (const size_t dataBytes : {size_t{8}, 300 * kKiB, 600 * kKiB})
      calls.push_back(noted(probe.echoRequest(), 1, dataBytes).send());
    NoteRequest request = probe.mirrorRequest();
    request.setBulk(request.attach(source));
    calls.push_back(request.receiveInto(&Note::Reader::getBulk, destination).send());
  }

  void close(Node*& closer, bool drains) {
    if (drains) {
      const Pending<void> drained = closer->drain(scaled(2ms));
      BOOST_TEST(holdsWithin(*this, scaled(2s), [&] { return drained.ready(); }));
      until([&] {
        const Gauges gauges = closer->gauges();
        return gauges.connections + gauges.queuedCalls + gauges.outgoingCalls + gauges.incomingCalls +
                   gauges.openTransfers ==
               0;
      });
    }
    forget(closer);
  }

  void forget(Node*& node) {
    destroy(*std::exchange(node, nullptr));
    if (&node == &client) {
      for (const PendingNote& call : calls) BOOST_TEST((!call.valid() || call.ready()));
      calls.clear();
      probe = {};
    }
    BOOST_TEST(witnesses[&node].expired());
  }

  std::map<Node**, std::weak_ptr<int>> witnesses;
  const std::vector<std::byte> source = pattern(kMiB, 1);
  std::vector<std::byte> destination = canary(kMiB);
  std::vector<PendingNote> calls;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(closing, Closing)

BOOST_AUTO_TEST_CASE(a_client_closes_at_each_step_while_its_server_does_not_answer) { sweep(client); }
BOOST_AUTO_TEST_CASE(a_server_closes_at_each_step_while_its_client_does_not_answer) { sweep(server); }

BOOST_FIXTURE_TEST_CASE(an_endpoint_closes_at_each_step_while_its_peer_does_not_answer, WorkerRig) {
  senderOptions = receiverOptions = closingOptions();
  start();
  const ByteList source = pattern(kMiB, 1);
  ByteList landing(kMiB), region(2 * kMiB), got(kMiB);
  ExposedMemory exposed = receiver->expose(region, {.read = true, .write = true}).value();
  bool finished = false;
  for (size_t step = 0; !finished; step = nextStep(step)) {
    BOOST_TEST_CONTEXT("step " << step) {
      const Endpoint endpoint = sender->connect(address);
      Future<TagInfo> receive = receiver->receiveTag({.tag = 1}, landing);
      Future<> unmatched = endpoint.sendTag(0, Bytes(source).first(8), {.sync = true});
      Future<> work[] = {
          endpoint.sendTag(1, source, {.protocol = step % 2 == 0 ? Protocol::Eager : Protocol::Rendezvous}),
          endpoint.put(exposed.key(), 0, source), endpoint.get(exposed.key(), kMiB, got)};
      const auto done = [&] { return std::ranges::all_of(work, &Future<>::ready); };
      finished = takeSteps(*sender, *receiver, step, done) < step;

      pause(*receiver);
      (void)finish(endpoint.close());
      until([&] { return done() && unmatched.ready(); });
      fillCanary(got);
      const WorkerGauges gauges = sender->gauges();
      BOOST_TEST(gauges.endpoints == 1U);
      BOOST_TEST(gauges.operations + gauges.openSends + gauges.openRemoteOps + gauges.grantsHeld == 0U);

      resume(*receiver);
      settle();
      until([&] { return receiver->gauges().endpoints == 1; });
      receive.cancel();
      (void)finish(receive);
      while (receiver->claimTag({.mask = 0})) continue;
      BOOST_TEST(isCanary(got));
    }
  }
  BOOST_TEST(succeeded(finish(exposed.revoke())));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
