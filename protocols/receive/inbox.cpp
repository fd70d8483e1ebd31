#include <errand/protocols/receive/inbox.h>

#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

[[gnu::cold, gnu::noinline]] void turnAway(Arrival& arrival, const Inbox::Handlers& handlers,
                                           uint64_t largestBytes, uint64_t limitBytes) {
  const Error why = largestBytes > limitBytes
                        ? tooLarge(largestBytes, "the peer's maxBulkBytes", limitBytes)
                        : Error(ErrorCode::Unimplemented, "the peer has no handler for this kind of message");
  arrival.refuse(why);
  if (arrival.handler < handlers.size() && handlers[arrival.handler] != nullptr)
    handlers[arrival.handler]->onTurnedAway(arrival, why);
}

}  // namespace

uint64_t Arrival::number() const { return inbox_.arriving(); }

std::unique_ptr<Parcel> Arrival::takePayload() {
  madeParcels_ = true;
  return parts_ != nullptr && parts_->payload ? std::move(parts_->payload) : inbox_.makeEagerPayload(*this);
}

std::unique_ptr<Parcel> Arrival::holdPayload() {
  auto parcel = takePayload();
  parcel->held_ = !parcel->ended();
  parcel->sync_ = sync;
  return parcel;
}

void Arrival::deferVerdict(bool allOrNothing) {
  madeParcels_ = true;
  inbox_.deferred_[number()] = {.allOrNothing = allOrNothing};
}

// Parcels may end, and be destroyed, as they are visited.
template <class Visit>
void Inbox::forEachParcel(uint64_t first, uint64_t last, Visit visit) {
  for (auto at = parcels_.lower_bound({first, 0}); at != parcels_.end() && at->first.first <= last;) {
    const Key key = at->first;
    visit(*at->second);
    at = parcels_.upper_bound(key);
  }
}

bool Inbox::onMessage(Connection& connection, FrameTag tag, size_t headerBytes, Bytes body) {
  if (assembling_) [[unlikely]]
    abandonAssembly();

  const size_t paddedBytes = roundUp(headerBytes, 8);
  if (headerBytes > wire::kMaxHeaderBytes || paddedBytes > body.size()) [[unlikely]]
    return false;
  if ((tag & wire::kExtended) != 0) [[unlikely]]
    return onExtended(connection, tag, headerBytes, body);
  Arrival arrival(*this, connection, tag, body.first(headerBytes));
  arrival.eager_ = body.subspan(paddedBytes);
  arrival.payloadBytes = arrival.eager_.size();
  return deliver(arrival, wire::creditCost(sizeof(wire::Prefix) + body.size()), arrival.payloadBytes);
}

bool Inbox::onExtended(Connection& connection, FrameTag tag, size_t headerBytes, Bytes body) {
  Arrival::Parts parts;
  Arrival arrival(*this, connection, tag, body.first(headerBytes));
  arrival.parts_ = &parts;
  size_t tickets = 0;
  if (!readExtent(arrival, body.subspan(roundUp(headerBytes, 8)), tickets)) return false;
  uint64_t largestBytes = arrival.payloadBytes;
  for (const auto& attachment : parts.attachments) largestBytes = std::max(largestBytes, attachment->size());
  return deliver(arrival, wire::creditCost(sizeof(wire::Prefix) + body.size(), tickets), largestBytes);
}

[[gnu::always_inline]] inline bool Inbox::deliver(Arrival& arrival, uint32_t credit, uint64_t largestBytes) {
  Receipts& receipts = outlet_.receipts();
  if (!receipts.charge(credit)) [[unlikely]]
    return false;
  eagerBytes_ += arrival.eager_.size();

  const uint64_t limit = outlet_.loop().options().maxBulkBytes;
  if (largestBytes > limit || arrival.handler >= handlers_.size() || handlers_[arrival.handler] == nullptr)
      [[unlikely]] {
    turnAway(arrival, handlers_, largestBytes, limit);
  } else {
    handlers_[arrival.handler]->onMessage(arrival);
  }

  if (!arrival.verdict_) [[unlikely]]
    outlet_.sendNotice(wire::Kind::Refuse, arriving(), 0, arrival.verdict_);
  if (arrival.madeParcels_) [[unlikely]]
    credit = finishParcels(arrival, credit);
  receipts.decide(arrival.sync);
  repay(credit);
  return true;
}

// The sender has given up whatever the last message still lacks.
void Inbox::abandonAssembly() {
  assembling_ = false;
  forEachParcel(arriving() - 1, arriving() - 1, [](Parcel& parcel) {
    if (parcel.awaitsFragments()) parcel.onWithdrawn();
  });
}

// Returns the credit that can go back now.
uint32_t Inbox::finishParcels(Arrival& arrival, uint32_t credit) {
  // A refusal covers every part.
  if (!arrival.verdict_)
    forEachParcel(arriving(), arriving(), [](Parcel& parcel) { parcel.remote_ = false; });
  if (arrival.parts_ != nullptr) {
    arrival.parts_->payload.reset();
    arrival.parts_->attachments.clear();
  }
  forEachParcel(arriving(), arriving(), [this](Parcel& parcel) {
    parcel.keepLentBytes();
    assembling_ |= parcel.awaitsFragments();
  });
  // Whoever gets the message may then name a destination, which saves the fragments a copy.
  if (assembling_ && outlet_.isOpen()) outlet_.link().pauseInput();

  if (const auto deferred = deferred_.find(arriving()); deferred != deferred_.end()) {
    if (arrival.verdict_ && hasParcels(arriving())) {
      deferred->second.holdSent = true;
      outlet_.sendNotice(wire::Kind::Hold, arriving());
    } else {
      deferred_.erase(deferred);
    }
  }
  Parcel* payload = find(arriving(), 0);
  if (payload == nullptr || !payload->held_) return credit;
  if (payload->holdsCredit_) payload->heldCredit_ += std::exchange(credit, 0);
  payload->holdSent_ = arrival.sync;
  if (arrival.sync) outlet_.sendNotice(wire::Kind::Hold, arriving());
  return credit;
}

bool Inbox::readExtent(Arrival& arrival, Bytes rest, size_t& tickets) {
  auto& [payload, attachments] = *arrival.parts_;
  ByteReader reader(rest);
  const auto extent = reader.read<wire::Extent>();
  if (extent.attachments > wire::kMaxAttachments) return false;
  arrival.payloadBytes = extent.payloadBytes;
  tickets = extent.attachments + (extent.payloadHasTicket != 0 ? 1 : 0);
  arrival.madeParcels_ = tickets > 0;
  if (extent.payloadHasTicket != 0) {
    payload = readTicket(reader, 0);
    if (!payload || !payload->remote_ || payload->unaskedBytes_ > 0 || payload->size() != extent.payloadBytes)
      return false;
  }
  uint64_t trailingBytes = 0;
  for (uint32_t part = 1; part <= extent.attachments; ++part) {
    auto attachment = readTicket(reader, part);
    if (!attachment) return false;
    if (attachment->awaitsFragments() &&
        (trailingBytes += attachment->unaskedBytes_) > wire::kMaxTrailingBytes)
      return false;
    attachments.push_back(std::move(attachment));
  }
  arrival.eager_ = reader.rest();
  // An empty payload is whole however it was sent, and so is taken in place.
  if (payload && extent.payloadBytes == 0) std::exchange(payload, nullptr)->end({});
  return reader.ok() && arrival.eager_.size() <= (payload ? 0 : extent.payloadBytes);
}

std::unique_ptr<Parcel> Inbox::readTicket(ByteReader& reader, uint32_t part) {
  const auto ticket = reader.read<wire::Ticket>();
  if (!reader.ok() || ticket.sizeBytes >= 1ULL << 56 || ticket.carriage > wire::Carriage::Trailing)
    return nullptr;
  auto parcel = makeParcel(part, ticket.sizeBytes);
  const bool trails = ticket.carriage == wire::Carriage::Trailing;
  if (trails && ticket.regions == 0) return parcel;
  if (ticket.carriage == wire::Carriage::Inline) {
    parcel->lent_ = reader.takePadded(ticket.sizeBytes);
    parcel->arrivedBytes_ = ticket.sizeBytes;
    eagerBytes_ += parcel->lent_.size();
    return reader.ok() ? std::move(parcel) : nullptr;
  }
  uint64_t uncovered = ticket.sizeBytes;
  for (uint32_t i = 0; i < ticket.regions; ++i) {
    const auto region = reader.read<wire::Region>();
    if (region.sizeBytes == 0 || region.sizeBytes > uncovered) return nullptr;
    uncovered -= region.sizeBytes;
    parcel->regions_.push_back(region);
  }
  if (ticket.regions > 0 && ((uncovered != 0) != trails || outlet_.link().limits().maxReadBytes == 0))
    return nullptr;
  parcel->unaskedBytes_ = parcel->regionStart_ = trails ? uncovered : 0;
  parcel->remote_ = true;
  return parcel;
}

std::unique_ptr<Parcel> Inbox::makeParcel(uint32_t part, uint64_t sizeBytes) {
  std::unique_ptr<Parcel> parcel(new Parcel(*this, arriving(), part, sizeBytes));
  parcels_.emplace_hint(parcels_.end(), Key(arriving(), part), parcel.get());
  return parcel;
}

std::unique_ptr<Parcel> Inbox::makeEagerPayload(const Arrival& arrival) {
  auto parcel = makeParcel(0, arrival.payloadBytes);
  parcel->lent_ = arrival.eager_;
  parcel->arrivedBytes_ = arrival.eager_.size();
  if (!outlet_.isOpen()) parcel->onConnectionLost(Error(ErrorCode::Disconnected, "the connection is closed"));
  return parcel;
}

bool Inbox::onFragment(uint32_t part, Bytes frame) {
  const uint32_t credit = wire::creditCost(frame.size());
  if (!outlet_.receipts().charge(credit)) return false;
  eagerBytes_ += frame.size();
  Parcel* parcel = assembling_ ? find(arriving() - 1, part) : nullptr;
  if (parcel == nullptr) {
    repay(credit);
    return true;
  }
  if (!parcel->awaitsFragments() || frame.size() > parcel->unaskedBytes_ - parcel->arrivedBytes_)
    return false;
  parcel->onEagerBytes(frame, credit);
  return true;
}

Parcel* Inbox::find(uint64_t message, uint32_t part) const {
  const auto found = parcels_.find({message, part});
  return found == parcels_.end() ? nullptr : found->second;
}

MutableBytes Inbox::destinationOf(const wire::ChunkHead& head, size_t offset) const {
  const Parcel* parcel = find(head.message, head.part());
  return parcel == nullptr ? MutableBytes() : parcel->destinationOf(head.offset() + offset);
}

bool Inbox::onChunk(const wire::ChunkHead& head, size_t offset, Bytes piece) {
  // Chunks of a parcel that has ended may still be on their way.
  Parcel* parcel = find(head.message, head.part());
  return parcel == nullptr || parcel->onChunk(head.offset() + offset, piece);
}

void Inbox::onWithdraw(uint64_t message) {
  forEachParcel(message, message, [](Parcel& parcel) { parcel.onWithdrawn(); });
}

void Inbox::close(const Error& error) {
  forEachParcel(0, UINT64_MAX, [&](Parcel& parcel) { parcel.onConnectionLost(error); });
}

void Inbox::abortArriving(const Error& error) {
  forEachParcel(arriving(), arriving(), [&](Parcel& parcel) { parcel.abort(error, Urgency::Now); });
}

void Inbox::repay(uint64_t units) {
  outlet_.receipts().repay(units);
  if (outlet_.isOpen()) outlet_.sendReceiptsIfUrgent();
}

void Inbox::countPulls(int change) {
  pulls_ += change;
  if (outlet_.isOpen()) outlet_.link().expectChunks(pulls_ > 0);
}

bool Inbox::hasParcels(uint64_t message) const {
  const auto first = parcels_.lower_bound({message, 0});
  return first != parcels_.end() && first->first.first == message;
}

void Inbox::forget(Parcel& parcel) {
  parcels_.erase({parcel.message_, parcel.part_});
  const auto found = deferred_.find(parcel.message_);
  if (found == deferred_.end() || !found->second.holdSent) return;
  DeferredVerdict& verdict = found->second;
  if (verdict.allOrNothing && verdict.outcome) verdict.outcome = parcel.status();
  // A refusal lets the sender revoke its memory, so it too must wait for the last read.
  if (hasParcels(parcel.message_)) return;
  outlet_.sendNotice(verdict.outcome ? wire::Kind::Admit : wire::Kind::Refuse, parcel.message_, 0,
                     verdict.outcome);
  deferred_.erase(found);
}

}  // namespace errand::detail
