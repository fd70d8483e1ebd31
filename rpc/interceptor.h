#pragma once

#include <errand/rpc/call.h>

namespace errand {

/// One call, on one side. An interceptor sees the same object before and after. Later releases add fields.
struct CallInfo {
  /// The interface that declares the method.
  std::string_view interfaceName;
  std::string_view methodName;
  /// When the first interceptor saw it.
  TimePoint started;
  Metadata metadata;
  Metadata replyMetadata;
};

/// Sees every call that a node makes or starts to handle, monitors too. Interceptors run in the order added
/// on the way in, and in reverse on the way out. Each `after` runs exactly if its `before` succeeded. An
/// error or an exception from a `before` fails the call, and nothing is sent or handled.
class Interceptor {
 public:
  virtual ~Interceptor() = default;

  /// Within `send`, once however many attempts follow.
  virtual Status beforeSend(CallInfo& /*info*/) { return {}; }
  /// From the run queue.
  virtual void afterResult(const CallInfo& /*info*/, const Status& /*outcome*/) {}

  /// When the call leaves the mailbox. `call` says who sent it, so this is the place to authorise a method.
  virtual Status beforeHandler(CallInfo& /*info*/, const AnyCall& /*call*/) { return {}; }
  /// Before the reply is sent.
  virtual void afterHandler(CallInfo& /*info*/, const Status& /*outcome*/) {}
};

}  // namespace errand
