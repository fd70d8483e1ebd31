#include <errand/rpc/runtime/call_notes.h>

namespace errand::detail {

void CallNotes::startSpanOfMade(CallRuntime& node, const MethodInfo& method, const TraceContext* inherited) {
  span_ = std::make_unique<CallSpan>();
  span_->startMade(node, node.tracer(), method, inherited, info.metadata);
}

void CallNotes::startSpanOfServed(CallRuntime& node, const MethodInfo& method, const std::string& peer) {
  span_ = std::make_unique<CallSpan>();
  span_->startServed(node, node.tracer(), method, peer, info.metadata);
}

}  // namespace errand::detail
