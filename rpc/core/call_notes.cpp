#include <errand/rpc/core/call_notes.h>

#include <errand/rpc/core/node_core.h>

namespace errand::detail {

CallNotes::CallNotes(NodeCore& node) : node_(&node) {}
CallNotes::~CallNotes() = default;

template <class Before>
Status CallNotes::goIn(const MethodInfo& method, Before before) {
  if (node_->interceptors().empty()) return {};
  info.interfaceName = method.interfaceName;
  info.methodName = method.name;
  info.started = node_->loop().now();
  try {
    for (; passed_ < node_->interceptors().size(); ++passed_) {
      if (Status status = before(*node_->interceptors()[passed_]); !status) return status;
    }
  } catch (...) {
    return describeException();
  }
  return {};
}

template <class After>
void CallNotes::goOut(After after) {
  for (passed_ = std::min(passed_, node_->interceptors().size()); passed_ > 0;) {
    try {
      after(*node_->interceptors()[--passed_]);
    } catch (...) {
      node_->reportEscapedException();
    }
  }
}

Status CallNotes::beforeSend(const MethodInfo& method, const TraceContext* trace) {
  span.startMade(*node_, method, trace, info.metadata);
  return goIn(method, [&](Interceptor& interceptor) { return interceptor.beforeSend(info); });
}

Status CallNotes::beforeHandler(const MethodInfo& method, const AnyCall& call) {
  span.startServed(*node_, method, call.peer(), info.metadata);
  return goIn(method, [&](Interceptor& interceptor) { return interceptor.beforeHandler(info, call); });
}

void CallNotes::afterHandler(const Status& outcome) {
  goOut([&](Interceptor& interceptor) { interceptor.afterHandler(info, outcome); });
  span.end(*node_, outcome);
}

void CallNotes::afterResult(Status outcome) {
  if ((passed_ == 0 && !span.open()) || node_->finished()) return;
  outcome_ = std::move(outcome);
  retain();
  node_->loop().post(*this);
}

void CallNotes::run() {
  const RunningScope scope(node_.get(), nullptr);
  goOut([&](Interceptor& interceptor) { interceptor.afterResult(info, outcome_); });
  span.end(*node_, outcome_);
  release();
}

}  // namespace errand::detail
