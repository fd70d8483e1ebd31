// Statistics, Prometheus text, the calls in flight and the log.
#include <sys/wait.h>

#include <cstdio>
#include <set>
#include <sstream>
#include <thread>

#include "things.h"
#include "traces.h"

namespace errand::test {
namespace {

constexpr std::string_view kNasty = "a\"b\\c\n\x1b[2J\xff";

MethodStatistics methodOf(const Node& node, CallSide side, std::string_view name) {
  for (const MethodStatistics& method : node.statistics().methods) {
    if (method.side == side && method.methodName == name) return method;
  }
  return {};
}

PeerStatistics onlyPeerOf(const Node& node) {
  const std::vector<PeerStatistics> peers = node.statistics().peers;
  BOOST_REQUIRE(peers.size() == 1U);
  return peers[0];
}

uint64_t eagerBytesSent(const PeerStatistics& peer) {
  return peer.shortBytesSent + peer.bcopyBytesSent + peer.zcopyBytesSent;
}

/// A line for each call: "made hold reply: the peer has admitted it".
std::string flightsOf(const Node& node) {
  std::ostringstream text;
  for (const CallInFlight& call : node.callsInFlight()) {
    text << toString(call.side) << " " << call.methodName << " " << toString(call.waitsFor) << ": "
         << call.detail << "\n";
  }
  return text.str();
}

size_t occurrences(std::string_view text, std::string_view words) {
  size_t count = 0;
  for (size_t at = 0; (at = text.find(words, at)) != text.npos; ++at) ++count;
  return count;
}

/// The shell first takes all the text, so that a promtool that is missing is a status and not a SIGPIPE.
int promtoolStatus(const std::string& text) {
  FILE* pipe = popen(R"(text=$(cat); printf '%s\n' "$text" | promtool check metrics)", "w");
  BOOST_REQUIRE(pipe != nullptr);
  fwrite(text.data(), 1, text.size(), pipe);
  const int status = pclose(pipe);
  return WEXITSTATUS(status);
}

}  // namespace

BOOST_FIXTURE_TEST_SUITE(statistics, Rig)

BOOST_AUTO_TEST_CASE(both_sides_count_each_call_and_error_and_time_a_handler_that_blocks) {
  start();
  actor->onScript = [](NoteCall call) {
    std::this_thread::sleep_for(3ms);
    if (call.params().getTag() == 1) call.fail(ErrorCode::NotFound, "no such key");
    return Task<>();
  };
  auto calls = sendMany([&] { return probe.scriptRequest(); }, 3);
  for (PendingNote& call : calls) (void)finish(call);
  for (const MethodStatistics& method :
       {methodOf(*client, CallSide::Made, "script"), methodOf(*server, CallSide::Served, "script")}) {
    BOOST_TEST(method.interfaceName == "Probe");
    BOOST_TEST(method.calls == 3U);
    BOOST_TEST((method.errors == std::map<ErrorCode, uint64_t>{{ErrorCode::NotFound, 1}}));
    BOOST_TEST(method.latency.count() == 3U);
    BOOST_TEST(method.latency.sum.count() >= 0.009);
    BOOST_TEST((method.latency.quantile(0) >= 2ms));
  }
  const MethodStatistics served = methodOf(*server, CallSide::Served, "script");
  BOOST_TEST(served.mailboxTime.count() == 3U);
  BOOST_TEST((served.latency.sum - served.mailboxTime.sum).count() >= 0.009);
  BOOST_TEST(methodOf(*server, CallSide::Made, "script").calls == 0U);
}

BOOST_AUTO_TEST_CASE(a_busy_method_is_counted_exactly_and_its_samples_stand_for_all) {
  start();
  const size_t count = cappedCount(2000);
  auto calls = sendMany([&] { return probe.echoRequest(); }, count);
  BOOST_TEST(allEchoed(calls));
  for (const MethodStatistics& method :
       {methodOf(*client, CallSide::Made, "echo"), methodOf(*server, CallSide::Served, "echo")}) {
    BOOST_TEST(method.calls == actor->started.size());
    BOOST_TEST(method.latency.count() <= method.calls);
    BOOST_TEST(method.latency.count() + 128 > method.calls);
  }
}

BOOST_AUTO_TEST_CASE(a_quantile_lies_within_its_bucket) {
  const Histogram histogram{.buckets = {{10us, 0}, {20us, 2}, {50us, 1}, {kForever, 1}}};
  BOOST_TEST((histogram.quantile(0.25) == 15us));
  BOOST_TEST((histogram.quantile(0.75) == 50us));
  BOOST_TEST((histogram.quantile(7) == 50us));
  BOOST_TEST((Histogram().quantile(0.5) == 0us));
}

BOOST_AUTO_TEST_CASE(with_the_switch_off_no_method_is_counted_and_calls_still_have_an_age) {
  serverOptions.callStatistics = clientOptions.callStatistics = false;
  start();
  PendingNote timed = probe.holdAsideRequest().send();
  PendingNote endless = probe.holdAsideRequest().timeout(kForever).send();
  until([&] { return actor->holding() == 2; });
  runFor(5ms);
  for (const Node* node : {client, server}) {
    BOOST_TEST(node->statistics().methods.empty());
    const std::vector<CallInFlight> calls = node->callsInFlight();
    BOOST_REQUIRE(calls.size() == 2U);
    for (const CallInFlight& call : calls) BOOST_TEST((call.age >= 5ms && call.age < patience()));
    BOOST_TEST((calls[0].remaining == kForever) != (calls[1].remaining == kForever));
  }
}

BOOST_AUTO_TEST_CASE(methods_that_a_peer_invents_add_no_rows_and_the_table_has_a_limit) {
  start();
  std::deque<detail::MethodInfo> invented;
  std::deque<std::string> names;
  for (uint16_t i = 0; i < 1100; ++i) {
    invented.push_back({7, i, kNasty, names.emplace_back(std::to_string(i))});
    // Most end before they are sent, to be quick.
    NoteRequest request(detail::Draft(probe, invented.back()));
    BOOST_REQUIRE(!finish(request.timeout(i < 20 ? patience() : 0s).send()).ok());
  }
  const Statistics served = server->statistics();
  BOOST_TEST(served.refusals.at(ErrorCode::Unimplemented) == 20U);
  for (const MethodStatistics& method : served.methods) BOOST_TEST(method.interfaceName == "Probe");
  BOOST_TEST(client->statistics().methods.size() == 1025U);
  BOOST_TEST(methodOf(*client, CallSide::Made, "(other)").calls >= 76U);
}

BOOST_AUTO_TEST_CASE(a_peer_has_its_transport_and_bytes_by_protocol) {
  start();
  const PeerStatistics before = onlyPeerOf(*client);
  BOOST_TEST(before.peer == address);
  BOOST_TEST(before.transport == expectedTransport);
  BOOST_TEST(before.reason == probe.connection()->reason);
  BOOST_TEST(before.creditBytes == serverOptions.creditBytes);
  BOOST_TEST(echoes(probe, 1000));
  auto request = probe.mirrorRequest();
  request.setBulk(request.attach(patternBuffer(*client, 2 * kMiB, 1)));
  BOOST_TEST(succeeded(finish(request.send())));
  untilAtRest();
  const PeerStatistics sent = onlyPeerOf(*client);
  const PeerStatistics received = onlyPeerOf(*server);
  // The channel is bound by its first call.
  BOOST_TEST(sent.messagesSent == before.messagesSent + 3);
  BOOST_TEST(sent.messagesSent == received.messagesReceived);
  BOOST_TEST(eagerBytesSent(sent) - eagerBytesSent(before) > 1000U);
  BOOST_TEST(eagerBytesSent(sent) == received.eagerBytesReceived);
  BOOST_TEST(sent.rendezvousBytesSent == 2 * kMiB);
  BOOST_TEST(received.rendezvousBytesReceived == 2 * kMiB);
  // The client never fetched what it was offered.
  BOOST_TEST(received.rendezvousBytesSent == 2 * kMiB);
  BOOST_TEST(sent.rendezvousBytesReceived == 0U);
}

BOOST_AUTO_TEST_SUITE_END()

// Run once, and not for each transport.
BOOST_FIXTURE_TEST_SUITE(only_promtool, Rig)

BOOST_AUTO_TEST_CASE(the_prometheus_text_is_sound_whatever_is_in_the_labels) {
  start();
  BOOST_TEST(echoes(probe));
  BOOST_TEST(!finish(probe.unwrittenRequest().send()).ok());
  BOOST_TEST(!finish(probe.as<Stranger>().greetRequest().send()).ok());
  const std::string text = server->prometheusText();
  const std::string labels = R"({side="served",interface="Probe",method="unwritten")";
  for (const std::string& line : {"errand_calls_total" + labels + "} 1\n",
                                  "errand_call_errors_total" + labels + ",code=\"Unimplemented\"} 1\n",
                                  "errand_call_duration_seconds_bucket" + labels + ",le=\"100\"} 1\n",
                                  "errand_call_duration_seconds_count" + labels + "} 1\n",
                                  std::string("errand_refused_calls_total{code=\"Unimplemented\"} 1\n"),
                                  ",transport=\"" + expectedTransport + "\","})
    BOOST_TEST(contains(text, line));

  std::vector<Statistics> both{server->statistics(), client->statistics()};
  both[0].peers.at(0).reason = kNasty;
  const std::string merged = toPrometheus(both);
  BOOST_TEST(contains(merged, R"(reason="a\"b\\c\\x0a\\x1b[2J\\xff"} 1)"));
  BOOST_TEST(contains(merged, "errand_connections{member=\"1\"} 1\n"));
  // promtool lets a series that comes twice pass, and a server does not.
  std::set<std::string> series;
  std::istringstream lines(merged);
  for (std::string line; std::getline(lines, line);)
    BOOST_TEST(series.insert(line.substr(0, line.rfind(' '))).second, line);
  BOOST_TEST(promtoolStatus(merged) == 0);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(calls_in_flight, Rig)

BOOST_AUTO_TEST_CASE(they_wait_for_a_connection_a_window_a_mailbox_and_a_handler) {
  serverOptions.windowCalls = 2;
  startApart();
  probe = client->connect<Probe>(address + "/probe");
  auto calls = sendMany([&] { return probe.holdRequest(); }, 3);
  BOOST_TEST(occurrences(flightsOf(*client), "made hold connection: ") == 3U);
  until([&] { return actor->holding() == 1 && occurrences(flightsOf(*client), "made hold reply: ") == 2; });
  BOOST_TEST(contains(flightsOf(*client), "made hold window: the actor's window is full, with 2 unanswered"));
  BOOST_TEST(
      flightsOf(*server) ==
      "served hold handler: awaits a promise\nserved hold mailbox: behind hold, which holds the actor\n");
  BOOST_TEST(onlyPeerOf(*client).queuedCalls == 1U);
  BOOST_TEST(onlyPeerOf(*client).outgoingCalls == 2U);
  BOOST_TEST(onlyPeerOf(*server).incomingCalls == 2U);
  BOOST_TEST(contains(server->prometheusText(), "errand_actor_calls{actor=\"probe\",state=\"waiting\"} 1\n"));

  const std::vector<CallInFlight> oldest = client->callsInFlight(1);
  BOOST_REQUIRE(oldest.size() == 1U);
  BOOST_TEST((oldest[0].waitsFor == CallWait::Reply));
  BOOST_TEST(oldest[0].actor == "probe");
  BOOST_TEST(oldest[0].peer == address);
  BOOST_TEST((oldest[0].age + oldest[0].remaining == clientOptions.callTimeout));
  actor->releaseAll();
  BOOST_TEST(allEchoed(calls));
  untilAtRest();
  BOOST_TEST(flightsOf(*client) + flightsOf(*server) == "");
}

BOOST_AUTO_TEST_CASE(a_peer_that_does_not_read_shows_as_admission_and_then_credit_or_link) {
  serverOptions.creditBytes = 256 * kKiB;
  start();
  pause(*server);
  auto calls = sendMany([&] { return probe.echoRequest(); }, 200, 2000);
  turn();
  const std::string flights = flightsOf(*client);
  const PeerStatistics peer = onlyPeerOf(*client);
  BOOST_TEST(peer.queuedMessages > 0U);
  BOOST_TEST(peer.queuedBytes > peer.queuedMessages * 2000);
  BOOST_TEST(peer.availableCreditBytes < peer.creditBytes);
  const char* shortage =
      peer.availableCreditBytes < 2000 + 2 * kKiB ? "made echo credit: " : "made echo link: ";
  BOOST_TEST(occurrences(flights, shortage) == peer.queuedMessages);
  BOOST_TEST(contains(flights, "made echo admission: "));
  resume(*server);
  BOOST_TEST(allEchoed(calls, 2000));
}

BOOST_AUTO_TEST_CASE(a_handler_names_what_it_awaits_through_tasks_and_groups) {
  start();
  const auto other = server->spawn<Prober>();
  other->onScript = [](NoteCall) -> Task<> { (void)co_await sleep(kForever); };
  actor->onScript = [&](NoteCall) -> Task<> {
    Pending<void> task = server->start(callOnward(other.ref()));
    (void)co_await whenAll(std::move(task), sleep(kForever));
  };
  PendingNote call = probe.scriptRequest().metadata("traceparent", kParent).send();
  until([&] { return other->started.size() == 1; });
  BOOST_TEST(contains(flightsOf(*server), "handler: awaits a sleep, Probe.script to this node\n"));
  BOOST_TEST(server->callsInFlight().size() == 3U);
  for (const CallInFlight& one : server->callsInFlight()) BOOST_TEST(one.traceId == kTraceId);
}

BOOST_AUTO_TEST_CASE(large_data_shows_as_a_transfer_in_either_direction) {
  start();
  auto request = probe.holdRequest();
  request.setBulk(request.attach(patternBuffer(*client, 2 * kMiB, 1)));
  PendingNote call = request.send();
  until([&] { return actor->holding() == 1; });
  BOOST_TEST(contains(flightsOf(*client), "made hold transfer: "));
  actor->release();
  const auto reply = finish(call);
  BOOST_TEST(flightsOf(*client) == "");
  BOOST_TEST(flightsOf(*server) == "served hold transfer: the caller has yet to fetch all of its results\n");
}

BOOST_AUTO_TEST_CASE(a_balanced_call_waits_for_members) {
  start();
  Promise<std::vector<std::string>> members(*client);
  const auto balanced = client->balance<Probe>("probe", Members::from([&] { return members.pending(); }));
  PendingNote call = balanced.echoRequest().send();
  turn();
  BOOST_TEST(flightsOf(*client) == "made echo route: no members are known yet\n");
  members.fulfil(std::vector{address});
  BOOST_TEST(succeeded(finish(call)));
}

BOOST_FIXTURE_TEST_CASE(a_pipelined_call_waits_for_its_promise_and_then_counts_for_its_method, ThingPair) {
  Promise<void> gate(*server);
  ledger->script = [&](ThingCall call) -> Task<> {
    (void)co_await gate.pending();
    call.results().setThing(server->spawnOwned<PlainThing>(ledger, 2).ref());
  };
  const uint64_t before = methodOf(*server, CallSide::Served, "note").calls;
  auto parent = thing.scriptRequest().send();
  auto child = Ref<Thing>(parent.pipeline().getThing()).noteRequest().send();
  until([&] { return contains(flightsOf(*server), "served @0 promise: "); });
  gate.fulfil();
  BOOST_TEST(finish(child)->getNumber() == 2U);
  BOOST_TEST(methodOf(*server, CallSide::Served, "note").calls == before + 1);
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_FIXTURE_TEST_SUITE(logs, Rig)

BOOST_AUTO_TEST_CASE(an_operator_hears_of_connections_exceptions_and_restarts_with_peer_text_escaped) {
  serverOptions.log = clientOptions.log = [&log = logged](LogLevel level, std::string_view line) {
    if (level != LogLevel::Debug) log.append(line).append("\n");
  };
  struct Fragile : ProbeActor {
    Task<> echo(NoteCall call) override {
      const auto data = call.params().getData().asChars();
      throw std::runtime_error(std::string(data.begin(), data.size()));
    }
  };
  start();
  BOOST_TEST(contains(logged, "connected to " + address + " over " + expectedTransport));
  BOOST_TEST(contains(logged, probe.connection()->reason));
  BOOST_TEST(contains(logged, "accepted " + onlyPeerOf(*server).peer + " over " + expectedTransport));
  server->publish("fragile", server->supervise<Fragile>({}));
  auto request = client->connect<Probe>(address + "/fragile").echoRequest();
  request.setData(kj::arrayPtr(kNasty.data(), kNasty.size()).asBytes());
  request.sendOneWay();
  until([&] { return server->statistics().actorRestarts == 1; });
  const std::string escaped = R"(a"b\c\x0a\x1b[2J\xff)";
  BOOST_TEST(
      contains(logged, "the handler of Probe.echo from " + onlyPeerOf(*server).peer + " threw: " + escaped));
  BOOST_TEST(contains(logged, "the actor fragile crashed: echo: " + escaped + "; restarting it\n"));
  BOOST_TEST(logged.find('\x1b') == logged.npos);
  BOOST_TEST(server->statistics().handlerExceptions == 1U);
  BOOST_TEST(succeeded(finish(client->drain())));
  BOOST_TEST(contains(logged, "the connection with " + address + " ended: "));
}

BOOST_AUTO_TEST_CASE(every_refusal_is_counted_and_a_flood_of_them_is_not_all_logged) {
  logTo(serverOptions, logged);
  start();
  const auto nobody = client->connect<Probe>(address + "/nobody");
  const auto began = std::chrono::steady_clock::now();
  for (PendingNote& call : sendMany([&] { return nobody.echoRequest(); }, 200))
    BOOST_REQUIRE(failed(finish(call), ErrorCode::NotFound));
  const size_t seconds = (std::chrono::steady_clock::now() - began) / 1s + 1;
  BOOST_TEST(server->statistics().refusals.at(ErrorCode::NotFound) == 200U);
  const size_t lines = occurrences(logged, "refused a call to nobody from ");
  BOOST_TEST((lines >= 10 && lines <= 10 * seconds), lines << " lines");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
