// Statistics, Prometheus text, the calls in flight, traces and the log.
#include <sys/wait.h>

#include <cstdio>
#include <set>
#include <sstream>
#include <thread>

#include "things.h"

namespace errand::test {
namespace {

constexpr std::string_view kTraceId = "0123456789abcdef00000000000000aa";
constexpr std::string_view kParent = "00-0123456789abcdef00000000000000aa-00000000000000b7-01";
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

Task<> callOnward(Ref<Probe> to) { (void)co_await to.scriptRequest().send(); }

struct SpanLog : Tracer {
  bool startsTrace(const Span&) override { return startsTraces; }
  void onSpanStart(Span& span) override {
    ++started;
    if (!state.empty()) span.context.state = state;
    if (throws) throw std::runtime_error("no exporter");
  }
  void onSpanEnd(const Span& span, const Status& outcome) override { ended.emplace_back(span, outcome); }

  bool startsTraces = false;
  bool throws = false;
  std::string state;
  size_t started = 0;
  std::vector<std::pair<Span, Status>> ended;
};

/// `probe` calls `inner`, on the same server, which keeps what it was sent.
struct TwoHops : Rig {
  void setup() {
    start();
    const auto last = server->spawn<Prober>();
    inner = last.ref();
    last->onScript = [this](NoteCall call) {
      heard.push_back(call.metadata());
      return Task<>();
    };
    actor->onScript = [this](NoteCall) { return callOnward(inner); };
  }
  /// What `inner` gets for a call with this metadata.
  std::string passedOn(const std::string& key,
                       const std::vector<std::pair<std::string, std::string>>& metadata) {
    auto request = probe.scriptRequest();
    for (const auto& [name, value] : metadata) request.metadata(name, value);
    BOOST_REQUIRE(succeeded(finish(request.send())));
    return std::string(heard.back().get(key).value_or("none"));
  }

  Ref<Probe> inner;
  std::vector<Metadata> heard;
};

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

BOOST_FIXTURE_TEST_SUITE(tracing, TwoHops)

BOOST_AUTO_TEST_CASE(traceparent_is_read_as_the_w3c_says) {
  const std::string body(kParent.substr(2, 51));
  const std::string good(kParent);
  for (const std::string& text :
       {good, " " + good + "\t", "cc" + body + "01", "cc" + body + "01-more", "00" + body + "fd"})
    BOOST_TEST(TraceContext::parse(text).traceparent() == good, text);
  BOOST_TEST(!TraceContext::parse("00" + body + "02").sampled());
  const auto with = [&](size_t at, const std::string& text) {
    return std::string(good).replace(at, text.size(), text);
  };
  for (const std::string& text :
       {good + "-", good + "-more", good + "0", good.substr(0, 54), good.substr(0, 52),
        "cc" + body + "01.more", with(0, "ff"), with(0, "0g"), with(13, "A"), with(35, "_"),
        with(3, std::string(32, '0')), with(36, std::string(16, '0')), std::string()})
    BOOST_TEST(!TraceContext::parse(text, "a=1").valid(), text);
}

BOOST_AUTO_TEST_CASE(a_bad_tracestate_is_dropped_alone) {
  std::string most = "k0=1";
  for (int i = 1; i < 32; ++i) most += ",k" + std::to_string(i) + "=1";
  for (const std::string& state : {std::string("a=1, ,t@b/*-_= x y"), most})
    BOOST_TEST(TraceContext::parse(kParent, state).state == state);
  for (const std::string& state :
       std::vector<std::string>{"a", "a=", "=1", "A=1", "@a=1", "a=1=2", "a=\n", "a=1,b", most + ",z=1",
                                "a=" + std::string(257, 'x')}) {
    const TraceContext trace = TraceContext::parse(kParent, state);
    BOOST_TEST((trace.valid() && trace.state.empty()), state);
  }
}

BOOST_AUTO_TEST_CASE(with_no_tracer_a_valid_trace_passes_through_unchanged_and_nothing_else_does) {
  const std::string parent(kParent);
  BOOST_TEST(passedOn("traceparent", {{"TraceParent", parent}}) == parent);
  BOOST_TEST(passedOn("tracestate", {{"traceparent", parent}, {"tracestate", "a=1, b=2"}}) == "a=1, b=2");
  BOOST_TEST(passedOn("other", {{"traceparent", parent}, {"other", "1"}}) == "none");
  BOOST_TEST(passedOn("traceparent", {}) == "none");
  BOOST_TEST(passedOn("traceparent", {{"traceparent", parent + "x"}}) == "none");
  BOOST_TEST(passedOn("tracestate", {{"traceparent", parent + "x"}, {"tracestate", "a=1"}}) == "none");
  BOOST_TEST(passedOn("traceparent", {{"traceparent", parent}, {"TRACEPARENT", parent}}) == "none");
}

BOOST_AUTO_TEST_CASE(one_way_and_independent_calls_inherit_and_a_callback_passes_it_by_hand) {
  actor->onScript = [&](NoteCall call) {
    inner.scriptRequest().sendOneWay();
    inner.scriptRequest().independent().send().then([this, trace = call.trace()](Result<NoteReply>) {
      inner.scriptRequest().trace(trace).sendOneWay();
      inner.scriptRequest().sendOneWay();
    });
    return Task<>();
  };
  BOOST_TEST(succeeded(finish(probe.scriptRequest().trace(TraceContext::parse(kParent)).send())));
  until([&] { return heard.size() == 4; });
  for (size_t i = 0; i < 3; ++i) BOOST_TEST(heard[i].get("traceparent").value_or("") == kParent);
  BOOST_TEST(heard[3].empty());
}

BOOST_AUTO_TEST_CASE(a_trace_gives_way_to_a_calls_own_metadata) {
  size_t ownBytes = 0;
  actor->onScript = [&](NoteCall) -> Task<> {
    auto request = inner.scriptRequest();
    request.metadata("k", std::string(ownBytes, 'v'));
    (co_await request.send()).value();
  };
  const std::string parent(kParent);
  const std::string state = "a=1,long=" + std::string(200, 'x') + ",b=2,c=3";
  // The keys, their 4 bytes each, and the traceparent take 89 bytes.
  for (const auto& [room, kept] :
       {std::pair(20, "a=1,b=2,c=3"), {7, "a=1,b=2"}, {0, "none"}, {-84, "none"}}) {
    ownBytes = Metadata::kMaxBytes - 89 - room;
    BOOST_TEST(passedOn("tracestate", {{"traceparent", parent}, {"tracestate", state}}) == kept);
    BOOST_TEST(heard.back().get("traceparent").has_value() == (room >= 0));
  }
}

BOOST_AUTO_TEST_CASE(a_tracer_gets_a_span_for_each_side_of_each_call_linked_to_its_parent) {
  const auto log = std::make_shared<SpanLog>();
  client->setTracer(log);
  server->setTracer(log);
  BOOST_TEST(passedOn("traceparent", {}) == "none");
  BOOST_TEST(log->started == 0U);

  log->startsTraces = true;
  log->state = "mine=1";
  BOOST_TEST(passedOn("tracestate", {{"traceparent", "bad"}, {"tracestate", "old=1"}}) == "mine=1");
  until([&] { return log->ended.size() == 4; });
  BOOST_TEST(log->started == 4U);
  TraceContext::SpanId parent{};
  for (size_t i = 4; i-- > 0;) {
    const Span& span = log->ended[i].first;
    BOOST_TEST((span.side == (i % 2 == 1 ? CallSide::Made : CallSide::Served)));
    BOOST_TEST((span.context.traceId == log->ended[0].first.context.traceId && span.context.sampled()));
    BOOST_TEST((span.parentId == parent && span.context.spanId != parent));
    BOOST_TEST((span.methodName == "script" && span.started <= span.ended));
    parent = span.context.spanId;
  }
  BOOST_TEST(log->ended[3].first.peer == address);
  BOOST_TEST(*heard.back().get("traceparent") == log->ended[1].first.context.traceparent());
}

BOOST_AUTO_TEST_CASE(a_span_ends_with_its_error_though_its_tracer_threw_and_was_removed) {
  const auto log = std::make_shared<SpanLog>();
  log->throws = true;
  expectedCallbackExceptions = 1;
  client->setTracer(log);
  PendingNote call = probe.holdRequest().metadata("traceparent", kParent).send();
  until([&] { return actor->holding() == 1; });
  client->setTracer(nullptr);
  call.cancel();
  until([&] { return log->ended.size() == 1; });
  BOOST_TEST(failed(log->ended[0].second, ErrorCode::Cancelled));
  BOOST_TEST(contains(log->ended[0].first.context.traceparent(), kTraceId));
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
