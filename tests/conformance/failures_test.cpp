// Real processes that die, freeze and come back.
#include <unistd.h>

#include <csignal>
#include <thread>

#include "steps.h"

namespace errand::test {
namespace {

size_t transferBytes() { return cappedBytes(16 * kMiB); }

/// Freezes itself once a bulk field has begun to land, and never answers.
void freezeWhileReading(const Arguments& arguments) {
  auto destination = canary(transferBytes());
  Node node(optionsFrom(arguments));
  const Local<Prober> actor = node.spawn<Prober>();
  actor->onScript = [&](NoteCall call) -> Task<> {
    IncomingBulk bulk = call.bulk(call.params().getBulk());
    (void)co_await bulk.readInto(destination);
    (void)co_await sleep(kForever);
  };
  announce(node, actor, arguments);
  while (!hasBegun(destination)) {
    if (!node.progress()) usleep(100);
  }
  std::raise(SIGSTOP);
}
const ChildRole kFreezingReader("freezing_reader", freezeWhileReading);

/// Answers `script` with a bulk field in ordinary memory.
void serveBulk(const Arguments& arguments) {
  const auto data = std::make_shared<std::vector<std::byte>>(pattern(transferBytes(), 1));
  Node node(optionsFrom(arguments));
  const Local<Prober> actor = node.spawn<Prober>();
  actor->answerWithBulk(data);
  announce(node, actor, arguments);
  node.run();
}
const ChildRole kBulkServer("bulk_server", serveBulk);

/// Calls `script` with a bulk field in ordinary memory.
void callWithBulk(const Arguments& arguments) {
  const auto data = pattern(transferBytes(), 1);
  Node node(testOptions());
  NoteRequest request = node.connect<Probe>(arguments.at(0) + "/probe").scriptRequest();
  request.setBulk(request.attach(data));
  const Result<NoteReply> reply = request.send().wait();
  node.run();
}
const ChildRole kBulkCaller("bulk_caller", callWithBulk);

enum class Fate { Killed, Frozen };

struct Failures : Rig {
  /// With a frozen peer, the test's node needs a short peerTimeout. Its children keep the long one.
  Options watchful(Fate fate) {
    Options options = testOptions();
    if (fate == Fate::Frozen) options.peerTimeout = scaled(400ms);
    return options;
  }
  static void befall(ChildProcess& child, Fate fate) { fate == Fate::Killed ? child.kill() : child.freeze(); }
  static const char* cause(Fate fate) { return fate == Fate::Frozen ? "peerTimeout" : ""; }

  ChildServer& connectToChild(const ChildRole& role, Fate fate) {
    client = &addNode(watchful(fate));
    ChildServer& child = startChild(role);
    probe = connect(*client, child.address);
    return child;
  }

  void serverFailsInMidCall(Fate fate) {
    ChildServer& child = connectToChild(kServer, fate);
    PendingNote running = probe.holdRequest().send();
    BOOST_REQUIRE(succeeded(finish(running.delivered())));
    child.freeze();
    PendingNote unheard = probe.echoRequest().send();
    turn();
    befall(child, fate);
    // Asleep, so that only the node's own timer or the peer's end can wake it.
    BOOST_TEST(failed(running.wait(), ErrorCode::Disconnected, Delivery::Delivered, cause(fate)));
    BOOST_TEST(failed(unheard.wait(), ErrorCode::Disconnected, Delivery::Unknown, child.address));
    BOOST_TEST(client->gauges().connections == 0U);
    if (fate == Fate::Killed) return;
    child.thaw();
    untilEchoes(probe);
  }

  void serverFailsWhileReading(Fate fate) {
    ChildServer& child = connectToChild(kFreezingReader, fate);
    const auto source = pattern(transferBytes(), 1);
    NoteRequest request = probe.scriptRequest();
    request.setBulk(request.attach(source));
    PendingNote call = request.send();
    until([&] { return child.frozen() || call.ready(); });
    befall(child, fate);
    BOOST_TEST(failed(finish(call), ErrorCode::Disconnected, cause(fate)));
  }

  // Some transports read from a frozen peer, and the last bytes may have been on their way.
  static void checkEnding(const Status& status, Bytes destination, Fate fate) {
    BOOST_TEST((status ? Verdict(isPattern(destination, transferBytes(), 1))
                       : failed(status, ErrorCode::Disconnected, cause(fate))));
  }

  void serverFailsWhileReplying(Fate fate) {
    ChildServer& child = connectToChild(kBulkServer, fate);
    auto destination = canary(transferBytes());
    PendingNote call = probe.scriptRequest().receiveInto(&Note::Reader::getBulk, destination).send();
    until([&] { return hasBegun(destination) || call.ready(); });
    befall(child, fate);
    checkEnding(finish(call).status(), destination, fate);
    fillCanary(destination);
    child.thaw();
    runFor(scaled(10ms));
    BOOST_TEST(isCanary(destination));
  }

  void callerFailsWhileSending(Fate fate) {
    serverOptions = watchful(fate);
    startApart();
    auto destination = canary(transferBytes());
    std::optional<Status> read;
    Promise<void> mayReply(*server);
    actor->onScript = [&](NoteCall call) -> Task<> {
      IncomingBulk bulk = call.bulk(call.params().getBulk());
      read = co_await bulk.readInto(destination);
      call.results().setBulk(call.attach(patternBuffer(*server, kMiB, 2)));
      // The reply must find the caller gone or frozen.
      (void)co_await mayReply.pending();
    };
    ChildProcess child(kBulkCaller, {address});
    until([&] { return hasBegun(destination) || read; });
    BOOST_TEST(server->connections().at(0).transport == expectedTransport);
    befall(child, fate);
    until([&] { return read.has_value(); });
    checkEnding(*read, destination, fate);
    mayReply.fulfil();
    until([&] { return server->gauges().connections == 0; });
    BOOST_TEST(echoes(connect(*client, address)));
  }
};

}  // namespace

BOOST_FIXTURE_TEST_SUITE(failures, Failures)

BOOST_AUTO_TEST_CASE(a_server_is_killed_in_mid_call) { serverFailsInMidCall(Fate::Killed); }
BOOST_AUTO_TEST_CASE(a_server_freezes_in_mid_call) { serverFailsInMidCall(Fate::Frozen); }
BOOST_AUTO_TEST_CASE(a_server_is_killed_while_it_reads) { serverFailsWhileReading(Fate::Killed); }
BOOST_AUTO_TEST_CASE(a_server_freezes_while_it_reads) { serverFailsWhileReading(Fate::Frozen); }
BOOST_AUTO_TEST_CASE(a_server_is_killed_while_it_replies) { serverFailsWhileReplying(Fate::Killed); }
BOOST_AUTO_TEST_CASE(a_server_freezes_while_it_replies) { serverFailsWhileReplying(Fate::Frozen); }
BOOST_AUTO_TEST_CASE(a_caller_is_killed_while_it_sends) { callerFailsWhileSending(Fate::Killed); }
BOOST_AUTO_TEST_CASE(a_caller_freezes_while_it_sends) { callerFailsWhileSending(Fate::Frozen); }

BOOST_AUTO_TEST_CASE(the_death_of_a_caller_cancels_its_handler) {
  startApart();
  std::optional<Status> woken;
  actor->onScript = [&](NoteCall) -> Task<> { woken = co_await sleep(kForever); };
  ChildProcess child(kBulkCaller, {address});
  until([&] { return !actor->started.empty(); });
  child.kill();
  until([&] { return woken.has_value(); });
  BOOST_TEST(failed(*woken, ErrorCode::Cancelled, "the caller is gone"));
}

BOOST_AUTO_TEST_CASE(every_call_ends_exactly_once_when_the_server_is_killed) {
  Options narrow = testOptions();
  narrow.windowCalls = 16;
  ChildServer& child = startChild(kServer, narrow);
  client = &addNode();
  probe = connect(*client, child.address);
  std::vector<int> endings(100);
  std::vector<Status> outcomes(100);
  std::optional<DeliveryEvent> lastInWindow;
  for (uint64_t tag = 0; tag < 100; ++tag) {
    NoteRequest request = noted(tag == 50 ? probe.holdRequest() : probe.echoRequest(), tag, tag * 400);
    PendingNote call = request.send();
    if (tag == 65) lastInWindow = call.delivered();
    call.then([&, tag](Result<NoteReply> reply) {
      ++endings[tag];
      outcomes[tag] = reply.status();
    });
  }
  until([&] { return std::count(endings.begin(), endings.end(), 1) == 50; });
  BOOST_TEST(succeeded(finish(*lastInWindow)));
  child.kill();
  until([&] { return std::count(endings.begin(), endings.end(), 0) == 0; });
  runFor(2ms);
  BOOST_TEST(std::count(endings.begin(), endings.end(), 1) == 100);
  for (size_t tag = 0; tag < 100; ++tag) {
    BOOST_TEST((tag < 50 ? succeeded(outcomes[tag]) : failed(outcomes[tag], ErrorCode::Disconnected)));
    if (tag >= 50) BOOST_TEST((outcomes[tag].error().delivery() == Delivery::NotDelivered) == (tag >= 66));
  }
}

BOOST_AUTO_TEST_CASE(a_named_reference_binds_again_after_a_restart) {
  ChildServer& first = connectToChild(kServer, Fate::Killed);
  BOOST_TEST(echoes(probe));
  first.kill();
  until([&] { return !probe.connection(); });
  BOOST_TEST(failed(finish(probe.echoRequest().send()), ErrorCode::Disconnected, Delivery::NotDelivered));
  startChild(kServer, testOptions(), first.address);
  BOOST_TEST(echoes(probe, kMiB));
}

BOOST_AUTO_TEST_CASE(a_slow_handler_is_not_a_silent_peer) {
  clientOptions.peerTimeout = serverOptions.peerTimeout = scaled(40ms);
  start();
  PendingNote call = hold();
  runFor(3 * clientOptions.peerTimeout);
  actor->releaseAll();
  BOOST_TEST(succeeded(finish(call)));
}

BOOST_AUTO_TEST_CASE(a_client_may_be_silent_between_its_calls) {
  serverOptions.peerTimeout = scaled(40ms);
  start();
  BOOST_TEST(echoes(probe, kMiB));
  untilAtRest();
  pause(*client);
  runFor(3 * serverOptions.peerTimeout);
  BOOST_TEST(server->gauges().connections == 1U);
  resume(*client);
  BOOST_TEST(echoes(probe));
}

BOOST_AUTO_TEST_CASE(after_a_stall_of_its_own_a_node_does_not_blame_its_peer) {
  clientOptions.peerTimeout = scaled(40ms);
  start();
  PendingNote call = hold();
  std::this_thread::sleep_for(3 * clientOptions.peerTimeout);
  for (int i = 0; i < 3; ++i) client->progress();
  actor->releaseAll();
  BOOST_TEST(succeeded(finish(call)));
}

BOOST_AUTO_TEST_CASE(a_blocking_clients_first_call_after_a_restart_succeeds) {
  client = &addNode();
  ChildServer* child = &startChild();
  address = child->address;
  probe = connect(*client, address);
  // Steady traffic changes how a link is watched.
  for (const int callsBefore : {1, 300}) {
    for (int i = 0; i < callsBefore; ++i) BOOST_TEST_REQUIRE(succeeded(probe.echoRequest().send().wait()));
    pause(*client);
    child->kill();
    child = &startChild(kServer, testOptions(), address);
    resume(*client);
    BOOST_TEST(succeeded(probe.echoRequest().send().wait()));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
