// Clients that would have the server hold their memory. The process's own pages are real here too.
#include <errand/transport/memory/mapping.h>
#include <support/own_process.h>

#include "load_checks.h"

namespace workload {
namespace {

using namespace errand;
using namespace errand::test;

Options withBudget(uint64_t maxMemoryBytes) {
  Options options = defaultOptions();
  options.maxMemoryBytes = maxMemoryBytes;
  return options;
}

struct BulkReader final : TargetActor {
  Task<> serial(SerialCall call) override {
    if (!call.params().hasFirst()) co_return;
    IncomingBulk field = call.bulk(call.params().getFirst());
    (void)co_await field.read();
  }
};

/// The client sends what announces its call, and then nothing.
void freezeAfterAnnouncing(LoadRig& rig, size_t client) {
  rig.distrust(client);
  const uint64_t before = rig.server.counters().framesReceived;
  rig.simulation.runUntil([&] { return rig.server.counters().framesReceived > before; });
  rig.simulation.stall(LoadRig::hostOf(client), 3s);
  rig.runFor(2s);
  BOOST_TEST_REQUIRE(rig.server.gauges().openTransfers == 1U);
}

BOOST_FIXTURE_TEST_SUITE(memory, CheckedRig)

BOOST_AUTO_TEST_CASE(the_handlers_of_a_client_that_does_not_read_are_held_back_until_it_does) {
  const size_t calls = quickOrFull(150, 1000);
  connectClients(2);
  distrust(0);
  simulation.slowReads(hostOf(0), 1, 3s);
  for (size_t i = 0; i < calls; ++i) send(0, {.resultBytes = kMiB});
  runFor(2s);
  const uint64_t limitBytes = server.options().maxUnreadReplyBytes;
  BOOST_TEST(count(started) >= limitBytes / kMiB / 2);
  BOOST_TEST(count(started) <= limitBytes / kMiB + 1);
  BOOST_TEST(peakMemoryBytes >= limitBytes / 2);
  BOOST_TEST(peakMemoryBytes <= limitBytes + 4 * kMiB);

  const Outcome& other = call(1, {.resultBytes = kMiB});
  BOOST_TEST((served(other) && other.latency() < 5ms));
  awaitEndings();
  BOOST_TEST(count(served) == calls + 1);
  BOOST_TEST(peakMemoryBytes <= limitBytes + 4 * kMiB);
}

BOOST_AUTO_TEST_CASE(a_bulk_field_of_1_gib_that_is_announced_and_never_sent_commits_nothing) {
  connectClients(3);
  server.publish("reader", server.spawn<BulkReader>());
  const auto pages = std::make_shared<detail::Mapping>(detail::Mapping::anonymous(1024 * kMiB).value());
  // The node fetches the field of a one-way call, and the handler that of the other.
  for (const size_t client : {0, 1}) {
    const auto target = node(client).connect<Target>("server:7000/reader");
    target.serialRequest().send().wait().value();
    runFor(1ms);
    const size_t before = committedBytes();
    auto request = target.serialRequest();
    request.setFirst(request.attach(SharedBuffer(Bytes(pages->data(), pages->size()), pages)));
    client == 0 ? void(request.sendOneWay()) : request.send().then([](const Result<Reply<Cargo>>&) {});
    freezeAfterAnnouncing(*this, client);
    BOOST_TEST(committedBytes() < before + 32 * kMiB, (client == 0 ? "one-way" : "read by its handler"));
    BOOST_TEST(served(call(2, {})));
    simulation.reset(hostOf(client), "server");
  }
}

BOOST_AUTO_TEST_CASE(nor_does_a_large_message) {
  connectClients(2);
  send(0, {.paramBytes = 200 * kMiB});
  const size_t before = committedBytes();
  freezeAfterAnnouncing(*this, 0);
  BOOST_TEST(committedBytes() < before + 32 * kMiB);
  BOOST_TEST(served(call(1, {})));
  simulation.reset(hostOf(0), "server");
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(budget)

BOOST_AUTO_TEST_CASE(sixty_clients_with_large_messages_wait_for_the_budget_and_all_are_served) {
  const size_t messageBytes = quickOrFull(2, 100) * kMiB;
  for (const bool rdma : {false, true}) {
    CheckedRig rig({.rdma = rdma}, withBudget(10 * messageBytes));
    rig.connectClients(60);
    for (size_t client = 0; client < 60; ++client)
      rig.send(client, {.sleep = 20ms, .paramBytes = messageBytes});
    rig.teardown();
    BOOST_TEST(rig.count(served) == 60U);
    BOOST_TEST(rig.peakMemoryBytes >= 4 * messageBytes);
  }
}

BOOST_AUTO_TEST_CASE(one_connection_takes_only_its_share) {
  CheckedRig rig({}, withBudget(16 * kMiB));
  rig.connectClients(2);
  for (int i = 0; i < 30; ++i) rig.send(0, {.sleep = 100ms, .paramBytes = kMiB, .reentrant = true});
  rig.runFor(90ms);
  BOOST_TEST(rig.peakMemoryBytes >= 2 * kMiB);
  BOOST_TEST(rig.peakMemoryBytes <= 5 * kMiB);
  const Outcome& other = rig.call(1, {.paramBytes = 3 * kMiB});
  BOOST_TEST((served(other) && other.latency() < 9ms));
  rig.teardown();
  BOOST_TEST(rig.count(served) == 31U);
}

BOOST_AUTO_TEST_CASE(
    a_message_larger_than_a_share_is_served_and_one_larger_than_the_budget_is_refused_by_name) {
  CheckedRig rig({}, withBudget(16 * kMiB));
  rig.connectClients(1);
  BOOST_TEST(served(rig.call(0, {.paramBytes = 11 * kMiB})));
  const Outcome& tooLarge = rig.call(0, {.paramBytes = 17 * kMiB});
  BOOST_TEST_REQUIRE(!served(tooLarge));
  BOOST_TEST(tooLarge.ending->error().delivery() == Delivery::NotDelivered);
  BOOST_TEST(contains(tooLarge.ending->error().message(), "maxMemoryBytes"));
  BOOST_TEST(milliseconds(tooLarge.latency()) < 1);
  BOOST_TEST(served(rig.call(0, {})));
  rig.teardown();
}

BOOST_AUTO_TEST_CASE(small_calls_are_served_while_frozen_senders_have_announced_all_of_the_budget) {
  CheckedRig rig({}, withBudget(16 * kMiB));
  rig.connectClients(9);
  for (size_t client = 1; client < 9; ++client) {
    rig.simulation.slowSends(LoadRig::hostOf(client), 1000, 5s);
    rig.send(client, {.paramBytes = 4 * kMiB - 4096});
  }
  rig.runFor(1s);
  for (int i = 0; i < 100; ++i) rig.send(0, {.timeout = 10ms, .paramBytes = 500});
  rig.teardown();
  BOOST_TEST(rig.count(served) == 108U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace workload
