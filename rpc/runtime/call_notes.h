#pragma once

#include <errand/rpc/interceptor.h>
#include <errand/rpc/method.h>
#include <errand/rpc/observe/call_span.h>
#include <errand/transport/base/free_list.h>
#include <errand/transport/base/job.h>

#include <memory>

namespace errand::detail {

class CallRuntime;

/// A call's metadata, its span and its passage through the interceptors. They are pooled, with the memory of
/// their metadata.
class CallNotes final : public Counted, Job {
 public:
  class Pool : Immovable {
   public:
    explicit Pool(CallRuntime& node) : node_(node) {}
    ~Pool();

    Rc<CallNotes> take() {
      CallNotes* notes = free_.take();
      if (isUnlikely(notes == nullptr)) return Rc(new CallNotes(node_));
      --freeCount_;
      return Rc(notes);
    }
    /// Frees those that have not been needed since the last call.
    void trim();

   private:
    friend class CallNotes;
    static constexpr size_t kMaxFree = 16384;

    CallRuntime& node_;
    FreeList<CallNotes> free_;
    size_t freeCount_ = 0;
  };

  CallInfo info;

  /// Null outside a trace.
  const TraceContext* trace() const { return span_ && span_->context().valid() ? &span_->context() : nullptr; }
  /// Null unless a tracer awaits its end.
  CallSpan* openSpan() const { return span_ && span_->open() ? span_.get() : nullptr; }

  /// `inherited` is the trace of the code that sends it, or null.
  void startSpanOfMade(const MethodInfo& method, const TraceContext* inherited);
  Status beforeSend(const MethodInfo& method);
  /// The interceptors hear of it from the run queue.
  void afterResult(Status outcome);

  void startSpanOfServed(const MethodInfo& method, const AnyCall& call);
  Status beforeHandler(const MethodInfo& method, const AnyCall& call);
  void afterHandler(const Status& outcome);

  CallNotes* nextFree = nullptr;

 private:
  explicit CallNotes(CallRuntime& node) : node_(node) {}
  ~CallNotes() override = default;

  template <class Before>
  Status goIn(const MethodInfo& method, Before before);
  template <class After>
  void goOut(const Status& outcome, After after);
  void run() override;
  void dispose() override;

  CallRuntime& node_;  // Its call keeps the node alive, and a node runs every job before it goes.
  std::unique_ptr<CallSpan> span_;
  size_t passed_ = 0;
  Status outcome_;
};

}  // namespace errand::detail
