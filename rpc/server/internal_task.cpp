#include <errand/rpc/server/internal_task.h>

namespace errand::detail {

InternalTask::InternalTask(Scheduler* scheduler, ActorCell& cell, std::string_view name,
                           std::function<Task<>()> work, std::function<void(const Status&)> onEnd)
    : Operation(scheduler),
      MailboxEntry(*scheduler),
      cell_(&cell),
      name_(name),
      work_(std::move(work)),
      onEnd_(std::move(onEnd)) {
  retain();
}

void InternalTask::start() {
  started_ = true;
  Scheduler& node = MailboxEntry::scheduler();
  node.root().adopt(*this);
  const RunningScope scope(&node, this);
  try {
    task_ = work_();
  } catch (...) {
    return end(describeException());
  }
  if (TaskAccess::start(task_, *this)) onTaskEnded();
}

void InternalTask::onTaskEnded() {
  Status outcome;
  try {
    TaskAccess::take(std::move(task_));
  } catch (...) {
    outcome = describeException();
  }
  end(outcome);
}

void InternalTask::interrupt(const Error& why) {
  if (started_) return MailboxEntry::cancel(why);
  end(why);
}

void InternalTask::end(const Status& outcome) {
  close();
  finish();
  cell_->onEntryEnded(*this);
  onEnd_(outcome);
  release();
}

ActorAlarm::ActorAlarm(ActorCell& cell, Duration wait, bool repeats, std::function<Task<>()> work)
    : cell_(cell), wait_(std::max(wait, Duration(0))), repeats_(repeats), work_(std::move(work)) {
  retain();
  cell.node().loop().startTimer(*this, wait_);
}

void ActorAlarm::cancel() {
  if (!Listed<ActorAlarm>::linked()) return;
  Listed<ActorAlarm>::unlink();
  stop();
  // What it captured goes now, unless a coroutine is still using it.
  if (!working_) work_ = nullptr;
  release();
}

void ActorAlarm::run() {
  // Its mailbox will never run again.
  if (cell_.stopped()) return;
  const auto work = [this] { return (working_ = Listed<ActorAlarm>::linked()) ? work_() : Task<>(); };
  const auto onEnd = [this, self = Rc(this)](const Status& outcome) {
    const bool ran = std::exchange(working_, false);
    if (ran && !outcome) cell_.crash(outcome.error().withContext("its timer failed"));
    if (!Listed<ActorAlarm>::linked()) {
      work_ = nullptr;
    } else if (repeats_) {
      cell_.node().loop().startTimer(*this, wait_);
    } else {
      cancel();
    }
  };
  cell_.admit(*makeOperation<InternalTask>(&cell_.node(), cell_, "timer", work, onEnd));
}

}  // namespace errand::detail
