#pragma once

#include <errand/rpc/metadata.h>
#include <errand/rpc/tracing.h>

namespace errand::detail {

class Scheduler;
struct MethodInfo;

/// One side of a call's part in a trace. With no tracer it has no span of its own, and passes its parent on.
class CallSpan {
 public:
  /// A trace in the metadata comes before the one that is inherited, which may be null.
  void startMade(Scheduler& node, const std::shared_ptr<Tracer>& tracer, const MethodInfo& method,
                 const TraceContext* inherited, Metadata& metadata);
  void startServed(Scheduler& node, const std::shared_ptr<Tracer>& tracer, const MethodInfo& method,
                   const std::string& peer, const Metadata& metadata);

  /// Not valid outside a trace.
  const TraceContext& context() const { return span_.context; }
  /// Whether a tracer awaits its end.
  bool open() const { return tracer_ != nullptr; }
  void setPeer(std::string peer) { span_.peer = std::move(peer); }
  [[gnu::noinline]] void end(Scheduler& node, const Status& outcome);

 private:
  void start(Scheduler& node, std::shared_ptr<Tracer> tracer, CallSide side, const MethodInfo& method);

  Span span_;
  std::shared_ptr<Tracer> tracer_;
};

}  // namespace errand::detail
