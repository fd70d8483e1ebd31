// An OutgoingCall from its carrier's answer to its end.
#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/client/stream.h>
#include <errand/rpc/runtime/monitors.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

/// A delivery event. Since anybody may ask for one, they form a list.
class OutgoingCall::DeliveryNote : public Operation {
 public:
  DeliveryNote(Scheduler* scheduler, OutgoingCall& call)
      : Operation(scheduler), previous(std::move(call.extras().deliveryEvents)), call_(call) {}

  std::string_view label() const override { return "a delivery"; }
  void cancel(const Error& why, Urgency urgency) override {
    if (done() || urgency == Urgency::Now) return finish(why);
    // The call goes on, so it must not seem safe to send again.
    finish(why.withDelivery(Delivery::Unknown)
               .withContext(concat("stopped waiting for the delivery of ", call_.method_->name, " to ",
                                   call_.where())));
  }

  Rc<Operation> previous;

 private:
  const OutgoingCall& call_;  // It finishes this before it goes.
};

[[gnu::hot, gnu::flatten]] void OutgoingCall::dispose() {
  CallRuntime& node = this->node();
  if (isUnlikely(extras_ || state_ != State::Done || !node.outgoingCache().hasRoom())) return discard();
  invariant(!channel_ && !reference_ && retryOwner_ == nullptr && !Timer::running() &&
            !notes_.isInsideInterceptors() && status().ok());
  if (isUnlikely(!params_->tryClear())) params_.reset();
  notes_.clearMetadata();
  node.outgoingCache().give(this);
}

void OutgoingCall::discard() { destroy(this); }

inline void OutgoingCall::acceptSmallReply(Bytes results) {
  results_.acceptSmall(node().readers(), results);
  moveTo(State::Receiving);
  delivery_ = Delivery::Delivered;
}

void OutgoingCall::onReply(Bytes results) {
  if (isUnlikely(extras_ != nullptr)) return onReplyWithExtras(results);
  acceptSmallReply(results);
  conclude();
}

void OutgoingCall::onReplyWithExtras(Bytes results) {
  if (extras_->hedged != nullptr) return passOnReply(results);
  if (extras_->hedge) dropHedge();
  acceptSmallReply(results);
  onResultsHere();
}

void OutgoingCall::onReply(ArrivingMessage& results) {
  if (extras().hedged != nullptr) return passOnReply(results);
  dropHedge();
  moveTo(State::Receiving);
  delivery_ = Delivery::Delivered;
  if (Status status = results_.accept(node().loop(), results, *this, ReceivedMessage::Allocation::Now);
      !status)
    return fail(status.error());
  if (hasLoans() && results_.hasRelayedBulk()) {
    // Its parameters are taken back as it ends, and what they feed would end with them.
    uint64_t sentBytes = 0;
    for (const Attachment& attachment : params_->attachments()) sentBytes += attachment.size();
    makeDestinations().prefetch(sentBytes);
  }
  results_.fetch();
}

void OutgoingCall::onErrorReply(const Error& error, bool ran) {
  // The actor's node knows only that something before this call failed.
  const Stream* stream = kind_ != CallKind::Streaming && streamPlace() ? reference_->stream() : nullptr;
  failAttempt(stream != nullptr && !stream->status()
                  ? stream->status().error().withContext("the stream has failed")
                  : error,
              ran ? Delivery::Delivered : Delivery::NotDelivered);
}

void OutgoingCall::onReceiveEnded(const Status& status) {
  if (state_ == State::Stopping) return;
  // It has waited for the link to stop writing its results.
  if (state_ == State::Done) return release();
  const Rc<Operation> self(this);
  if (state_ == State::Recalling) return concludeIfMemoryIsFree();
  if (!status) return fail(status.error());
  onResultsHere();
}

inline void OutgoingCall::onResultsHere() {
  if (isLikely(extras_ == nullptr) || !awaitsMoreThanResults()) conclude();
}

bool OutgoingCall::awaitsMoreThanResults() {
  if (destinations() != nullptr && !destinations()->started()) {
    destinations()->start();
    return true;
  }
  if (!hasLoans()) return false;
  // The actor has answered without reading all that it was sent.
  windDown(node().dropped(), Urgency::Agreed);
  return true;
}

void OutgoingCall::cancel(const Error& why, Urgency urgency) {
  if (state_ == State::Stopping || state_ == State::Done) return;
  if (state_ != State::Recalling) extras().error = why;
  windDown(why, urgency);
}

void OutgoingCall::failAttempt(const Error& error, Delivery delivery) {
  delivery_ = std::max(delivery_, delivery);
  if (state_ != State::Queued && state_ != State::Sent) return;
  if (state_ == State::Sent) moveTo(State::Queued);
  if (retryOwner_ == nullptr) return fail(error);

  const Rc<Operation> self(this);
  recallLoans(Urgency::Agreed);
  if (extras_) {
    for (PromiseRoute& promise : extras_->promises) promise.onParentAttemptFailed();
  }
  Rc(retryOwner_)->onAttemptFailed(*this, error.withDelivery(delivery));
}

// Each step can call back, and Stopping keeps those from concluding the call before all have been taken.
void OutgoingCall::windDown(const Error& why, Urgency urgency) {
  const Rc<Operation> self(this);
  Carrier* const carrier = this->carrier();
  moveTo(State::Stopping);
  dropHedge();
  if (Listed<Channel>::linked()) channel_->dequeue(*this);
  // First, since a message that has not left needs no cancel.
  recallLoans(extras_ && extras_->borrowsMemory ? urgency : Urgency::Agreed);
  if (carrier != nullptr) delivery_ = std::max(carrier->cancel(*this), delivery_);
  if (destinations() != nullptr) destinations()->abort(why, urgency);
  if (extras_->error && results_.arriving()) results_.abort(why);
  moveTo(State::Recalling);
  concludeIfMemoryIsFree();
}

void OutgoingCall::recallLoans(Urgency urgency) {
  if (!hasLoans()) return;
  // A loan leaves the list as it ends, so each is recalled from the front and put back first.
  size_t count = 0;
  for ([[maybe_unused]] const ParamsLoan& loan : extras_->loans) ++count;
  for (; count > 0 && hasLoans(); --count) {
    ParamsLoan& loan = *extras_->loans.popFront();
    extras_->loans.pushBack(loan);
    loan.recall(urgency);
  }
}

void OutgoingCall::onLoanEnded() {
  // One that is queued has yet to make its next attempt.
  if (retryOwner_ == nullptr && !hasLoans() && state_ != State::Queued) params_.reset();
  if (state_ == State::Recalling) concludeIfMemoryIsFree();
}

void OutgoingCall::concludeIfMemoryIsFree() {
  if (extras_ &&
      ((extras_->borrowsMemory && hasLoans()) || (destinations() != nullptr && destinations()->busy())))
    return;
  conclude();
}

inline void OutgoingCall::conclude() {
  CallRuntime& node = this->node();
  moveTo(State::Done);
  Timer::stop();
  // First, so that the interceptors hear before the user does.
  if (notes_.isInsideInterceptors()) scheduleInterceptors();
  if (isUnlikely(extras_ != nullptr)) return concludeWithExtras();
  node.madeCalls().succeed(meter_, method_);
  finish();
  node.countOutgoing(-1);
  leaveRoute();
  release();
}

void OutgoingCall::concludeWithExtras() {
  if (extras_->error) extras_->error = describeFailure();
  if (CallSpan* span = notes_.openSpan()) {
    span->setPeer(where());
    scheduleInterceptors();
  }
  if (!isMonitor() && !extras_->isHedge) {
    node().madeCalls().end(meter_, method_, outcome());
    node().countOutgoing(-1);
  }
  finish(isMonitor() && extras_->error && endingOf(*extras_->error) ? Status() : outcome());

  announceDelivery(delivery_ == Delivery::Delivered ? Status() : status());
  if (kind_ == CallKind::Streaming) {
    Stream& stream = *reference_->stream();
    // One that failed before it had a place still ends the stream.
    if (!extras_->streamPlace) extras_->streamPlace = stream.add(0);
    stream.onEnded(extras_->streamPlace->number, extras_->streamCostBytes, status());
  }
  while (PromiseRoute* promise = extras_->promises.front()) promise->resolve(resolutionOf(promise->path()));
  leaveRoute();
  if (!hasLoans()) params_.reset();
  if (!results_.arriving()) release();
}

// A reply that is kept must not keep the actor.
inline void OutgoingCall::leaveRoute() {
  if (retryOwner_ != nullptr) std::exchange(retryOwner_, nullptr)->onCallEnded(*this);
  channel_.reset();
  reference_.reset();
}

inline void OutgoingCall::scheduleInterceptors() {
  if (resultJob_.linked() || node().finished()) return;
  retain();
  node().loop().post(resultJob_);
}

[[gnu::hot, gnu::flatten]] void OutgoingCall::tellInterceptors() {
  const RunningScope scope(&node(), nullptr);
  const Status ending = outcome();
  notes_.goOut(node(), ending,
               [&](Interceptor& interceptor) { interceptor.afterResult(notes_.info, ending); });
  release();
}

Error OutgoingCall::describeFailure() {
  const Error& cause = *extras_->error;
  results_.declineBulks();
  const char* outcome = delivery_ == Delivery::NotDelivered ? " not delivered: "
                        : delivery_ == Delivery::Unknown    ? " may or may not have been delivered: "
                                                            : " failed: ";
  const bool named = channel_ && !channel_->target().name.empty();
  const std::string_view actor = named ? std::string_view(channel_->target().name) : method_->interfaceName;
  return asCallOutcome(cause.withDelivery(delivery_).withMessage(
      concat(actor, ".", method_->name, " to ", where(), outcome, cause.message())));
}

Rc<Reference> OutgoingCall::resolutionOf(const FieldPath& path) {
  if (!status()) return Reference::broken(node(), status().error().withDelivery(Delivery::NotDelivered));
  try {
    if (const AnyRef found = referenceAt(results_.root(), path)) return Rc(&RefAccess::reference(found));
  } catch (...) {
    return Reference::broken(node(), malformedReply().withDelivery(Delivery::NotDelivered));
  }
  return Reference::broken(
      node(), Error(ErrorCode::NotFound, concat(method_->name, " returned no reference in that field")));
}

ActorEnd OutgoingCall::actorEnd() const {
  if (!extras_->error) return {ActorEnd::Kind::Stopped, "the actor was stopped"};
  return {*endingOf(*extras_->error), extras_->error->message()};
}

Pending<void> OutgoingCall::deliveryEvent() {
  const auto note = makeOperation<DeliveryNote>(scheduler(), *this);
  extras_->deliveryEvents = Rc<Operation>(note.get());
  if (delivery_ == Delivery::Delivered) {
    announceDelivery({});
  } else if (done()) {
    announceDelivery(status());
  } else if (state_ == State::Sent) {
    carrier_->watchDelivery(*this);
  }
  return Pending<void>(*note);
}

void OutgoingCall::onDelivered() {
  // A call on a promise may yet be sent back, and go elsewhere.
  if (!awaitsDelivery() || (retryOwner_ != nullptr && channel_->isPromised())) return;
  // Once the user has been told so, no error may say otherwise.
  delivery_ = Delivery::Delivered;
  announceDelivery({});
}

void OutgoingCall::announceDelivery(const Status& status) {
  for (Rc<Operation> note = std::move(extras_->deliveryEvents); note;
       note = std::move(static_cast<DeliveryNote&>(*note).previous)) {
    note->finish(status);
  }
}

}  // namespace errand::detail
