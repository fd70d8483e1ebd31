#include <errand/rpc/observe/call_span.h>

#include <errand/protocols/async/scheduler.h>
#include <errand/rpc/method.h>
#include <errand/rpc/observe/trace_headers.h>
#include <errand/transport/environment.h>
#include <errand/transport/loop.h>

namespace errand::detail {
namespace {

void makeRandomId(Environment& environment, std::span<uint8_t> id) {
  for (size_t at = 0; at < id.size(); at += sizeof(uint64_t)) {
    // An id of zeros would not be valid.
    const uint64_t word = std::max<uint64_t>(environment.random(), 1);
    memcpy(&id[at], &word, sizeof word);
  }
}

}  // namespace

void CallSpan::startMade(Scheduler& node, const std::shared_ptr<Tracer>& tracer, const MethodInfo& method,
                         const TraceContext* inherited, Metadata& metadata) {
  span_.context = readTrace(metadata);
  const bool inherits = !span_.context.valid() && inherited != nullptr;
  if (inherits) span_.context = *inherited;
  start(node, tracer, CallSide::Made, method);
  if (inherits || open()) writeTrace(span_.context, metadata);
}

void CallSpan::startServed(Scheduler& node, const std::shared_ptr<Tracer>& tracer, const MethodInfo& method,
                           const std::string& peer, const Metadata& metadata) {
  span_.context = readTrace(metadata);
  if (tracer) span_.peer = peer;
  start(node, tracer, CallSide::Served, method);
}

void CallSpan::start(Scheduler& node, std::shared_ptr<Tracer> tracer, CallSide side,
                     const MethodInfo& method) {
  if (!tracer) return;
  span_.side = side;
  span_.interfaceName = method.interfaceName;
  span_.methodName = method.name;
  TraceContext& context = span_.context;
  try {
    if (!context.valid()) {
      if (!tracer->startsTrace(span_)) return;
      makeRandomId(node.loop().environment(), context.traceId);
      context.flags = TraceContext::kSampled | TraceContext::kRandomTraceId;
    }
    span_.parentId = context.spanId;
    makeRandomId(node.loop().environment(), context.spanId);
    span_.started = node.loop().now();
    tracer_ = std::move(tracer);
    tracer_->onSpanStart(span_);
  } catch (...) {
    node.reportEscapedException();
  }
}

void CallSpan::end(Scheduler& node, const Status& outcome) {
  const std::shared_ptr<Tracer> tracer = std::move(tracer_);
  if (!tracer) return;
  span_.ended = node.loop().now();
  try {
    tracer->onSpanEnd(span_, outcome);
  } catch (...) {
    node.reportEscapedException();
  }
}

}  // namespace errand::detail
