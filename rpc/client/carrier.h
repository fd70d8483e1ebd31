#pragma once

#include <errand/rpc/references/hooks.h>
#include <errand/rpc/statistics.h>
#include <errand/transport/base/list.h>

#include <string>

namespace errand::detail {

class Channel;
class OutgoingCall;

/// What a call in flight waits for.
struct CallWaitDetail {
  CallWait kind;
  std::string detail;
};

/// The caller's side of the seam between calls and protocols: it takes calls to their actors, and brings the
/// replies back. It reads what it needs from the OutgoingCall, and runs no user code.
///
/// It answers each call that it starts by `onReply` or `failAttempt`, unless the call is cancelled first. In
/// either case it tells the channel `onAnswered` once the call no longer counts at the actor.
class Carrier {
 public:
  /// Takes the call and tells it `onStarted`, or fails its attempt.
  virtual void start(Channel& channel, OutgoingCall& call) = 0;
  /// The call is ending, and must not be touched again. Says what is known of it.
  virtual Delivery cancel(OutgoingCall& call) = 0;
  /// Tells the call `onDelivered` once its actor has admitted it, within this call if it has.
  virtual void watchDelivery(OutgoingCall& call) = 0;

  /// A channel to a reference in the results of a call that is unanswered. If this gives null, calls on that
  /// reference wait at the caller.
  virtual Rc<Channel> bindPromise(const OutgoingCall& parent, const FieldPath& path) = 0;
  virtual CallWaitDetail describeWait(const OutgoingCall& call) = 0;

 protected:
  ~Carrier() = default;
};

/// A carrier's use of a call's parameters after `start` has returned. It keeps them alive, and a call that
/// was lent the user's memory does not end while it has one.
class ParamsLoan : public Listed<ParamsLoan> {
 public:
  /// Stop reading them, at once or soon. It may be called again, and with more urgency.
  virtual void recall(Urgency urgency) = 0;

 protected:
  ParamsLoan();
  ~ParamsLoan();

  void beginLoan(OutgoingCall& call);
  /// Does nothing if there is none. The call may end within this.
  void endLoan();

 private:
  Rc<OutgoingCall> call_;
};

}  // namespace errand::detail
