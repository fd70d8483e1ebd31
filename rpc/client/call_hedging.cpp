// A hedge is a second OutgoingCall that stands in for the first at another carrier. Nobody holds its result:
// its reply goes to the first, which then withdraws its own attempt.
#include <errand/rpc/client/outgoing_call.h>

namespace errand::detail {

bool OutgoingCall::mayBeHedged() const {
  return method_->idempotent && kind_ == CallKind::TwoWay &&
         (state_ == State::Queued || state_ == State::Sent) && params_->attachments().empty() &&
         (!extras_ || extras_->promises.empty());
}

Rc<OutgoingCall> OutgoingCall::makeHedge() {
  const Rc<Operation> made = make(*reference_, *method_);
  auto& hedge = static_cast<OutgoingCall&>(*made);
  hedge.extras().isHedge = true;
  try {
    hedge.params_->root().set(params_->root().asReader());
    hedge.metadata() = metadata();
  } catch (...) {
    return {};
  }
  hedge.kind_ = kind_;
  hedge.token_ = token_;
  if (extras().inheritedChain.size() > 0) hedge.inheritChain(extras_->inheritedChain.bytes());
  hedge.setTimes(meter_.started, timeout_);
  hedge.moveTo(State::Queued);
  hedge.retain();
  if (!hedge.seal()) return {};
  hedge.retryOwner_ = retryOwner_;
  hedge.extras_->hedged = this;
  extras_->hedge = made;
  delivery_ = std::max(delivery_, Delivery::Unknown);
  return Rc(&hedge);
}

void OutgoingCall::dropHedge() {
  const Rc<Operation> held = std::move(extras_->hedge);
  if (!held) return;
  auto& hedge = static_cast<OutgoingCall&>(*held);
  hedge.extras_->hedged = nullptr;
  hedge.fail(node().dropped());
}

// Leaves the first call as if it had been sent where this one was, and its answer were due.
Rc<OutgoingCall> OutgoingCall::takePlaceOfHedged() {
  Rc<OutgoingCall> first(extras_->hedged);
  const Rc<Operation> self(this);
  Carrier* const loser = first->carrier();
  first->moveTo(State::Stopping);
  if (first->Listed<Channel>::linked()) first->channel_->dequeue(*first);
  first->recallLoans(Urgency::Agreed);
  if (loser != nullptr) loser->cancel(*first);
  for (PromiseRoute& promise : first->extras_->promises) promise.onParentAttemptFailed();
  first->changeChannel(*channel_);
  first->replyMetadata() = std::move(replyMetadata());
  first->carrier_ = carrier_ = nullptr;
  first->state_ = State::Sent;
  first->delivery_ = Delivery::Delivered;
  first->dropHedge();
  return first;
}

template <class Results>
void OutgoingCall::passOnReply(Results& results) {
  const Rc<OutgoingCall> first = takePlaceOfHedged();
  // The carrier would fail the hedge, which is gone.
  try {
    first->onReply(results);
  } catch (const std::bad_alloc&) {
    first->fail(currentExceptionAsError());
  }
}

template void OutgoingCall::passOnReply(Bytes& results);
template void OutgoingCall::passOnReply(ArrivingMessage& results);

void OutgoingCall::passOnError(const Error& error) { takePlaceOfHedged()->fail(error); }

}  // namespace errand::detail
