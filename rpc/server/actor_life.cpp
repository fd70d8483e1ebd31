// How an actor starts, stops and restarts. Its hooks, constructor and destructor run from the run queue.
#include <errand/protocols/base/backoff.h>
#include <errand/rpc/server/directory.h>
#include <errand/rpc/server/internal_task.h>
#include <errand/transport/base/text.h>

#include <deque>

namespace errand::detail {

/// What an idle, unsupervised actor does without.
struct ActorCell::Extras final : Timer {
  explicit Extras(ActorCell& owner) : cell(owner) {}
  // The rest is over.
  void run() override { cell.wake(); }

  ActorCell& cell;
  std::function<ActorInstance()> make;
  RestartPolicy policy;
  Duration lease = kForever;
  std::deque<TimePoint> restarts;
  List<MailboxEntry, ActorCell> monitors;
  List<ActorAlarm> alarms;
  Status ending;
};

// It holds a reference to itself until it is gone.
ActorCell::ActorCell(Directory& directory, ActorSpec spec, uint32_t id, uint64_t token)
    : node_(&directory.node()),
      directory_(directory),
      instance_(std::move(spec.instance)),
      ownQueue_(directory.openGate()),
      scope_(node_->loop(), *this),
      token_(token),
      id_(id),
      reentrant_(spec.reentrant),
      owned_(spec.owned) {
  instance_.actor->errand_cell = this;
  if (spec.make) {
    extras().make = std::move(spec.make);
    extras_->policy = spec.policy;
  }
  if (spec.lease != kForever) extras().lease = spec.lease;
  retain();
  wake();
}

ActorCell::~ActorCell() = default;

ActorCell::Extras& ActorCell::extras() {
  if (!extras_) extras_ = std::make_unique<Extras>(*this);
  return *extras_;
}

bool ActorCell::supervised() const { return extras_ && extras_->make; }

Duration ActorCell::lease() const { return extras_ ? extras_->lease : kForever; }

void ActorCell::addMonitor(MailboxEntry& monitor) { extras().monitors.pushBack(monitor); }

void ActorCell::addAlarm(ActorAlarm& alarm) {
  extras().alarms.pushBack(alarm);
  if (phase_ > Phase::Running) alarm.cancel();
}

void ActorCell::end(const Error& why) {
  if (std::exchange(stopped_, true)) return;
  const bool crashed = why.code() != ErrorCode::Stale;
  if (crashed) extras().ending = why;
  directory_.remove(*this, crashed);
  const Error interruption(ErrorCode::Cancelled, why.message());
  if (phase_ <= Phase::Running) phase_ = Phase::Ending;
  while (MailboxEntry* entry = mailbox_.any()) entry->interrupt(interruption);
  // Its onStop is left to finish.
  if (phase_ == Phase::Ending) interrupt(interruption);
  wake();
}

void ActorCell::crash(const Error& why) {
  if (phase_ > Phase::Running) return;
  const std::string what = concat("the actor crashed: ", why.message());
  const TimePoint now = node_->loop().now();
  std::deque<TimePoint>& restarts = extras().restarts;
  while (!restarts.empty() && after(restarts.front(), extras_->policy.within) <= now) restarts.pop_front();
  const bool again = supervised() && restarts.size() < extras_->policy.maxRestarts;
  node_->events().onCrashed(directory_.nameOf(*this), why, again);
  if (!again)
    return end(Error(ErrorCode::Failed,
                     supervised() ? concat(what, ", after ", restarts.size(), " restarts") : what));
  restarts.push_back(now);
  shedder_.reset();
  phase_ = Phase::Ending;
  interrupt(Error(ErrorCode::Cancelled, what));
  wake();
}

void ActorCell::interrupt(const Error& why) {
  for (MailboxEntry& entry : running_) entry.interrupt(why);
  scope_.cancel(why);
}

void ActorCell::advanceLife() {
  if (!running_.empty()) return;
  const RunningScope scope(node_.get(), nullptr);
  switch (phase_) {
    case Phase::New:
      phase_ = Phase::Starting;
      return runHook("onStart", &Actor::onStart);
    case Phase::Ending:
      if (!scope_.empty()) return;
      scope_.reopen();
      phase_ = Phase::Stopping;
      while (ActorAlarm* alarm = extras_ ? extras_->alarms.front() : nullptr) alarm->cancel();
      if (std::exchange(started_, false)) return runHook("onStop", &Actor::onStop);
      [[fallthrough]];
    case Phase::Stopping:
      // What its onStop has left behind.
      if (!scope_.empty()) return scope_.cancel(Error(ErrorCode::Cancelled, "the actor was stopped"));
      scope_.reopen();
      methods_.clear();
      // Its destructor may call it, and must find no object.
      (void)std::exchange(instance_, {});
      phase_ = Phase::Resting;
      if (!stopped_) return rest();
      [[fallthrough]];
    case Phase::Resting:
      if (stopped_) return depart();
      if (!extras_->running()) revive();
      return;
    default:
      return;
  }
}

void ActorCell::runHook(std::string_view name, Task<> (Actor::*hook)()) {
  const bool starting = phase_ == Phase::Starting;
  const auto onEnd = [this, starting](const Status& outcome) {
    started_ = starting && outcome;
    if (started_ && phase_ == Phase::Starting) {
      phase_ = Phase::Running;
      wake();
    } else if (!outcome && starting) {
      crash(outcome.error().withContext("onStart failed"));
    } else if (!outcome) {
      node_->loop().log(LogLevel::Warning, outcome.error().withContext("an actor's onStop failed").message());
    }
  };
  const auto task = makeOperation<InternalTask>(
      node_.get(), *this, name, [this, hook] { return (*instance_.actor.*hook)(); }, onEnd);
  task->concurrency = MailboxEntry::Concurrency::Serial;
  load_.take(0);
  startEntry(*task);
}

void ActorCell::rest() {
  const RestartPolicy& policy = extras_->policy;
  node_->loop().startTimer(*extras_, doubledFor(extras_->restarts.size(), policy.backoff, policy.maxBackoff));
}

void ActorCell::revive() {
  phase_ = Phase::New;
  try {
    instance_ = extras_->make();
  } catch (...) {
    return crash(describeException().withContext("its constructor failed"));
  }
  instance_.actor->errand_cell = this;
  mailbox_.forEach([](MailboxEntry& entry) { entry.rebind(); });
  wake();
}

void ActorCell::depart() {
  phase_ = Phase::Gone;
  if (extras_) {
    const Error why =
        extras_->ending ? Error(ErrorCode::Stale, "the actor was stopped") : extras_->ending.error();
    while (MailboxEntry* monitor = extras_->monitors.popFront()) monitor->interrupt(why);
    extras_.reset();
  }
  unlink();
  release();
}

}  // namespace errand::detail
