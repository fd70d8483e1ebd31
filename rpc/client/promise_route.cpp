#include <errand/rpc/client/promise_route.h>

#include <errand/rpc/client/outgoing_call.h>

namespace errand::detail {

PromiseRoute::PromiseRoute(CallRuntime& node, OutgoingCall& parent, FieldPath path)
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

void PromiseRoute::submit(OutgoingCall& call) {
  if (resolution_) {
    const Rc<CallRoute> self(this);
    call.leavePromise(resolution_->route());
    return resolution_->route().submit(call);
  }
  if (Status status = checkQueueRoom(load_, call.sizeBytes()); !status)
    return call.failAttempt(status.error());
  load_.take(call.sizeBytes());
  call.setRetryOwner(this);
  index_[&call] = calls_.insert(calls_.end(), {Rc(&call)});
  // Its ack must mean that it will run, which no node can say of a promise. Later calls keep their order.
  if (call.kind() == CallKind::OneWay) mayPipeline_ = false;
  if (pipeline_ && mayPipeline_) {
    pipeline(calls_.back());
  } else {
    onParentSent();
  }
}

void PromiseRoute::onParentSent() {
  Carrier* carrier = parent_ != nullptr ? parent_->carrier() : nullptr;
  if (!mayPipeline_ || pipeline_ || carrier == nullptr || calls_.empty()) return;
  pipeline_ = carrier->bindPromise(*parent_, path_);
  mayPipeline_ = static_cast<bool>(pipeline_);
  if (!mayPipeline_) return;
  std::vector<Rc<OutgoingCall>> waiting;
  for (const Entry& entry : calls_) waiting.push_back(entry.call);
  for (const auto& call : waiting) {
    if (const auto found = index_.find(call.get()); found != index_.end()) pipeline(*found->second);
  }
}

void PromiseRoute::setPipelined(Entry& entry, bool pipelined) {
  if (std::exchange(entry.pipelined, pipelined) != pipelined) pipelinedCalls_ += pipelined ? 1 : -1;
}

void PromiseRoute::pipeline(Entry& entry) {
  const Rc<OutgoingCall> call = entry.call;
  setPipelined(entry, true);
  pipeline_->submit(*call);
}

void PromiseRoute::stopPipelining() {
  mayPipeline_ = false;
  if (!pipeline_) return;
  for (const auto& call : pipeline_->takeQueue()) setPipelined(*index_.at(call.get()), false);
}

void PromiseRoute::onParentAttemptFailed() {
  stopPipelining();
  pipeline_.reset();
}

Rc<OutgoingCall> PromiseRoute::takeOut(Entries::iterator entry) {
  setPipelined(*entry, false);
  Rc<OutgoingCall> call = std::move(entry->call);
  call->setRetryOwner(nullptr);
  load_.give(call->sizeBytes());
  index_.erase(call.get());
  calls_.erase(entry);
  return call;
}

void PromiseRoute::letGo(Entries::iterator entry) {
  const Rc<OutgoingCall> call = takeOut(entry);
  call->leavePromise(*call->lastChannel());
  if (Carrier* carrier = call->carrier(); carrier != nullptr && call->awaitsDelivery())
    carrier->watchDelivery(*call);
}

// One that has reached the actor, at the peer or by being passed on, orders no call and may never end.
void PromiseRoute::letGoOfMonitors() {
  for (auto next = calls_.begin(); pipeline_ && next != calls_.end();) {
    const auto entry = next++;
    const OutgoingCall& call = *entry->call;
    if (entry->pipelined && call.isMonitor() && (ranThere_ || call.lastChannel() != pipeline_.get()))
      letGo(entry);
  }
}

void PromiseRoute::onAttemptFailed(OutgoingCall& call, const Error& error) {
  if (error.delivery() != Delivery::NotDelivered || ranThere_) return call.fail(error);
  Entry& entry = *index_.at(&call);
  setPipelined(entry, false);
  entry.refusal = error;
  handOver();
}

void PromiseRoute::onCallEnded(OutgoingCall& call) {
  takeOut(index_.at(&call));
  handOver();
}

void PromiseRoute::resolve(Rc<Reference> reference) {
  const Rc<CallRoute> self(this);
  unlink();
  parent_ = nullptr;
  stopPipelining();
  resolution_ = std::move(reference);

  const auto target = channel();
  const Channel::Path taken = pipeline_ ? pipeline_->path() : Channel::Path();
  ranThere_ = target && taken.connection != 0 && (*target)->target().incarnation == taken.incarnation;
  const bool sameConnection = ranThere_ && (*target)->path().connection == taken.connection;
  letGoOfMonitors();
  pipeline_.reset();
  if (target) {
    shut_ = Rc(*target);
    shut_->shutGate();
  }

  // Those that left have met their own fate at the actor. The rest have yet to go.
  std::vector<std::pair<Rc<OutgoingCall>, Error>> refused;
  for (auto next = calls_.begin(); ranThere_ && next != calls_.end();) {
    const auto entry = next++;
    if (std::optional<Error> refusal = entry->refusal) {
      refused.emplace_back(takeOut(entry), *std::move(refusal));
    } else if (entry->pipelined && sameConnection) {
      // No later call can overtake it.
      letGo(entry);
    }
  }
  // With nowhere to go, those that never left need not wait for those that did.
  for (auto next = calls_.begin(); !target && next != calls_.end();) {
    if (const auto entry = next++; !entry->pipelined) refused.emplace_back(takeOut(entry), target.error());
  }
  handOver();
  for (const auto& [call, why] : refused) call->fail(why);
}

void PromiseRoute::handOver() {
  if (!resolution_ || pipelinedCalls_ > 0) return;
  const Rc<CallRoute> self(this);
  std::vector<Rc<OutgoingCall>> calls;
  while (!calls_.empty()) calls.push_back(takeOut(calls_.begin()));
  // One that is ending must not go anywhere.
  std::erase_if(calls, [](const auto& call) { return call->state() != OutgoingCall::State::Queued; });
  if (const Rc<Channel> target = std::move(shut_)) {
    for (const auto& call : calls) call->leavePromise(*target);
    return target->openGate(calls);
  }
  for (const auto& call : calls) call->fail(channel().error());
}

}  // namespace errand::detail
