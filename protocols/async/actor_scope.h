#pragma once

#include <errand/protocols/async/operation.h>

namespace errand::detail {

/// The callbacks and tasks that an actor's own code has left waiting. They may refer to its object, which is
/// therefore destroyed only once they have all run.
class ActorScope : Immovable {
 public:
  /// One callback or task. It leaves the scope when it is destroyed, if not before.
  class Member : public Listed<Member> {
   public:
    ~Member() { leave(); }

    ActorScope* scope() const { return scope_; }
    /// Does nothing if `scope` is null. `operation` is what to cancel, and must last until `beginCallback` or
    /// `leave`.
    void join(ActorScope* scope, Operation& operation) {
      if (scope != nullptr) [[unlikely]]
        scope->add(*this, operation);
    }
    /// For a callback whose turn has come. False if it must be dropped unrun.
    bool beginCallback() { return scope_ == nullptr || scope_->beginCallback(*this); }
    void leave() {
      if (scope_ != nullptr) [[unlikely]]
        scope_->remove(*this);
    }

   private:
    friend class ActorScope;

    ActorScope* scope_ = nullptr;
    Operation* operation_ = nullptr;
    uint8_t round_ = 0;
  };

  /// `owner` is posted when the last member leaves a scope that is cancelled.
  ActorScope(Loop& loop, Job& owner) : loop_(loop), owner_(owner) {}

  bool empty() const { return members_.empty(); }
  /// Cancels the members, and those that join until `reopen`. Independent operations are left to end.
  void cancel(const Error& why);
  void reopen() {
    cancellation_ = {};
    round_ = 0;
  }

 private:
  void add(Member& member, Operation& operation);
  void remove(Member& member);
  bool beginCallback(Member& member);
  void cancel(Operation& operation) const;

  Loop& loop_;
  Job& owner_;
  List<Member> members_;
  Status cancellation_;
  /// How many callbacks in a row, since the cancellation, have led to the one that is running.
  uint8_t round_ = 0;
};

}  // namespace errand::detail
