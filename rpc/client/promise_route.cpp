#include <errand/rpc/client/promise_route.h>

#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/core/node_core.h>

namespace errand::detail {

PromiseRoute::PromiseRoute(NodeCore& node, OutgoingCall& parent, FieldPath path)
    : CallRoute(node), parent_(&parent), path_(std::move(path)) {}

PromiseRoute::~PromiseRoute() = default;

Result<Channel*> PromiseRoute::channel() {
  if (resolution_) return resolution_->route().channel();
  return Error(ErrorCode::InvalidArgument,
               "it is the promised result of a call that has not ended; await that first");
}

std::string PromiseRoute::where() const {
  return resolution_ ? resolution_->route().where() : "a promised reference";
}

Status PromiseRoute::submit(OutgoingCall& call) {
  if (resolution_) return resolution_->route().submit(call);
  if (Status status = checkQueueRoom(held_, call.sizeBytes(), node().loop().options()); !status)
    return status;
  held_.take(call.sizeBytes());
  call.setSteward(this);
  calls_.push_back({Rc(&call)});
  // Its ack must mean that it will run, which no node can say of a promise. Later calls keep their order.
  if (call.kind() == CallKind::OneWay) mayFly_ = false;
  if (wire_ && mayFly_) {
    fly(calls_.back());
  } else {
    onParentLaunched();
  }
  return {};
}

void PromiseRoute::onParentLaunched() {
  Session* session = parent_->sessionAwaitingAnswer();
  if (!mayFly_ || wire_ || session == nullptr || calls_.empty()) return;
  const auto id = session->bindPromise(parent_->name(), std::as_bytes(std::span(path_)));
  mayFly_ = id.ok();
  if (!mayFly_) return;
  wire_ = Rc(new Channel(*session, *id));
  std::vector<Rc<OutgoingCall>> waiting;
  for (const Entry& entry : calls_) waiting.push_back(entry.call);
  for (const auto& call : waiting) {
    if (Entry* entry = find(*call)) fly(*entry);
  }
}

void PromiseRoute::fly(Entry& entry) {
  const Rc<OutgoingCall> call = entry.call;
  entry.flying = true;
  if (Status status = wire_->submit(*call); !status) call->failAttempt(status.error());
}

void PromiseRoute::ground() {
  mayFly_ = false;
  if (!wire_) return;
  const size_t queued = wire_->takeQueue().size();
  // They are the last that were flown.
  size_t grounded = 0;
  for (auto entry = calls_.rbegin(); grounded < queued; ++entry)
    grounded += std::exchange(entry->flying, false) ? 1 : 0;
}

void PromiseRoute::onParentAttemptFailed() {
  ground();
  wire_.reset();
}

PromiseRoute::Entry* PromiseRoute::find(const OutgoingCall& call) {
  const auto found =
      std::find_if(calls_.begin(), calls_.end(), [&](const Entry& e) { return e.call.get() == &call; });
  return found == calls_.end() ? nullptr : &*found;
}

void PromiseRoute::onAttemptFailed(OutgoingCall& call, const Error& error) {
  if (error.delivery() != Delivery::NotDelivered || ranThere_) return call.fail(error);
  *find(call) = {Rc(&call), false, error};
  handOver();
}

void PromiseRoute::onCallEnded(OutgoingCall& call) {
  held_.give(call.sizeBytes());
  calls_.erase(
      std::find_if(calls_.begin(), calls_.end(), [&](const Entry& e) { return e.call.get() == &call; }));
  handOver();
}

void PromiseRoute::resolve(Rc<Reference> reference) {
  const Rc<CallRoute> self(this);
  unlink();
  parent_ = nullptr;
  ground();
  resolution_ = std::move(reference);
  const auto target = channel();
  const Session* session = wire_ ? wire_->session() : nullptr;
  ranThere_ = target && session != nullptr &&
              (*target)->target().incarnation == session->connection().peer().incarnation;
  const bool sameConnection = ranThere_ && (*target)->session() == session;
  wire_.reset();
  if (target) {
    shut_ = Rc(*target);
    shut_->shutGate();
  }
  std::vector<Entry> refused;
  if (ranThere_) {
    // Those that left have met their own fate at the actor. The rest have yet to go.
    for (Entry& entry : std::exchange(calls_, {})) {
      const bool couldBeOvertaken = entry.flying && !sameConnection && !entry.call->isMonitor();
      if (couldBeOvertaken || (!entry.flying && entry.failure)) {
        calls_.push_back(std::move(entry));
        continue;
      }
      entry.call->setSteward(nullptr);
      if (!entry.failure) refused.push_back(std::move(entry));
    }
  }
  handOver();
  for (const Entry& entry : refused) entry.call->fail(entry.failure.error());
}

void PromiseRoute::handOver() {
  if (!resolution_ ||
      std::any_of(calls_.begin(), calls_.end(), [](const Entry& entry) { return entry.flying; }))
    return;
  const Rc<CallRoute> self(this);
  std::vector<Rc<OutgoingCall>> calls;
  for (Entry& entry : std::exchange(calls_, {})) {
    entry.call->setSteward(nullptr);
    calls.push_back(std::move(entry.call));
  }
  if (const Rc<Channel> target = std::move(shut_)) return target->openGate(calls);
  for (const auto& call : calls) call->fail(channel().error());
}

}  // namespace errand::detail
