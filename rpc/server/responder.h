#pragma once

#include <errand/rpc/message/size_hint.h>
#include <errand/rpc/server/caller.h>

#include <string>

namespace errand::detail {

/// The actor's side of the seam between calls and protocols: one caller's way to one actor. Whatever carries
/// calls makes an IncomingCall on a Responder, and hears of its end through `reply`.
class Responder : public Counted {
 public:
  /// A name or, if that is empty, an identity.
  struct ActorAddress {
    std::string name{};
    uint32_t actor = 0;
    uint64_t token = 0;
  };

  Caller& caller() const { return *caller_; }
  const ActorAddress& address() const { return address_; }

  /// What `resolve` last found, if that still holds, or null.
  CallQueue* resolved() const { return version_ == directory_.version() ? queue_.get() : nullptr; }
  /// A name is looked up again whenever the directory changes, so it follows whatever is published under it.
  /// Null means that it `awaitsAddress`.
  [[gnu::noinline]] Result<CallQueue*> resolve();

  /// Once for each call that was admitted. The call has ended, with its `error` or else with its results
  /// sealed; it may be failed here if they cannot be sent. `small` is the results if they are one segment and
  /// nothing more, and otherwise empty. It runs no user code.
  virtual void reply(IncomingCall& call, Bytes small) = 0;

  /// Those that have not ended, oldest first.
  List<IncomingCall> calls;
  /// How many of them are monitors.
  uint32_t monitors = 0;
  SizeHint sizeHint;

 protected:
  Responder(Caller& caller, ActorAddress address)
      : caller_(&caller), directory_(caller.directory()), address_(std::move(address)) {}

  void setAddress(ActorAddress address) { address_ = std::move(address); }
  /// If so, its calls are admitted with no actor, and it must `assign` each later.
  virtual bool awaitsAddress() const { return false; }
  /// Why the caller may not call this address, whether or not there is such an actor.
  virtual Status checkMayCall() const { return {}; }

 private:
  const Rc<Caller> caller_;
  const Directory& directory_;
  Rc<CallQueue> queue_;
  uint64_t version_ = 0;
  ActorAddress address_;
};

}  // namespace errand::detail
