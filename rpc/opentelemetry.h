// A Tracer for OpenTelemetry's C++ library, which only this header needs.
#pragma once

#include <errand/rpc/tracing.h>

#include <opentelemetry/trace/context.h>
#include <opentelemetry/trace/span_startoptions.h>
#include <opentelemetry/trace/tracer.h>

#include <array>
#include <chrono>
#include <mutex>
#include <string>
#include <unordered_map>

namespace errand {

/// Makes an OpenTelemetry span of each side of each call. The SDK's sampler decides which are recorded, and
/// its ids go on the wire. A call that is in no trace of Errand's joins the thread's active span, if there is
/// one. The members of a group may share it.
class OpenTelemetryTracer final : public Tracer {
 public:
  explicit OpenTelemetryTracer(opentelemetry::nostd::shared_ptr<opentelemetry::trace::Tracer> tracer)
      : tracer_(std::move(tracer)) {}

  bool startsTrace(const Span&) override { return true; }

  void onSpanStart(Span& span) override {
    namespace trace = opentelemetry::trace;
    const bool served = span.side == CallSide::Served;
    trace::StartSpanOptions options;
    options.kind = served ? trace::SpanKind::kServer : trace::SpanKind::kClient;
    options.start_steady_time = span.started;
    options.start_system_time = std::chrono::system_clock::now();
    TraceContext& context = span.context;
    const bool hasParent = span.parentId != TraceContext::SpanId{};
    if (hasParent) {
      options.parent = trace::SpanContext(
          trace::TraceId(view(context.traceId)), trace::SpanId(view(span.parentId)),
          trace::TraceFlags(context.flags), served, trace::TraceState::FromHeader(context.state));
    } else if (served) {
      // Whatever span is active belongs to the code that runs the node, and not to the caller.
      options.parent = opentelemetry::context::Context(trace::kIsRootSpanKey, true);
    }
    const std::string service(span.interfaceName), method(span.methodName);
    auto started = tracer_->StartSpan(
        service + "/" + method,
        {{"rpc.system", "errand"}, {"rpc.service", service.c_str()}, {"rpc.method", method.c_str()}},
        options);

    const trace::SpanContext own = started->GetContext();
    if (own.IsValid()) {
      own.trace_id().CopyBytesTo(view(context.traceId));
      own.span_id().CopyBytesTo(view(context.spanId));
      context.flags = own.trace_flags().flags();
      context.state = own.trace_state()->ToHeader();
    } else if (hasParent) {
      // No SDK is set up, so the trace passes through.
      context.spanId = span.parentId;
    } else {
      context.flags &= ~TraceContext::kSampled;
    }
    if (!started->IsRecording()) return;
    const std::lock_guard lock(mutex_);
    open_.emplace(&span, std::move(started));
  }

  void onSpanEnd(const Span& span, const Status& outcome) override {
    std::unique_lock lock(mutex_);
    const auto entry = open_.extract(&span);
    lock.unlock();
    if (!entry) return;
    opentelemetry::trace::Span& ending = *entry.mapped();
    ending.SetAttribute("errand.peer", span.peer.c_str());
    if (!outcome) {
      ending.SetAttribute("error.type", std::string(toString(outcome.error().code())).c_str());
      ending.SetStatus(opentelemetry::trace::StatusCode::kError, outcome.error().message());
    }
    opentelemetry::trace::EndSpanOptions options;
    options.end_steady_time = span.ended;
    ending.End(options);
  }

 private:
  template <size_t kBytes>
  static opentelemetry::nostd::span<uint8_t, kBytes> view(std::array<uint8_t, kBytes>& id) {
    return {id.data(), kBytes};
  }

  const opentelemetry::nostd::shared_ptr<opentelemetry::trace::Tracer> tracer_;
  std::mutex mutex_;
  std::unordered_map<const Span*, opentelemetry::nostd::shared_ptr<opentelemetry::trace::Span>> open_;
};

}  // namespace errand
