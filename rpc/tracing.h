// W3C Trace Context. docs/observability.md is the manual.
#pragma once

#include <errand/rpc/statistics.h>

#include <array>

namespace errand {

/// A place in a trace: what `traceparent` and `tracestate` say. Later releases add fields.
struct TraceContext {
  using TraceId = std::array<uint8_t, 16>;
  using SpanId = std::array<uint8_t, 8>;
  static constexpr uint8_t kSampled = 1;
  static constexpr uint8_t kRandomTraceId = 2;

  TraceId traceId{};
  SpanId spanId{};
  uint8_t flags = 0;
  /// The value of `tracestate`.
  std::string state{};

  /// A bad `traceparent` gives a context that is not valid. A bad `tracestate` is only left out.
  static TraceContext parse(std::string_view traceparent, std::string_view tracestate = {});

  bool valid() const { return traceId != TraceId{} && spanId != SpanId{}; }
  bool sampled() const { return (flags & kSampled) != 0; }
  /// In version 00, or empty if it is not valid.
  std::string traceparent() const;
};

/// One side of one call in a trace. Later releases add fields.
struct Span {
  CallSide side = CallSide::Made;
  std::string_view interfaceName;
  std::string_view methodName;
  /// The node at the other end. For a call that is made, it is known when the span ends.
  std::string peer;
  TraceContext context;
  /// Zeros for the first span of a trace.
  TraceContext::SpanId parentId{};
  TimePoint started;
  TimePoint ended;
};

/// Hears of the spans of a node's calls, sampled or not, on the node's thread. An exception from it is logged
/// and leaves the call alone.
class Tracer {
 public:
  virtual ~Tracer() = default;

  /// Whether a call that belongs to no trace starts one, which is then sampled. The span has no context yet.
  virtual bool startsTrace(const Span& /*span*/) { return false; }
  /// Within `send`, or before the handler. Changes to the context go on to the calls that follow.
  virtual void onSpanStart(Span& /*span*/) {}
  /// Once for each start, with the same object.
  virtual void onSpanEnd(const Span& /*span*/, const Status& /*outcome*/) {}
};

}  // namespace errand
