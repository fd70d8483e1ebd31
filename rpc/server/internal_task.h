#pragma once

#include <errand/rpc/server/actor_cell.h>

namespace errand::detail {

/// An actor's own code, a hook or a timer, run like a handler. It lives until it ends. As an operation of the
/// node's root context, it is cancelled when the node goes.
class InternalTask : public Operation, public MailboxEntry {
 public:
  /// `onEnd` hears of the exception, or of the interruption of one that never started, and runs no user code.
  InternalTask(Scheduler* scheduler, ActorCell& cell, std::string_view name, std::function<Task<>()> work,
               std::function<void(const Status&)> onEnd);

  std::string_view name() const override { return name_; }
  void start() override;
  void interrupt(const Error& why) override;

 private:
  void cancel(const Error& why, Urgency) override { MailboxEntry::cancel(why); }
  ActorScope* actorScope() const override { return &cell_->scope(); }
  void onTaskEnded() override;
  void end(const Status& outcome);

  const Rc<ActorCell> cell_;
  const std::string_view name_;
  const std::function<Task<>()> work_;
  const std::function<void(const Status&)> onEnd_;
  Task<> task_;
  bool started_ = false;
};

/// What an Alarm refers to. It lives for as long as it is set.
class ActorAlarm final : public Counted, public Listed<ActorAlarm>, Timer {
 public:
  ActorAlarm(ActorCell& cell, Duration wait, bool repeats, std::function<Task<>()> work);
  void cancel();

 private:
  void run() override;

  ActorCell& cell_;
  const Duration wait_;
  const bool repeats_;
  std::function<Task<>()> work_;
  bool working_ = false;
};

}  // namespace errand::detail
