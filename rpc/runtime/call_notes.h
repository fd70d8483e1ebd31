#pragma once

#include <errand/rpc/interceptor.h>
#include <errand/rpc/message/metadata_codec.h>
#include <errand/rpc/method.h>
#include <errand/rpc/observe/call_span.h>
#include <errand/rpc/runtime/call_runtime.h>

#include <memory>

namespace errand::detail {

/// A call's metadata, its span and its passage through the interceptors.
class CallNotes {
 public:
  CallInfo info;

  /// Null outside a trace.
  const TraceContext* trace() const {
    return span_ && span_->context().valid() ? &span_->context() : nullptr;
  }
  bool hasSpan() const { return span_ != nullptr; }
  /// Null unless a tracer awaits its end.
  CallSpan* openSpan() const { return span_ && span_->open() ? span_.get() : nullptr; }
  /// Whether any interceptor has yet to hear of its end.
  bool isInsideInterceptors() const { return passed_ > 0; }

  /// `inherited` is the trace of the code that sends it, or null.
  [[gnu::noinline]] void startSpanOfMade(CallRuntime& node, const MethodInfo& method,
                                         const TraceContext* inherited);
  [[gnu::noinline]] void startSpanOfServed(CallRuntime& node, const MethodInfo& method,
                                           const std::string& peer);

  /// Calls `before(Interceptor&)` for each in turn, until one fails or throws.
  template <class Before>
  Status goIn(CallRuntime& node, const MethodInfo& method, Before before) {
    if (node.interceptors().empty()) return {};
    info.interfaceName = method.interfaceName;
    info.methodName = method.name;
    info.started = node.loop().now();
    try {
      do {
        if (Status status = before(*node.interceptors()[passed_]); isUnlikely(!status)) return status;
      } while (++passed_ < node.interceptors().size());
    } catch (...) {
      return describeException();
    }
    return {};
  }

  /// Calls `after(Interceptor&)` for each that was passed, in reverse, and ends the span.
  template <class After>
  void goOut(CallRuntime& node, const Status& outcome, After after) {
    // A node that has shut down has none left.
    for (passed_ = std::min(passed_, node.interceptors().size()); passed_ > 0;) {
      try {
        after(*node.interceptors()[--passed_]);
      } catch (...) {
        node.reportEscapedException();
      }
    }
    if (isUnlikely(hasSpan())) span_->end(node, outcome);
  }

  /// For the next call. One that had a span is not used again.
  void clearMetadata() {
    MetadataAccess::clear(info.metadata);
    MetadataAccess::clear(info.replyMetadata);
  }

 private:
  std::unique_ptr<CallSpan> span_;
  size_t passed_ = 0;
};

}  // namespace errand::detail
