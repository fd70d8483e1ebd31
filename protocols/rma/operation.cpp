#include <errand/protocols/rma/operation.h>

#include <errand/protocols/rma/initiator.h>
#include <errand/transport/base/text.h>

namespace errand::detail::rma {

static_assert(Atomic::CompareSwap == static_cast<int>(AtomicUpdate::Operation::CompareSwap));

Error describe(Kind kind, const Peer& peer, const Error& error) {
  const char* action = kind == Kind::Put ? "put to " : kind == Kind::Get ? "get from " : "atomic at ";
  return error.withContext(concat(action, peer.name()));
}

Error describeFlush(const Peer& peer, const Error& error) {
  return error.withContext(concat("flush to ", peer.name())).withDelivery(Delivery::Unknown);
}

RemoteOperation::RemoteOperation(Scheduler* scheduler, Initiator& initiator, const WorkRequest& work)
    : ValueOperation(scheduler), initiator_(&initiator), work_(work) {
  if (work.into.kind() == nullptr || work.into.kind()->asDevice() == nullptr) return;
  BulkData destination(work.into);
  prepareDestination(scheduler->loop(), destination);
  toDevice_ =
      std::make_unique<Fetcher>(scheduler->loop(), std::move(destination), static_cast<Listener&>(*this));
}

RemoteOperation::~RemoteOperation() = default;

AtomicUpdate RemoteOperation::update() const {
  return {static_cast<AtomicUpdate::Operation>(request().operation),
          static_cast<uint8_t>(request().sizeBytes), request().operand, request().expected};
}

bool RemoteOperation::fits(const Terms& terms) const {
  if ((terms.rights & rightFor(kind())) == 0 || request().sizeBytes == 0 ||
      !within(request(), terms.sizeBytes))
    return false;
  if (kind() != Kind::Atomic) return work_.from.isContiguous() && work_.into.isContiguous();
  return (terms.atomics & initiator_->connection().link().limits().atomics & update().ability()) != 0 &&
         (terms.misalignment + request().offset) % request().sizeBytes == 0;
}

void RemoteOperation::startNative(std::span<const RemoteRegion> keys) {
  state_ = State::Native;
  known_ = Delivery::Unknown;
  Link& link = initiator_->connection().link();
  // Within the first of `keys`.
  uint64_t offset = request().offset;
  const auto seek = [&] {
    for (; offset >= keys[0].sizeBytes; keys = keys.subspan(1)) offset -= keys[0].sizeBytes;
  };
  if (kind() == Kind::Atomic) {
    pieces_ = 1;
    seek();
    return link.remoteRegions()->atomic(keys[0].key, offset, update(), previous_, *this);
  }
  const size_t mostBytes = kind() == Kind::Put ? link.limits().maxWriteBytes : link.limits().maxReadBytes;
  for (uint64_t at = 0; at < request().sizeBytes; ++pieces_) {
    seek();
    const size_t sizeBytes = std::min({mostBytes, request().sizeBytes - at, keys[0].sizeBytes - offset});
    if (kind() == Kind::Put) {
      link.remoteRegions()->write(keys[0].key, offset, work_.from.bytes().subspan(at, sizeBytes), *this);
    } else {
      link.remoteRegions()->read(keys[0].key, offset, work_.into.bytes().subspan(at, sizeBytes), *this);
    }
    at += sizeBytes;
    offset += sizeBytes;
  }
}

void RemoteOperation::onComplete(const Status& status) {
  note(status);
  if (--pieces_ == 0) end();
}

void RemoteOperation::startMessage() {
  state_ = State::Message;
  handler = static_cast<uint16_t>(kind());
  header = bytesOf(work_.request);
  payload = work_.from;
  sync = true;
  initiator_->connection().outbox().send(*this);
}

void RemoteOperation::onReply(const Reply& reply, Bytes extra, Arrival& arrival) {
  if (replied_ || incoming_) return;
  known_ = Delivery::Delivered;
  previous_ = reply.previous;
  if (reply.errorCode != 0) {
    note(Error(errorCodeFromWire(reply.errorCode), printable(asText(extra))));
  } else if (kind() == Kind::Grant) {
    initiator_->onGranted(request().region, ByteReader(extra).read<Terms>(),
                          arrival.isWhole() ? arrival.payload() : Bytes());
  } else if (kind() == Kind::Get && !cancelled_) {
    if (arrival.payloadBytes != request().sizeBytes) {
      note(Error(ErrorCode::Protocol, "the reply has the wrong length"));
    } else if (arrival.isWhole() && !toDevice_) {
      note(DestinationCursor(work_.into).copy(arrival.payload()));
    } else {
      incoming_ = arrival.takePayload();
      if (incoming_->ended()) return onReceiveEnded(Status(incoming_->status()));
      if (toDevice_) return toDevice_->start(*incoming_);
      incoming_->setListener(this);
      return incoming_->receive(work_.into);
    }
  }
  replied_ = true;
  if (!active()) end();
}

void RemoteOperation::onReceiveEnded(const Status& status) {
  // An owner withdraws a reply for one reason.
  const bool withdrawn = !status && status.error().code() == ErrorCode::Cancelled;
  note(withdrawn ? Error(ErrorCode::Stale, "the region was revoked") : status);
  replied_ = true;
  incoming_.reset();
  if (!active()) return end();
  if (cancelled_) giveResult();
}

void RemoteOperation::onReleased() {
  // Not now, since the outbox is about to say whether the request ever left.
  if (cancelled_ && !incoming_) expireAfter(Duration(0));
}

void RemoteOperation::onFinished(const Status& status) {
  note(status);
  if (known_ != Delivery::Delivered) known_ = delivery();
  if (replied_ || known_ == Delivery::NotDelivered) end();
}

void RemoteOperation::note(const Status& status) {
  if (outcome_) outcome_ = status;
}

void RemoteOperation::cancel(const Error& why, Urgency urgency) {
  const Rc<MessagingOperation> self(this);
  note(why);
  if (state_ == State::Queued) return end();
  if (state_ == State::Native) return cancelNative(why, urgency);
  cancelled_ = true;
  if (incoming_) toDevice_ ? toDevice_->abort(why, urgency) : incoming_->abort(why, urgency);
  initiator_->connection().outbox().withdraw(*this, urgency);
  if (!incoming_ && !usesMemory()) giveResult();
}

void RemoteOperation::cancelNative(const Error& why, Urgency urgency) {
  if (kind() == Kind::Atomic) return giveResult();
  // The link has the grace time to finish with the memory. The timer that ends it comes back here.
  const bool overdue = std::exchange(cancelled_, true) && why.code() == ErrorCode::DeadlineExceeded;
  if (urgency == Urgency::Agreed && !overdue) return expireAfter(scheduler()->loop().options().graceTime);
  initiator_->connection().link().abandon(*this);
  giveResult();
  // The link will not say when the pieces that it has posted are over. A request that names no region follows
  // them, and its refusal tells.
  work_ = {Kind::Get, {request().id, {}}};
  initiator_->onAbandoned(*this);
  startMessage();
}

void RemoteOperation::fail(const Error& error) {
  note(error);
  end();
}

void RemoteOperation::giveResult() {
  if (done()) return;
  toDevice_.reset();
  if (!outcome_) {
    const Delivery state = active() && known_ != Delivery::Delivered ? delivery() : known_;
    return finish(describe(kind(), initiator_->peer(), outcome_.error()).withDelivery(state));
  }
  succeed(request().sizeBytes == 4 ? static_cast<uint32_t>(previous_) : previous_);
}

void RemoteOperation::end() {
  giveResult();
  initiator_->onEnded(*this);
  state_ = State::Ended;
  release();
}

}  // namespace errand::detail::rma
