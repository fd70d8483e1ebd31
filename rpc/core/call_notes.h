#pragma once

#include <errand/rpc/interceptor.h>
#include <errand/rpc/observe/call_span.h>
#include <errand/transport/base/codec.h>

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

/// A list of fields, each with the key's length as its type, and the key and the value as its value.
[[gnu::noinline]] Result<ByteVector> encodeMetadata(const Metadata& metadata);
/// Leaves out what is malformed.
[[gnu::noinline]] Metadata decodeMetadata(Bytes encoded);

}  // namespace errand::detail
