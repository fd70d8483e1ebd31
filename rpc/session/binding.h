#pragma once

#include <errand/rpc/references/hooks.h>
#include <errand/rpc/server/incoming_call.h>

namespace errand::detail {

class Session;

/// The actor's end of a peer's channel. One that is bound to a promise keeps the calls that come before the
/// parent call ends.
class Binding final : public Responder, public Listed<Binding>, Job {
 public:
  enum class State : uint8_t { Bound, Promised, Elsewhere };

  Binding(Session& session, ActorAddress address);
  Binding(Session& session, FieldPath path);

  State state() const { return state_; }
  /// Null if there is none, or if it has ended.
  IncomingCall* find(uint32_t id) const;
  /// Keeps the promise with the parent's results, which are null if it failed.
  void keep(BuiltMessage* results);

  void reply(IncomingCall& call, Bytes small) override;
  /// The reply to a call has started to leave, or never will.
  void leaveWindow(const IncomingCall& call) {
    if (isLikely(!call.isMonitor())) window.give(call.messageBytes());
  }

  /// The calls, monitors apart, whose replies have not started to leave.
  Window window{caller().node().loop().options().windowCalls, caller().node().loop().options().windowBytes};

 private:
  bool awaitsAddress() const override { return state_ == State::Promised; }
  Status checkMayCall() const override;
  void run() override;

  Session& session_;
  State state_ = State::Bound;
  const FieldPath path_;
};

[[gnu::cold]] Error promiseLeadsElsewhere();

}  // namespace errand::detail
