// An IncomingCall from its arrival to its mailbox.
#include <errand/rpc/server/incoming_call.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

// About what the node keeps for a bulk field that has been announced.
constexpr uint64_t kBytesPerField = 512;

}  // namespace

static_assert(sizeof(IncomingCall) <= 512, "the next size of block is twice that");

Rc<IncomingCall> IncomingCall::make(Responder& responder, const Head& head) {
  CallRuntime& node = responder.caller().node();
  Loop& loop = node.loop();
  const TimePoint now =
      isUnlikely(CallRuntime::needsExactTime(head.timeout)) ? loop.now() : loop.recentTime();
  IncomingCall* call = node.incomingCache().take();
  if (isUnlikely(call == nullptr)) call = construct(node);
  std::construct_at(&call->responder_, &responder);
  call->interfaceId_ = head.interfaceId;
  call->id_ = head.id;
  call->methodIndex_ = head.method;
  call->kind_ = head.kind;
  call->state_ = State::New;
  call->messageBytes_ = call->sizeBytes = head.sizeBytes;
  call->meter_.started = now;
  call->timeout = head.timeout;
  call->passedOn.deadline = now + std::min(head.timeout, kNever - now);
  call->setDue(call->passedOn.deadline);
  if (call->results_ && isUnlikely(call->results_->sizeClass() != responder.sizeHint.sizeClass()))
    call->results_.reset();
  Rc<IncomingCall> made(call);
  if (isUnlikely(head.kind != CallKind::TwoWay)) call->extras();
  return made;
}

IncomingCall* IncomingCall::construct(CallRuntime& node) {
  return node.loop().blocks().make<IncomingCall>(node);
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

Status IncomingCall::admit(Bytes params) {
  if (Status status = checkAdmission(); isUnlikely(!status)) return status;
  params_.acceptSmall(node().readers(), params);
  enter();
  return {};
}

Status IncomingCall::admit(ArrivingMessage& params) {
  // What stays with its sender counts from when it is fetched.
  if (params.offered) sizeBytes = 0;
  if (!params.fetchBulkFirst) sizeBytes += params.eagerBulkBytes;
  // The overhead of a call covers its first field.
  sizeBytes += kBytesPerField * (std::max<size_t>(params.attachmentBytes.size(), 1) - 1);
  Extras& claim = extras();
  claim.sizeBytes = params.bytesToFetch();
  const uint64_t limit = node().loop().options().maxMailboxBytes;
  if (kind_ == CallKind::OneWay && params.bulkBytes() > limit)
    return tooLarge(params.bulkBytes(), "the peer's maxMailboxBytes", limit)
        .withContext("the bulk fields of a one-way call");
  if (Status status = caller().memory().check(claim); !status) return status;
  if (Status status = checkAdmission(); !status) return status;
  if (isMonitor()) return Error(ErrorCode::Protocol, "a monitor has no parameters");

  const bool hasMemory = claim.sizeBytes == 0 || (queue_ && caller().memory().canGrantNow(claim));
  using Allocation = ReceivedMessage::Allocation;
  if (Status status =
          params_.accept(node().loop(), params, claim, hasMemory ? Allocation::Now : Allocation::Later);
      !status)
    return status;
  ready = false;
  enter();
  if (claim.sizeBytes == 0) params_.fetch();
  return {};
}

inline Status IncomingCall::checkAdmission() {
  const MemoryBudget::Share& memory = caller().memory();
  return isLikely(memory.hasEagerRoom(eagerCost())) ? findActor() : memory.noEagerRoom();
}

Status IncomingCall::checkRoomForMonitor() const {
  if (messageBytes_ > kWordBytes) return Error(ErrorCode::Protocol, "a monitor has no parameters");
  if (responder_->monitors >= wire::kMaxMonitorsPerChannel) {
    return Error(ErrorCode::Overloaded,
                 concat("a node can have ", wire::kMaxMonitorsPerChannel, " monitors on one actor"));
  }
  const uint64_t limit = node().loop().options().maxMonitorsPerConnection;
  if (caller().monitors().calls() < limit) return {};
  return Error(ErrorCode::Overloaded,
               concat("this connection has reached the peer's maxMonitorsPerConnection (", limit, ")"));
}

inline Status IncomingCall::findActor() {
  CallQueue* queue = responder_->resolved();
  return isLikely(queue != nullptr && !isMonitor()) ? findMethod(*queue) : findActorWithExtras();
}

// Succeeds with no queue for a call that must wait for its promise.
Status IncomingCall::findActorWithExtras() {
  if (isMonitor() && state_ == State::New) {
    if (Status status = checkRoomForMonitor(); !status) return status;
  }
  const Result<CallQueue*> found = responder_->resolve();
  if (!found) return found.error();
  if (*found == nullptr) {
    setMethod(nullptr);
    if (kind_ == CallKind::OneWay)
      return Error(ErrorCode::Protocol, "a one-way call cannot wait for a promise");
    return checkMailboxRoom(caller().callsWithoutActor(), sizeBytes);
  }
  if (!isMonitor()) return findMethod(**found);
  setMethod(nullptr);
  queue_ = Rc(*found);
  return {};
}

inline Status IncomingCall::findMethod(CallQueue& queue) {
  ActorCell& cell = queue.cell();
  setMethod(cell.findMethod(interfaceId_, methodIndex_));
  // An actor that awaits its restart cannot say what it has.
  if (isUnlikely(method_ == nullptr) && cell.object() != nullptr) return noSuchMethod();
  if (Status status = cell.checkAdmission(*this, queue); isUnlikely(!status)) return status;
  std::construct_at(&queue_, &queue);
  return {};
}

Error IncomingCall::noSuchMethod() { return {ErrorCode::Unimplemented, "the actor has no such method"}; }

inline void IncomingCall::enter() {
  CallRuntime& node = this->node();
  retain();
  responder_->calls.pushBack(*this);
  node.loop().startDeadline(*this);
  if (isUnlikely(extras_ != nullptr)) return enterWithExtras();
  caller().memory().takeEager(eagerCost());
  node.countIncoming(1);
  node.servedCalls().begin(meter_, method_->tally);
  enterMailbox();
}

void IncomingCall::enterWithExtras() {
  if (isMonitor()) {
    caller().monitors().take(0);
    ++responder_->monitors;
  } else {
    caller().memory().takeEager(eagerCost());
    node().countIncoming(1);
    method_ != nullptr ? node().servedCalls().begin(meter_, method_->tally)
                       : node().servedCalls().beginUnnamed(meter_);
  }
  if (queue_) return reachActor();
  moveTo(State::Unassigned);
  caller().callsWithoutActor().take(sizeBytes);
}

void IncomingCall::reachActor() {
  if (isMonitor()) return startMonitor();
  serializeIfStreaming();
  enterMailbox();
  if (!ready && extras_->sizeBytes > 0) claimMemory();
}

inline void IncomingCall::enterMailbox() {
  moveTo(State::Waiting);
  cell().admit(*this, *queue_);
}

inline void IncomingCall::setMethod(const MethodTable::Method* method) {
  method_ = method;
  if (isLikely(method != nullptr)) {
    info_ = method->bound.info;
    concurrency = method->concurrency;
  } else {
    extras();
    info_ = nullptr;
  }
}

void IncomingCall::rebind() {
  setMethod(cell().findMethod(interfaceId_, methodIndex_));
  serializeIfStreaming();
}

// The next call of a stream must know how this one ended.
void IncomingCall::serializeIfStreaming() {
  if (kind_ == CallKind::Streaming) concurrency = Concurrency::Serial;
}

void IncomingCall::assign() {
  if (Status status = findActor(); !status) return turnAway(status.error());
  caller().callsWithoutActor().give(sizeBytes);
  reachActor();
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
