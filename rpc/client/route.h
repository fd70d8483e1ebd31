#pragma once

#include <errand/rpc/message/size_hint.h>
#include <errand/rpc/runtime/call_runtime.h>

#include <string>

namespace errand::detail {

class Channel;
class OutgoingCall;

/// Where the calls of a reference go. A Channel passes them to a carrier; other routes choose a channel, or
/// wait for one. Nothing here runs user code but the dial filter.
class CallRoute : public Counted {
 public:
  CallRuntime& node() const { return *node_; }
  SizeHint& sizeHint() { return sizeHint_; }

  /// Takes a call that is in no other route's hands, or fails its attempt. Somebody else keeps the call
  /// alive.
  virtual void submit(OutgoingCall& call) = 0;
  /// The one channel that it stands for, or why there is none.
  virtual Result<Channel*> channel() = 0;
  /// For error messages.
  virtual std::string where() const = 0;
  /// What keeps it from connecting, for each address. Empty if nothing does.
  virtual std::string whyUnreachable() const { return ""; }

  // A route that makes itself a call's retry owner hears of these, and the call keeps its parameters.

  /// The call is back in this route's hands, to be submitted again or failed, now or later. Its deadline and
  /// cancellation can still end it meanwhile.
  virtual void onAttemptFailed(OutgoingCall& call, const Error& error);
  virtual void onCallEnded(OutgoingCall& /*call*/) {}

 protected:
  explicit CallRoute(CallRuntime& node) : node_(&node) {}

 private:
  const Rc<CallRuntime> node_;
  SizeHint sizeHint_;
};

}  // namespace errand::detail
