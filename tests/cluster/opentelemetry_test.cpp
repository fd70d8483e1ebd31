// OpenTelemetryTracer against the real SDK.
#define BOOST_TEST_MODULE opentelemetry
#include <errand/rpc/opentelemetry.h>

#include <opentelemetry/exporters/memory/in_memory_span_data.h>
#include <opentelemetry/exporters/memory/in_memory_span_exporter_factory.h>
#include <opentelemetry/sdk/trace/samplers/always_off.h>
#include <opentelemetry/sdk/trace/samplers/always_on.h>
#include <opentelemetry/sdk/trace/samplers/parent.h>
#include <opentelemetry/sdk/trace/simple_processor.h>
#include <opentelemetry/sdk/trace/tracer_provider.h>
#include <opentelemetry/trace/scope.h>

#include "rig.h"

namespace errand::test {
namespace {

namespace otel = opentelemetry;
namespace sdk = otel::sdk::trace;

/// The client calls s0, whose handler calls s1, which fails after a second.
template <class RootSampler>
struct Traced : Simulated {
  Traced() {
    const auto shared = std::make_shared<OpenTelemetryTracer>(tracer);
    for (Node* node : {&client, servers[0].get(), servers[1].get()}) node->setTracer(shared);
    actors[0]->script = [this](MemoCall) -> Task<> {
      (void)co_await servers[0]->template connect<Peer>("s1:7000/peer").readRequest().send();
    };
    actors[1]->script = [this](MemoCall call) -> Task<> {
      seen = call.trace();
      (void)co_await sleep(1s);
      call.fail(ErrorCode::NotFound, "no such key");
    };
  }
  /// Innermost first.
  std::vector<std::unique_ptr<sdk::SpanData>> spansOfACall(const TraceContext& parent = {}) {
    client.connect<Peer>("s0:7000/peer").writeRequest().trace(parent).send().wait().value();
    sim.runFor(1s);
    return exported->GetSpans();
  }

  std::shared_ptr<otel::exporter::memory::InMemorySpanData> exported;
  sdk::TracerProvider provider{std::make_unique<sdk::SimpleSpanProcessor>(
                                   otel::exporter::memory::InMemorySpanExporterFactory::Create(exported)),
                               otel::sdk::resource::Resource::Create({}),
                               std::make_unique<sdk::ParentBasedSampler>(std::make_shared<RootSampler>())};
  otel::nostd::shared_ptr<otel::trace::Tracer> tracer = provider.GetTracer("test");
  TraceContext seen;
};

}  // namespace

BOOST_FIXTURE_TEST_CASE(a_chain_of_calls_hangs_from_the_active_span, Traced<sdk::AlwaysOnSampler>) {
  const auto outer = tracer->StartSpan("request");
  const otel::trace::Scope active(outer);
  const auto spans = spansOfACall();
  BOOST_TEST_REQUIRE(spans.size() == 4U);
  for (size_t i = 0; i < spans.size(); ++i) {
    const sdk::SpanData& span = *spans[i];
    BOOST_TEST((span.GetTraceId() == outer->GetContext().trace_id()));
    BOOST_TEST(
        (span.GetParentSpanId() == (i < 3 ? spans[i + 1]->GetSpanId() : outer->GetContext().span_id())));
    BOOST_TEST((span.GetSpanKind() ==
                (i % 2 == 0 ? otel::trace::SpanKind::kServer : otel::trace::SpanKind::kClient)));
    BOOST_TEST((span.GetName() == (i < 2 ? "Peer/read" : "Peer/write")));
    BOOST_TEST(
        (span.GetStatus() == (i < 2 ? otel::trace::StatusCode::kError : otel::trace::StatusCode::kUnset)));
    BOOST_TEST((span.GetDuration() >= 1s && span.GetDuration() < 2s));
  }
  BOOST_TEST((std::ranges::equal(seen.spanId, spans[0]->GetSpanId().Id())));
  BOOST_TEST(otel::nostd::get<std::string>(spans[3]->GetAttributes().at("errand.peer")) == "s0:7000");
}

BOOST_FIXTURE_TEST_CASE(the_sampler_decides_and_a_sampled_parent_is_followed, Traced<sdk::AlwaysOffSampler>) {
  BOOST_TEST(spansOfACall().empty());
  BOOST_TEST((seen.valid() && !seen.sampled()));
  const auto parent =
      TraceContext::parse("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", "vendor=value");
  const auto spans = spansOfACall(parent);
  BOOST_TEST_REQUIRE(spans.size() == 4U);
  BOOST_TEST((std::ranges::equal(parent.spanId, spans[3]->GetParentSpanId().Id())));
  BOOST_TEST((seen.traceId == parent.traceId && seen.state == "vendor=value"));
}

}  // namespace errand::test
