#pragma once

#include <errand/rpc/interceptor.h>
#include <errand/rpc/observe/call_span.h>

namespace errand::detail {

class NodeCore;
struct MethodInfo;

/// A call's metadata, its span and its passage through the interceptors. Most calls have none of these.
class CallNotes final : public Counted, Job {
 public:
  explicit CallNotes(NodeCore& node);

  CallInfo info;
  CallSpan span;

  /// `trace` is that of the code that sends it, or null.
  [[gnu::noinline]] Status beforeSend(const MethodInfo& method, const TraceContext* trace);
  /// The interceptors hear of it from the run queue.
  [[gnu::noinline]] void afterResult(Status outcome);
  Status beforeHandler(const MethodInfo& method, const AnyCall& call);
  [[gnu::noinline]] void afterHandler(const Status& outcome);

 private:
  ~CallNotes() override;
  template <class Before>
  Status goIn(const MethodInfo& method, Before before);
  template <class After>
  void goOut(After after);
  void run() override;

  const Rc<NodeCore> node_;
  size_t passed_ = 0;
  Status outcome_;
};

}  // namespace errand::detail
