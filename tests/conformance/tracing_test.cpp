// W3C trace contexts, and spans.
#include "traces.h"

namespace errand::test {
namespace {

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

}  // namespace errand::test
