// An IncomingCall from its arrival to its mailbox.
#include <errand/rpc/server/incoming_call.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

static_assert(sizeof(IncomingCall) <= 512, "the next size of block is twice that");

IncomingCall::IncomingCall(CallRuntime& node, Responder& responder, const Head& head)
    : MailboxEntry(node), responder_(&responder), interfaceId_(head.interfaceId), id_(head.id), methodIndex_(head.method),
      kind_(head.kind), messageBytes_(head.sizeBytes) {
  Loop& loop = node.loop();
  meter_.started = isUnlikely(CallRuntime::needsExactTime(head.timeout)) ? loop.now() : loop.recentTime();
  timeout = head.timeout;
  passedOn.deadline = after(meter_.started, timeout);
  sizeBytes = head.sizeBytes;
}

IncomingCall::Extras& IncomingCall::extras() {
  if (!extras_) extras_.reset(node().loop().blocks().make<Extras>(*this));
  return *extras_;
}

void IncomingCall::setChain(Bytes chain) {
  extras().chain = Block(node().loop().blocks(), chain.size());
  copyBytes(extras_->chain.data(), chain);
  passedOn.chain = extras_->chain.bytes();
}

void IncomingCall::setStreamPlace(const wire::StreamPlace& place, bool caughtUp) {
  extras().streamPlace = place;
  extras_->caughtUp = caughtUp;
}

Status IncomingCall::admit(Bytes params, Actor actor) {
  if (Status status = checkAdmission(actor); isUnlikely(!status)) return status;
  params_.acceptSmall(node().readers(), params);
  enter();
  return {};
}

Status IncomingCall::admit(ArrivingMessage& params, Actor actor) {
  // What stays with its sender counts from when it is fetched.
  if (params.offered) sizeBytes = 0;
  Extras& claim = extras();
  claim.sizeBytes = params.bytesToFetch();
  const uint64_t limit = node().loop().options().maxMailboxBytes;
  if (kind_ == CallKind::OneWay && params.bulkBytes() > limit)
    return tooLarge(params.bulkBytes(), "the peer's maxMailboxBytes", limit).withContext("the bulk fields of a one-way call");
  if (Status status = caller().memory().check(claim); !status) return status;
  if (Status status = checkAdmission(actor); !status) return status;
  if (isMonitor()) return Error(ErrorCode::Protocol, "a monitor has no parameters");

  const bool hasMemory = claim.sizeBytes == 0 || (queue_ && caller().memory().canGrantNow(claim));
  using Allocation = ReceivedMessage::Allocation;
  if (Status status = params_.accept(node().loop(), params, claim, hasMemory ? Allocation::Now : Allocation::Later); !status) return status;
  ready = false;
  enter();
  if (claim.sizeBytes == 0) params_.fetch();
  return {};
}

inline Status IncomingCall::checkAdmission(Actor actor) {
  if (isUnlikely(isMonitor())) {
    if (Status status = checkRoomForMonitor(); !status) return status;
  }
if (isUnlikely(!caller().memory().hasEagerRoom(eagerCost()))) return caller().memory().noEagerRoom();
  if (isLikely(actor == Actor::Known)) return findActor();
  if (kind_ == CallKind::OneWay) return Error(ErrorCode::Protocol, "a one-way call cannot wait for a promise");
  return checkMailboxRoom(caller().callsWithoutActor(), sizeBytes, node().loop().options());
}

Status IncomingCall::checkRoomForMonitor() const {
if (messageBytes_ > kWordBytes) return Error(ErrorCode::Protocol, "a monitor has no parameters");
if (responder_->monitors >= wire::kMaxMonitorsPerChannel) {
  return Error(ErrorCode::Overloaded, concat("a node can have ", wire::kMaxMonitorsPerChannel, " monitors on one actor"));
}
  const uint64_t limit = node().loop().options().maxMonitorsPerConnection;
  if (caller().monitors().calls() < limit) return {};
  return Error(ErrorCode::Overloaded, concat("this connection has reached the peer's maxMonitorsPerConnection (", limit, ")"));
}

inline Status IncomingCall::findActor() {
  CallQueue* queue = responder_->resolved();
  if (isUnlikely(queue == nullptr)) {
    const Result<CallQueue*> found = responder_->resolve();
    if (!found) return found.error();
    queue = *found;
  }
  if (isLikely(!isMonitor())) {
    ActorCell& cell = queue->cell();
    // An actor that awaits its restart cannot say what it has.
    if (isLikely(cell.object() != nullptr)) {
      method_ = cell.findMethod(interfaceId_, methodIndex_);
      if (isUnlikely(method_.info == nullptr)) return noSuchMethod();
    }
    if (Status status = cell.checkAdmission(*this, *queue); isUnlikely(!status)) return status;
  }
  std::construct_at(&queue_, queue);
  return {};
}

Error IncomingCall::noSuchMethod() { return {ErrorCode::Unimplemented, "the actor has no such method"}; }

inline void IncomingCall::enter() {
  CallRuntime& node = this->node();
  retain();
  responder_->calls.pushBack(*this);
  node.loop().startDeadline(*this, passedOn.deadline);
  if (isUnlikely(isMonitor())) {
    caller().monitors().take(0); ++responder_->monitors;
  } else {
    caller().memory().takeEager(eagerCost());
    node.countIncoming(1);
    if (isLikely(method_.info != nullptr)) {
      node.servedCalls().begin(meter_, *method_.info);
    } else {
      node.servedCalls().beginUnnamed(meter_);
    }
  }
  if (isLikely(static_cast<bool>(queue_))) return enterMailbox();
  moveTo(State::Unassigned);
  caller().callsWithoutActor().take(sizeBytes);
}

inline void IncomingCall::enterMailbox() {
  if (isUnlikely(isMonitor())) return startMonitor();
  moveTo(State::Waiting);
  chooseConcurrency();
  cell().admit(*this, *queue_);
  if (isUnlikely(!ready) && extras_->sizeBytes > 0) claimMemory();
}

inline void IncomingCall::chooseConcurrency() {
  // The next call of a stream must know how this one ended.
  concurrency = isUnlikely(kind_ == CallKind::Streaming)              ? Concurrency::Serial
                : method_.info != nullptr && method_.info->reentrant ? Concurrency::Reentrant
                                                                     : Concurrency::AsActor;
}

void IncomingCall::rebind() {
  method_ = cell().findMethod(interfaceId_, methodIndex_);
  chooseConcurrency();
}

void IncomingCall::assign() {
  if (Status status = findActor(); !status) return turnAway(status.error());
  caller().callsWithoutActor().give(sizeBytes);
  enterMailbox();
}

void IncomingCall::claimMemory() {
  MemoryBudget::Share& memory = caller().memory();
  if (!memory.canGrantNow(*extras_)) return memory.wait(*extras_);
  memory.grant(*extras_);
  onMemoryGranted();
}

void IncomingCall::onMemoryGranted() {
  extras_->granted = true;
  cell().countFetched(static_cast<int64_t>(extras_->sizeBytes));
  params_.fetch();
}

void IncomingCall::onParamsArrived(const Status& status) {
  // It has waited for the link to stop writing them.
  if (state_ == State::Ended) return release();
  if (!status) return interrupt(status.error());
  ready = true;
  if (waitingIn != nullptr) cell().resume(*waitingIn);
}

}  // namespace errand::detail
