#include <errand/rpc/runtime/call_notes.h>

#include <errand/rpc/message/metadata_codec.h>
#include <errand/rpc/observe/trace_headers.h>
#include <errand/rpc/runtime/call_runtime.h>

namespace errand::detail {

CallNotes::Pool::~Pool() {
  while (CallNotes* notes = free_.take()) delete notes;
}

void CallNotes::Pool::trim() {
  free_.trim([this](CallNotes* notes) {
    --freeCount_;
    delete notes;
  });
}

void CallNotes::dispose() {
  Pool& pool = node_.notes();
  if (isUnlikely(pool.freeCount_ == Pool::kMaxFree)) return delete this;
  MetadataAccess::clear(info.metadata);
  MetadataAccess::clear(info.replyMetadata);
  span_.reset();
  passed_ = 0;
  ++pool.freeCount_;
  pool.free_.give(this);
}

template <class Before>
Status CallNotes::goIn(const MethodInfo& method, Before before) {
  if (node_.interceptors().empty()) return {};
  info.interfaceName = method.interfaceName;
  info.methodName = method.name;
  info.started = node_.loop().now();
  try {
    for (; passed_ < node_.interceptors().size(); ++passed_) {
      if (Status status = before(*node_.interceptors()[passed_]); !status) return status;
    }
  } catch (...) {
    return describeException();
  }
  return {};
}

template <class After>
void CallNotes::goOut(const Status& outcome, After after) {
  for (passed_ = std::min(passed_, node_.interceptors().size()); passed_ > 0;) {
    try {
      after(*node_.interceptors()[--passed_]);
    } catch (...) {
      node_.reportEscapedException();
    }
  }
  if (isUnlikely(span_ != nullptr)) span_->end(node_, outcome);
}

void CallNotes::startSpanOfMade(const MethodInfo& method, const TraceContext* inherited) {
  if (inherited == nullptr && !node_.tracer()) return;
  span_ = std::make_unique<CallSpan>();
  span_->startMade(node_, node_.tracer(), method, inherited, info.metadata);
}

void CallNotes::startSpanOfServed(const MethodInfo& method, const AnyCall& call) {
  if (!node_.tracer() && !mayHaveTrace(info.metadata)) return;
  span_ = std::make_unique<CallSpan>();
  span_->startServed(node_, node_.tracer(), method, call.peer(), info.metadata);
}

Status CallNotes::beforeSend(const MethodInfo& method) {
  return goIn(method, [&](Interceptor& interceptor) { return interceptor.beforeSend(info); });
}

Status CallNotes::beforeHandler(const MethodInfo& method, const AnyCall& call) {
  return goIn(method, [&](Interceptor& interceptor) { return interceptor.beforeHandler(info, call); });
}

void CallNotes::afterHandler(const Status& outcome) {
  goOut(outcome, [&](Interceptor& interceptor) { interceptor.afterHandler(info, outcome); });
}

void CallNotes::afterResult(Status outcome) {
  if ((passed_ == 0 && openSpan() == nullptr) || node_.finished()) return;
  outcome_ = std::move(outcome);
  retain();
  node_.loop().post(*this);
}

void CallNotes::run() {
  const RunningScope scope(&node_, nullptr);
  const Status outcome = std::move(outcome_);
  goOut(outcome, [&](Interceptor& interceptor) { interceptor.afterResult(info, outcome); });
  release();
}

}  // namespace errand::detail
