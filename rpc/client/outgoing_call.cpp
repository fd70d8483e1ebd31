#include <errand/rpc/client/outgoing_call.h>

#include <errand/rpc/core/node_core.h>
#include <errand/rpc/message/header_block.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

Error timedOut(Duration timeout) {
  return {ErrorCode::DeadlineExceeded,
          concat("its deadline passed (", formatDuration(std::max(timeout, Duration(0))), ")")};
}

/// A delivery event. Since anybody may ask for one, they form a list.
class DeliveryNote : public Operation {
 public:
  DeliveryNote(Scheduler* scheduler, Rc<Operation> earlier)
      : Operation(scheduler), previous(std::move(earlier)) {}
  Rc<Operation> previous;
};

}  // namespace

OutgoingCall::OutgoingCall(Scheduler* scheduler, Channel& channel, const MethodInfo& method)
    : Operation(scheduler),
      channel_(&channel),
      method_(method),
      params_(channel.node().newMessage(channel.sizeHint())) {}

void OutgoingCall::addLanding(Draft::Selector selector, MutableBytes destination) {
  if (!landings_)
    landings_ = std::make_unique<Landings>(*scheduler(), results_, static_cast<Parcel::Listener&>(*this));
  landings_->add(std::move(selector), destination);
}

void OutgoingCall::submit(bool oneWay) {
  oneWay_ = oneWay;
  underWay_ = true;
  retain();
  NodeCore& node = channel_->node();
  node.countCalls(1);
  Context& context = oneWay || independent() ? node.root() : node.current();
  context.adopt(*this);
  if (done()) [[unlikely]]
    return;
  Status status = prepare(context);
  if (status) [[likely]]
    status = channel_->submit(*this);
  if (!status) [[unlikely]]
    return fail(status.error());
  // Last, so that reading the clock does not delay the frame.
  if (!done()) node.loop().startTimer(*this, *timeout_);
}

Status OutgoingCall::prepare(Context& context) {
  NodeCore& node = channel_->node();
  const Duration inherited = context.servesCall() ? context.remaining() : kForever;
  timedAtActor_ = !oneWay_ || timeout_ || method_.timeout != Duration(0);
  if (!timeout_ && method_.timeout != Duration(0)) timeout_ = method_.timeout;
  if (!timeout_ && inherited == kForever) timeout_ = node.loop().options().callTimeout;
  timeout_ = std::min(timeout_.value_or(kForever), inherited);
  if (*timeout_ <= Duration(0)) [[unlikely]]
    return timedOut(*timeout_);

  if (Status status = oneWay_ ? params_->ownAttachments() : Status(); !status) return status;
  borrows_ = params_->borrowsMemory();
  if (Status status = params_->seal(*this); !status) [[unlikely]]
    return status;
  sizeBytes_ = payload.size();
  channel_->sizeHint().learn(sizeBytes_);

  handler = wire::kCall;
  sync = true;
  header = bytesOf(header_);
  const Bytes segmentTable = params_->segmentTable();
  if (context.servesCall() || !segmentTable.empty()) inheritChain(context, segmentTable);
  return {};
}

// A call carries a token for each serial actor that waits on it, so that one can recognise its own.
void OutgoingCall::inheritChain(Context& context, Bytes segmentTable) {
  std::byte chain[wire::kMaxChainBytes];
  ByteWriter out(chain);
  const Bytes inherited = context.chain();
  out.put(inherited.last(std::min(inherited.size(), sizeof chain - sizeof token_)));
  if (context.holdsActor()) out.write(token_ = channel_->node().nextToken());
  longHeader_ = makeHeaderBlock(scheduler()->loop().blocks(), bytesOf(header_),
                                {{wire::kSegmentWords, segmentTable}, {wire::kChain, {chain, out.at()}}});
  header = longHeader_.bytes();
}

Status OutgoingCall::checkFor(Session& session) const {
  Connection& connection = session.connection();
  if (sizeBytes_ > connection.peer().maxMessageBytes) {
    return tooLarge(sizeBytes_, "the peer's maxMessageBytes", connection.peer().maxMessageBytes);
  }
  if (session.calls().full()) return Error(ErrorCode::Overloaded, "the connection has run out of call ids");
  return {};
}

void OutgoingCall::launch(Session& session) {
  const Duration timeout = Timer::running() ? scheduler()->loop().remaining(*this) : *timeout_;
  session_ = &session;
  outbox_ = &session.connection().outbox();
  header_ = {.interfaceId = method_.interfaceId,
             .call = session.calls().add(*this),
             .channel = channel_->id(),
             .timeout = timedAtActor_ ? wire::encodeTimeout(timeout) : 0,
             .method = method_.index,
             .flags = oneWay_ ? wire::kOneWay : uint16_t{0}};
  if (longHeader_.data() != nullptr) ByteWriter(longHeader_.data()).write(header_);
  outbox_->send(*this);
}

void OutgoingCall::leaveSession() {
  std::exchange(session_, nullptr)->calls().remove(header_.call);
  channel_->onAnswered(sizeBytes_);
}

void OutgoingCall::run() { fail(timedOut(*timeout_)); }

void OutgoingCall::cancel(const Error& why, Urgency urgency) {
  const Rc<Operation> self(this);
  if (failure_ && !succeeded_) failure_ = why;
  // Each of these can call back, and none must conclude the call before all have been told.
  stopping_ = true;
  if (Listed<Channel>::linked()) channel_->dequeue(*this);
  if (active()) outbox_->withdraw(*this, borrows_ ? urgency : Urgency::Agreed);
  if (session_ != nullptr && !std::exchange(cancelSent_, true)) {
    session_->notify(wire::kCancel, bytesOf(wire::CallName{header_.channel, header_.call}));
  }
  if (landings_) landings_->abort(why, urgency);
  if (!succeeded_ && !landing()) results_.abort(why);
  stopping_ = false;
  settle();
}

void OutgoingCall::onAdmitted() {
  if (deliveryEvent_) announceDelivery({});
}

void OutgoingCall::onReleased() {
  params_.reset();
  if (borrows_) settle();
}

void OutgoingCall::onFinished(const Status& status) {
  const Rc<Operation> self(this);
  // Any other failure is followed by an answer, or by the end of the session.
  if (!status && status.error().delivery() == Delivery::NotDelivered && session_ != nullptr) [[unlikely]] {
    if (failure_) failure_ = status;
    leaveSession();
  }
  if (oneWay_ && status && failure_) succeeded_ = true;
  settle();
}

void OutgoingCall::onSessionClosed(const Error& error) {
  const Rc<Operation> self(this);
  leaveSession();
  fail(error);
}

void OutgoingCall::onReply(Arrival& arrival, uint32_t errorCode, Bytes fields) {
  const Rc<Operation> self(this);
  answered_ = true;
  leaveSession();
  if (done() || !failure_) [[unlikely]]
    return settle();

  Bytes segmentTable;
  Bytes errorText;
  const bool sound = forEachField(fields, [&](uint16_t type, Bytes value) {
    if (type == wire::kSegmentWords) segmentTable = value;
    if (type == wire::kErrorText) errorText = value;
  });
  if (!sound) [[unlikely]]
    return fail(Error(ErrorCode::Protocol, "the reply's header is malformed"));
  if (errorCode != 0) [[unlikely]] {
    return fail(Error(errorCodeFromWire(static_cast<uint8_t>(errorCode)), printable(asText(errorText))));
  }
  if (Status status =
          results_.accept(scheduler()->loop(), channel_->node().readers(), arrival, segmentTable, *this);
      !status) [[unlikely]] {
    return fail(status.error());
  }
  if (results_.arriving()) [[unlikely]]
    return;
  if (landings_) [[unlikely]]
    return landings_->start();
  succeed();
}

void OutgoingCall::onParcelEnded(const Status& status) {
  if (stopping_) return;
  const Rc<Operation> self(this);
  if (!status || !failure_) return fail(status ? failure_.error() : status.error());
  if (landings_ && !landings_->started()) return landings_->start();
  if (landings_ && landings_->busy()) return;
  succeed();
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
  if (!done() && (succeeded_ || !failure_) && !(borrows_ && usesMemory()) && !landing()) conclude();
  if (done() && session_ == nullptr && !active() && !results_.arriving() && std::exchange(underWay_, false))
    release();
}

void OutgoingCall::conclude() {
  stop();
  finish(succeeded_ ? Status() : describe(failure_.error()));
  if (deliveryEvent_) [[unlikely]]
    announceDelivery(answered_ ? Status() : status());
  channel_->node().countCalls(-1);
}

Error OutgoingCall::describe(const Error& cause) const {
  const Delivery known = answered_ ? Delivery::Delivered : delivery();
  const Target& target = channel_->target();
  const char* outcome = known == Delivery::NotDelivered ? " not delivered: "
                        : known == Delivery::Unknown    ? " may or may not have been delivered: "
                                                        : " failed: ";
  return {cause.code(),
          concat(target.name.empty() ? method_.interfaceName : target.name, ".", method_.name, " to ",
                 target.address ? target.address->toString() : "this node", outcome, cause.message()),
          known};
}

Pending<void> OutgoingCall::deliveryEvent() {
  const auto note = makeOperation<DeliveryNote>(scheduler(), std::move(deliveryEvent_));
  deliveryEvent_ = Rc<Operation>(note.get());
  if (answered_ || delivery() == Delivery::Delivered) {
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
