#pragma once

#include <errand/rpc/message/size_hint.h>
#include <errand/rpc/references/target.h>
#include <errand/transport/base/counted.h>

namespace errand::detail {

class Channel;
class NodeCore;
class OutgoingCall;

/// Where the calls of a reference go. A Channel sends them; other routes choose a channel, or wait for one.
/// Nothing here runs user code but the dial filter.
class CallRoute : public Counted {
 public:
  NodeCore& node() const { return *node_; }
  SizeHint& sizeHint() { return sizeHint_; }
  bool isChannel() const { return isChannel_; }

  /// Takes a call that is in no other route's hands. If this fails, the caller ends the call.
  virtual Status submit(OutgoingCall& call) = 0;
  /// The one channel that it stands for, or why there is none.
  virtual Result<Channel*> channel() = 0;
  /// For error messages.
  virtual std::string where() const = 0;

  // A route that makes itself a call's steward hears of these, and the call keeps its parameters.
  /// The call is back in this route's hands, to be submitted again or failed, now or later. Its deadline and
  /// cancellation can still end it meanwhile.
  virtual void onAttemptFailed(OutgoingCall& call, const Error& error);
  virtual void onCallEnded(OutgoingCall& /*call*/) {}

 protected:
  explicit CallRoute(NodeCore& node, bool isChannel = false);
  ~CallRoute() override;

 private:
  const bool isChannel_;
  const Rc<NodeCore> node_;
  SizeHint sizeHint_;
};

}  // namespace errand::detail
