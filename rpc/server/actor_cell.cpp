#include <errand/rpc/server/actor_cell.h>

#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

// Then the other actors get their turn, however quick these were.
constexpr int kEntriesPerRun = 128;

class LocalHold final : public Counted {
 public:
  explicit LocalHold(ActorCell& cell) : cell_(&cell) { cell.countHolds(1); }
  ~LocalHold() override { cell_->countHolds(-1); }

 private:
  const Rc<ActorCell> cell_;
};

}  // namespace

Rc<Counted> holdLocally(ActorCell& cell) { return Rc<Counted>(cell.owned() ? new LocalHold(cell) : nullptr); }

Error deadlinePassedAtActor() { return {ErrorCode::DeadlineExceeded, "its deadline passed at the actor"}; }

const MethodTable::Method* ActorCell::askForMethod(uint64_t interfaceId, uint16_t index) {
  const BoundMethod bound =
      instance_.actor ? instance_.actor->errand_findMethod(interfaceId, index) : BoundMethod();
  if (bound.info == nullptr) return nullptr;
  // A proxy answers with one method for whatever it is asked, and so takes one entry.
  const MethodInfo& info = *bound.info;
  if (const MethodTable::Method* known = methods_.find(info.interfaceId, info.index)) return known;
  return &methods_.add(info.interfaceId, info.index, bound, node_->servedCalls().tallyOf(info));
}

Status ActorCell::checkAdmission(const MailboxEntry& call, const EntryQueue& queue) {
  if (isUnlikely(!call.passedOn.chain.empty()) && holder_ != nullptr) {
    if (Status status = checkForDeadlock(call.passedOn.chain); !status) return status;
  }
  if (Status status = checkMailboxRoom(load_, call.sizeBytes); isUnlikely(!status)) return status;
  return isUnlikely(shedder_ != nullptr) ? checkInTime(call, queue) : Status();
}

Status ActorCell::checkForDeadlock(Bytes chain) const {
  for (ByteReader tokens(chain); !tokens.rest().empty();) {
    if (const auto token = tokens.read<uint64_t>(); token != 0 && holder_->waitsFor(token)) {
      return Error(ErrorCode::Deadlock, concat("the actor is serial, and its ", holder_->name(),
                                               " is waiting for the calls that led to this one"));
    }
  }
  return {};
}

Status ActorCell::checkInTime(const MailboxEntry& call, const EntryQueue& queue) {
  const TimePoint now = node_->loop().lastTime();
  if (shedder_->isObsolete(now)) {
    shedder_.reset();
    return {};
  }
  Status status = shedder_->checkAdmission(call, queue, now);
  if (!status) ++node_->loop().counters().callsShed;
  return status;
}

bool ActorCell::hasRoomToFetch(uint64_t sizeBytes) const {
  return fetchedBytes_ == 0 || load_.sizeBytes() + sizeBytes <= node_->loop().options().maxMailboxBytes;
}

void ActorCell::admit(MailboxEntry& entry, EntryQueue& queue) {
  load_.take(entry.sizeBytes);
  mailbox_.pushBack(queue, entry);
  if (isUnlikely(shedder_ != nullptr)) shedder_->onQueued(entry);
  wake();
}

void ActorCell::wake() {
  if (Job::linked()) return;
  const bool due = isLikely(phase_ == Phase::Running) && mailbox_.hasTurns()
                       ? holder_ == nullptr
                       : (phase_ != Phase::Running || (owned_ && holds_ == 0) || shedder_) &&
                             running_.empty() && phase_ != Phase::Gone;
  if (due) node_->loop().post(*this);
}

void ActorCell::resume(EntryQueue& queue) {
  mailbox_.resume(queue);
  wake();
}

void ActorCell::onEntryEnded(MailboxEntry& entry) {
  if (isUnlikely(entry.waitingIn != nullptr)) withdraw(entry);
  entry.unlink();
  load_.give(entry.sizeBytes);
  if (holder_ == &entry) holder_ = nullptr;
  wake();
}

void ActorCell::withdraw(MailboxEntry& entry) {
  // One that waited for its own connection says nothing about the actor.
  const bool waitedForActor = entry.waitingIn->front()->ready && !entry.waitingIn->heldBack();
  mailbox_.remove(entry);
  if (shedder_) shedder_->onDequeued(entry);
  const TimePoint now = node_->loop().recentTime();
  if (!waitedForActor || phase_ != Phase::Running || !LoadShedder::hasWaitedTooLong(entry, now)) return;
  if (!shedder_) shedder_ = std::make_unique<LoadShedder>(mailbox_);
  shedder_->onMissed(entry, now);
}

void ActorCell::countHolds(int change) {
  holds_ += change;
  wake();
}

void ActorCell::startEntry(MailboxEntry& entry) {
  using Concurrency = MailboxEntry::Concurrency;
  running_.pushBack(entry);
  static_assert(Concurrency::Serial < Concurrency::AsActor && Concurrency::AsActor < Concurrency::Reentrant);
  const bool holds = entry.concurrency < (reentrant_ ? Concurrency::AsActor : Concurrency::Reentrant);
  entry.passedOn.holdsActor = holds;
  if (holds) holder_ = &entry;
  entry.start();
}

bool ActorCell::checkTurn(MailboxEntry& entry) {
  if (shedder_) {
    shedder_->onDequeued(entry);
  } else {
    shedder_ = std::make_unique<LoadShedder>(mailbox_);
  }
  const TimePoint now = node_->loop().now();
  if (now >= entry.passedOn.deadline) {
    shedder_->onMissed(entry, now);
    entry.interrupt(deadlinePassedAtActor());
    return false;
  }
  const Status status = shedder_->checkStart(entry, now);
  if (status) return true;
  ++node_->loop().counters().callsShed;
  entry.turnAway(status.error());
  return false;
}

void ActorCell::tellShedderOfIdleness() {
  const TimePoint now = node_->loop().now();
  shedder_->onIdle(now);
  if (shedder_->isObsolete(now)) shedder_.reset();
}

[[gnu::hot, gnu::flatten]] void ActorCell::run() {
  if (phase_ != Phase::Running) [[unlikely]]
    return advanceLife();
  Loop& loop = node_->loop();
  const RunningScope scope(node_.get(), nullptr);
  // Input may have taken long. After each entry, `turnIsOver` keeps the time fresh.
  (void)loop.recentTime();
  for (int count = 0; count < kEntriesPerRun && phase_ == Phase::Running; ++count) {
    MailboxEntry* entry = holder_ == nullptr ? mailbox_.popReady() : nullptr;
    if (entry == nullptr) [[unlikely]] {
      // Whatever changes this wakes it again.
      Job::unlink();
      if (isUnlikely(shedder_ != nullptr) && holder_ == nullptr) tellShedderOfIdleness();
      if (owned_ && holds_ == 0 && mailbox_.empty() && running_.empty()) stop();
      return;
    }
    const TimePoint now =
        isUnlikely(CallRuntime::needsExactTime(entry->timeout)) ? loop.now() : loop.lastTime();
    const bool needsCheck =
        isUnlikely(shedder_ != nullptr) || isUnlikely(LoadShedder::hasWaitedLong(*entry, now));
    if (!needsCheck || checkTurn(*entry)) startEntry(*entry);
    // Input comes between slow handlers, so that cancels overtake the backlog.
    if (isUnlikely(loop.turnIsOver())) break;
  }
  // Behind whatever its handlers have posted.
  Job::unlink();
  wake();
}

}  // namespace errand::detail
