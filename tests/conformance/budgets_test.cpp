// What one connection may make a node keep: replies, messages, monitors and holds.
#include <errand/builtin.errand.h>
#include <support/lossy_network.h>
#include <support/own_process.h>

#include "steps.h"
#include "things.h"

namespace errand::test {
namespace {

struct MonitorGuard final : Interceptor {
  Status beforeHandler(CallInfo& info, const AnyCall& /*call*/) override {
    if (info.interfaceName != "actor" || info.methodName != "monitor") return {};
    ++seen;
    return allowed ? Status() : Error(ErrorCode::PermissionDenied, "no monitors");
  }
  bool allowed = true;
  int seen = 0;
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(budgets, ThingRig)

BOOST_AUTO_TEST_CASE(the_handlers_of_a_client_that_does_not_read_are_held_back_until_it_does) {
  const size_t count = quickOrFull(20, cappedCount(1000));
  serverOptions.maxUnreadReplyBytes = quickOrFull(4 * kMiB, serverOptions.maxUnreadReplyBytes);
  start();
  const Ref<Probe> other = connect(addNode(), address);
  size_t ran = 0, answered = 0;
  actor->onScript = [&](const NoteCall& call) {
    ++ran;
    call.results().initData(kMiB);
    return Task<>();
  };
  PendingNote held = hold();
  for (size_t i = 0; i < count; ++i)
    probe.scriptRequest().send().then([&](const Result<NoteReply>& reply) { answered += reply ? 1 : 0; });
  until([&] { return server->gauges().incomingCalls == count + 1; });
  pause(*client);
  actor->release();
  const size_t allowed = serverOptions.maxUnreadReplyBytes / kMiB;
  until([&] { return ran >= allowed / 2; });
  // The other connection gets a turn after each call of this one that may run.
  for (size_t i = 0; i < allowed + 8; ++i) BOOST_TEST_REQUIRE(echoes(other));
  // A socket's buffers take a few replies too.
  BOOST_TEST(ran <= allowed + 8);
  resume(*client);
  while (answered < count) until([&, before = answered] { return answered > before; });
}

BOOST_AUTO_TEST_CASE(clients_with_large_messages_wait_for_the_budget_and_the_memory_goes_back) {
  const size_t messageBytes = cappedBytes(quickOrFull(1, 100) * kMiB);
  serverOptions.maxMemoryBytes = quickOrFull(4, 10) * messageBytes;
  start();
  actor->onScript = [](NoteCall) -> Task<> { (void)co_await errand::sleep(5ms); };
  const size_t clients = quickOrFull(8, 60);
  std::vector<Ref<Probe>> targets(clients);
  for (Ref<Probe>& target : targets) target = connect(addNode(), address);
  const size_t before = committedBytes();
  size_t served = 0;
  for (const Ref<Probe>& target : targets) {
    auto request = target.scriptRequest();
    request.initData(messageBytes);
    request.timeout(kForever).send().then([&](const Result<NoteReply>& reply) { served += reply ? 1 : 0; });
  }

  uint64_t peakBytes = 0;
  while (served < clients) {
    until([&, soFar = served] {
      peakBytes = std::max(peakBytes, server->gauges().memoryBytes);
      return served > soFar;
    });
  }
  BOOST_TEST(peakBytes >= messageBytes);
  BOOST_TEST(peakBytes <= serverOptions.maxMemoryBytes);
  until([&] { return server->gauges().memoryBytes == 0; });
  // Each node may keep `bufferCacheBytes`, which for a client is its one message.
  until([&] { return committedBytes() < before + serverOptions.bufferCacheBytes + clients * messageBytes; });
}

BOOST_AUTO_TEST_CASE(monitors_have_a_bound_of_their_own_for_each_connection) {
  serverOptions.maxMonitorsPerConnection = 8;
  start();
  std::vector<Pending<ActorEnd>> monitors(8);
  for (Pending<ActorEnd>& monitor : monitors) monitor = probe.monitor();
  BOOST_TEST(failed(finish(probe.monitor()), ErrorCode::Overloaded, "maxMonitorsPerConnection"));
  BOOST_TEST(echoes(probe));

  const Ref<Probe> other = connect(addNode(), address);
  monitors.push_back(other.monitor());
  BOOST_TEST(echoes(other));
  monitors[0] = {};
  BOOST_TEST(echoes(probe));
  monitors[0] = probe.monitor();
  BOOST_TEST(echoes(probe));
  actor.stop();
  for (Pending<ActorEnd>& monitor : monitors) BOOST_TEST((finish(monitor)->kind == ActorEnd::Kind::Stopped));
}

BOOST_AUTO_TEST_CASE(monitors_fill_no_mailbox_and_no_window) {
  serverOptions.maxMailboxCalls = serverOptions.windowCalls = 4;
  start();
  const auto health = client->connect<builtin::Health>(address + "/errand.health");
  std::vector<Pending<ActorEnd>> monitors;
  for (int i = 0; i < 10; ++i) {
    monitors.push_back(probe.monitor());
    monitors.push_back(health.monitor());
  }
  BOOST_TEST(echoes(probe));
  BOOST_TEST(succeeded(finish(health.checkRequest().send())));
  for (const Pending<ActorEnd>& monitor : monitors) BOOST_TEST(!monitor.ready());
}

BOOST_AUTO_TEST_CASE(an_interceptor_sees_monitors_and_can_refuse_them) {
  start();
  const auto guard = std::make_shared<MonitorGuard>();
  server->intercept(guard);
  Pending<ActorEnd> allowed = probe.monitor();
  until([&] { return guard->seen == 1; });
  guard->allowed = false;
  BOOST_TEST(failed(finish(probe.monitor()), ErrorCode::PermissionDenied, "no monitors"));
  actor.stop();
  BOOST_TEST((finish(allowed)->kind == ActorEnd::Kind::Stopped));
}

BOOST_AUTO_TEST_CASE(holds_have_a_bound_for_each_connection) {
  serverOptions.maxHoldsPerConnection = 8;
  startThings();
  std::vector<Ref<Thing>> held;
  for (uint64_t number = 2; number < 10; ++number) {
    held.push_back(open(thing, number));
    BOOST_TEST(numberOf(held.back()) == number);
  }
  BOOST_TEST(failed(finish(thing.openRequest().send()), ErrorCode::Overloaded, "maxHoldsPerConnection"));
  until([&] { return ledger->alive == 1 + 8; });
  BOOST_TEST(numberOf(open(addNode().connect<Thing>(address + "/thing"), 20)) == 20U);

  held.pop_back();
  until([&] { return ledger->alive == 1 + 7; });
  BOOST_TEST(numberOf(open(thing, 30)) == 30U);
  BOOST_TEST(numberOf(held.front()) == 2U);
}

BOOST_AUTO_TEST_CASE(a_frozen_holder_loses_a_leased_actor_and_keeps_the_others) {
  startThings();
  const Ref<Thing> plain = open(thing, 2);
  ledger->script = [&](const ThingCall& call) {
    call.results().setThing(server->spawnOwned<PlainThing>(Lease{scaled(200ms)}, ledger, 3).ref());
    return Task<>();
  };
  const Ref<Thing> leased = finish(thing.scriptRequest().send())->getThing();
  pause(*client);
  until([&] { return ledger->alive == 2; });
  resume(*client);
  BOOST_TEST(failed(tryNote(leased), ErrorCode::Stale));
  BOOST_TEST(numberOf(plain) == 2U);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(only_namespaces)

BOOST_FIXTURE_TEST_CASE(a_host_that_vanishes_loses_its_holds, ThingRig) {
  serverOptions.peerTimeout = scaled(1s);
  serverOptions.allowPlaintext = true;
  expectedTransport = "tcp";
  LossyNetwork network(2);
  network.enter(1);
  server = &addNode(serverOptions);
  server->publish("thing", server->spawn<PlainThing>(ledger, 1));
  address = server->listen(LossyNetwork::addressOf(1) + ":0");
  network.enter(0);
  client = &addNode();
  const Ref<Thing> owned = open(client->connect<Thing>(address + "/thing"), 2);
  BOOST_TEST(numberOf(owned) == 2U);
  untilAtRest();
  // The kernel probes only a connection whose bytes have all been acknowledged, which may take 200 ms.
  runFor(scaled(1s));

  network.cutOff(0);
  until([&] { return ledger->alive == 1; });
  destroy(*client);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
