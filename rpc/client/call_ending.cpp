// An OutgoingCall from its launch to its end.
#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/client/stream.h>
#include <errand/rpc/core/node_core.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

/// What the failure of a monitor says of its actor, if anything.
std::optional<ActorEnd::Kind> endingOf(const Error& error) {
  switch (error.code()) {
    case ErrorCode::Stale:
    case ErrorCode::NotFound:
      return ActorEnd::Kind::Stopped;
    case ErrorCode::Failed:
      return error.delivery() == Delivery::Delivered ? ActorEnd::Kind::Crashed : ActorEnd::Kind::NodeLost;
    case ErrorCode::Disconnected:
    case ErrorCode::Protocol:
      return ActorEnd::Kind::NodeLost;
    default:
      return std::nullopt;
  }
}

}  // namespace

/// A delivery event. Since anybody may ask for one, they form a list.
class OutgoingCall::DeliveryNote : public Operation {
 public:
  DeliveryNote(Scheduler* scheduler, OutgoingCall& call)
      : Operation(scheduler), previous(std::move(call.deliveryEvent_)), call_(call) {}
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
  if (!tryKeepAsSpare()) destroy(this);
}

void OutgoingCall::leaveSession() {
  std::exchange(session_, nullptr)->calls().remove(header_.call);
  channel_->onAnswered(*this);
}

void OutgoingCall::cancel(const Error& why, Urgency urgency) {
  const Rc<Operation> self(this);
  unattended = plainSoFar_ = false;
  if (failure_ && !succeeded_) failure_ = why;
  // Each of these can call back, and none must conclude the call before all have been told.
  const bool nested = std::exchange(stopping_, true);
  if (Listed<Channel>::linked()) channel_->dequeue(*this);
  if (active()) outbox_->withdraw(*this, borrows_ ? urgency : Urgency::Agreed);
  if (kind_ != CallKind::OneWay && sessionAwaitingAnswer() != nullptr && !std::exchange(cancelSent_, true)) {
    session_->notify(wire::kCancel, bytesOf(name()));
  }
  if (landings() != nullptr) landings()->abort(why, urgency);
  if (!succeeded_ && !landing()) results_.abort(why);
  stopping_ = nested;
  settle();
}

void OutgoingCall::failAttempt(const Error& error) {
  if (!steward_ || !failure_ || succeeded_) return fail(error);
  const Rc<Operation> self(this);
  if (extras().attemptFailure) extras_->attemptFailure = error;
  if (active()) outbox_->withdraw(*this, Urgency::Agreed);
  settle();
}

void OutgoingCall::onAdmitted() {
  if (deliveryEvent_ && !mayBeSentBack()) announceDelivery({});
}

void OutgoingCall::onReleased() {
  // References in the parameters keep their actors alive until the peer has taken its own holds.
  if (params_ && !steward_ && !params_->hasReferences()) [[likely]]
    params_.reset();
  if (queuedPlain_) longHeader_.reset();
  if (borrows_) settle();
}

void OutgoingCall::onFinished(const Status& status) {
  if (status && !answered_ && kind_ != CallKind::OneWay && !done()) [[likely]]
    return;
  const Rc<Operation> self(this);
  // Any other failure is followed by an answer, or by the end of the session.
  if (!status && status.error().delivery() == Delivery::NotDelivered && session_ != nullptr) {
    leaveSession();
    return failAttempt(status.error());
  }

  if (kind_ == CallKind::OneWay && status && failure_ && !answered_) succeeded_ = true;
  settle();
}

void OutgoingCall::onSessionClosed(const Error& error) {
  const Rc<Operation> self(this);
  leaveSession();
  failAttempt(error);
}

[[gnu::flatten]] void OutgoingCall::onReply(Arrival& arrival, const wire::ReplyHeader& reply,
                                            Bytes encodedFields) {
  const Rc<Operation> self(this);
  unattended = plainSoFar_ = false;
  answered_ = true;
  sentBack_ = (reply.flags & wire::kSentBack) != 0;
  const ReceivedFields fields(encodedFields);
  // The peer keeps results that have references until it hears Finish, and the call keeps its id until then.
  if (fields->shape.referenceBytes == 0) [[likely]]
    leaveSession();
  if (done() || !failure_) [[unlikely]]
    return settle();
  try {
    takeReply(arrival, reply, fields);
  } catch (const std::bad_alloc&) {
    // The session may no longer know of this call.
    fail(currentExceptionAsError());
  }
}

void OutgoingCall::takeReply(Arrival& arrival, const wire::ReplyHeader& reply, const ReceivedFields& fields) {
  if (!fields.sound()) [[unlikely]]
    return fail(Error(ErrorCode::Protocol, "the reply's header is malformed"));
  if (!fields->metadata.empty() || existingNotes() != nullptr) [[unlikely]]
    notes().info.replyMetadata = decodeMetadata(fields->metadata);
  if (reply.errorCode != 0) [[unlikely]] {
    const Error error(errorCodeFromWire(reply.errorCode), printable(asText(fields->errorText)));
    return failAttempt(
        error.withApplicationCode(fields->applicationCode, std::string(asText(fields->errorDetails))));
  }
  if (Status status = results_.accept(node().loop(), node().readers(), arrival, fields->shape, *this);
      !status) [[unlikely]] {
    return fail(status.error());
  }
  if (!results_.arriving()) [[likely]]
    onResultsHere();
}

void OutgoingCall::onResultsHere() {
  if (session_ != nullptr) [[unlikely]]
    results_.takeReferences(*session_);
  if (landings() != nullptr) [[unlikely]]
    return landings()->start();
  succeed();
}

void OutgoingCall::onReceiveEnded(const Status& status) {
  if (stopping_) return;
  const Rc<Operation> self(this);
  if (!status || !failure_) return fail(status ? failure_.error() : status.error());
  if (landings() == nullptr || !landings()->started()) return onResultsHere();
  if (!landing()) succeed();
}

void OutgoingCall::succeed() {
  succeeded_ = true;
  // The actor has answered without reading all that it was sent.
  if (active()) [[unlikely]]
    return fail(Error(ErrorCode::Cancelled, "cancelled"));
  settle();
}

// Tells the user once no memory of theirs is in use, and lets go once nothing else refers to the call.
void OutgoingCall::settle() {
  if (stopping_) return;
  const bool acked = succeeded_ || !failure_;
  if (!done() && acked && !(borrows_ && usesMemory()) && !landing()) conclude();
  if (results_.arriving()) [[unlikely]]
    return;
  if (session_ != nullptr && answered_) [[unlikely]] {
    session_->notify(wire::kFinish, bytesOf(name()));
    leaveSession();
  }
  if (session_ != nullptr || active()) return;
  if (!done()) [[unlikely]] {
    if (!acked && extras_ && !extras_->attemptFailure) returnToSteward();
  } else if (std::exchange(underWay_, false)) {
    // A reply that is kept must not keep the actor.
    params_.reset();
    channel_.reset();
    reference_.reset();
    release();
  }
}

void OutgoingCall::returnToSteward() {
  const Error error = std::exchange(extras_->attemptFailure, {}).error().withDelivery(attemptDelivery());
  // The steward may have let go while the attempt was winding down.
  if (!steward_) return fail(error);
  earlierAttempts_ = std::max(earlierAttempts_, error.delivery());
  answered_ = sentBack_ = cancelSent_ = false;
  outbox_ = nullptr;
  for (PromiseRoute& promise : extras_->promises) promise.onParentAttemptFailed();
  Rc(steward_)->onAttemptFailed(*this, error);
}

void OutgoingCall::conclude() {
  stop();
  if (!succeeded_) [[unlikely]]
    failure_ = asCallOutcome(describe(failure_.error()));
  // First, so that the interceptors hear before the user does.
  if (existingNotes() != nullptr) [[unlikely]] {
    if (notes().span.open()) notes().span.setPeer(where());
    notes().afterResult(failure_);
  }
  node().madeCalls().end(meter_, method_, failure_);
  finish(succeeded_ || (isMonitor() && endingOf(failure_.error())) ? Status() : failure_);
  if (deliveryEvent_ || extras_ || steward_ || kind_ == CallKind::Streaming) [[unlikely]]
    tellOthers();
  if (!isMonitor()) node().countCalls(-1);
}

void OutgoingCall::tellOthers() {
  announceDelivery(attemptDelivery() == Delivery::Delivered ? Status() : status());
  if (kind_ == CallKind::Streaming) {
    // One that failed before it had a place still ends the stream.
    if (streamCostBytes_ == 0) streamNumber_ = reference_->stream()->add(0).number;
    reference_->stream()->onEnded(streamNumber_, streamCostBytes_, status());
  }
  while (PromiseRoute* promise = extras_ ? extras_->promises.front() : nullptr)
    promise->resolve(resolutionOf(promise->path()));
  if (const Rc<CallRoute> steward = std::move(steward_)) steward->onCallEnded(*this);
}

Rc<Reference> OutgoingCall::resolutionOf(const FieldPath& path) {
  if (!status()) return Reference::broken(node(), status().error().withDelivery(Delivery::NotDelivered));
  try {
    if (Rc<Reference> reference = referenceAt(results_.root(), path)) return reference;
  } catch (...) {
    return Reference::broken(node(), malformedReply().withDelivery(Delivery::NotDelivered));
  }
  return Reference::broken(
      node(), Error(ErrorCode::NotFound, concat(method_->name, " returned no reference in that field")));
}

ActorEnd OutgoingCall::actorEnd() const {
  if (failure_) return {ActorEnd::Kind::Stopped, "the actor was stopped"};
  return {*endingOf(failure_.error()), failure_.error().message()};
}

Delivery OutgoingCall::attemptDelivery() const {
  if (outbox_ == nullptr || sentBack_) return Delivery::NotDelivered;
  return answered_ ? Delivery::Delivered : delivery();
}

Error OutgoingCall::describe(const Error& cause) const {
  const Delivery known = std::max(earlierAttempts_, attemptDelivery());
  const char* outcome = known == Delivery::NotDelivered ? " not delivered: "
                        : known == Delivery::Unknown    ? " may or may not have been delivered: "
                                                        : " failed: ";
  // The actor's node knows only that something before this call failed.
  const Stream* stream = followsStream_ && answered_ ? reference_->stream() : nullptr;
  const Error why = stream != nullptr && !stream->status()
                        ? stream->status().error().withContext("the stream has failed")
                        : cause;
  const bool named = channel_ && !channel_->target().name.empty();
  return why.withDelivery(known).withMessage(
      concat(named ? std::string_view(channel_->target().name) : method_->interfaceName, ".", method_->name,
             " to ", where(), outcome, why.message()));
}

Pending<void> OutgoingCall::deliveryEvent() {
  unattended = false;
  const auto note = makeOperation<DeliveryNote>(scheduler(), *this);
  deliveryEvent_ = Rc<Operation>(note.get());
  if (attemptDelivery() == Delivery::Delivered && !mayBeSentBack()) {
    announceDelivery({});
  } else if (done()) {
    announceDelivery(status());
  }
  return Pending<void>(*note);
}

void OutgoingCall::announceDelivery(const Status& status) {
  for (Rc<Operation> note = std::move(deliveryEvent_); note;
       note = std::move(static_cast<DeliveryNote&>(*note).previous)) {
    note->finish(status);
  }
}

}  // namespace errand::detail
