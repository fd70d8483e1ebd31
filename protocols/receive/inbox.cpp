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
  return payload_ ? std::move(payload_) : inbox_.makeEagerPayload(*this);
}

std::unique_ptr<Parcel> Arrival::holdPayload() {
  auto parcel = takePayload();
  parcel->held_ = !parcel->ended();
  return parcel;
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
  // The sender gave up the last message part of the way through.
  if (assembling_ != nullptr) [[unlikely]]
    abandonAssembly();

  const size_t paddedBytes = roundUp(headerBytes, 8);
  if (headerBytes > wire::kMaxHeaderBytes || paddedBytes > body.size()) [[unlikely]]
    return false;
  Arrival arrival(*this, connection, tag);
  arrival.header = body.first(headerBytes);
  size_t tickets = 0;
  if ((tag & wire::kExtended) == 0) [[likely]] {
    arrival.eager_ = body.subspan(paddedBytes);
    arrival.payloadBytes = body.size() - paddedBytes;
  } else if (!readExtent(arrival, body.subspan(paddedBytes), tickets)) {
    return false;
  }
  uint32_t credit = wire::creditCost(sizeof(wire::Prefix) + body.size(), tickets);
  Receipts& receipts = outlet_.receipts();
  if (!receipts.charge(credit)) [[unlikely]]
    return false;

  eagerBytes_ += arrival.eager_.size();
  callHandler(arrival);
  if (!arrival.verdict_) [[unlikely]]
    outlet_.sendNotice(wire::Kind::Refuse, arriving(), 0, arrival.verdict_);
  if (arrival.madeParcels_) [[unlikely]]
    finishParcels(arrival, credit);
  receipts.decide(arrival.sync);
  repay(credit);
  return true;
}

[[gnu::always_inline]] inline void Inbox::callHandler(Arrival& arrival) {
  const uint64_t limit = outlet_.loop().options().maxBulkBytes;
  uint64_t largest = arrival.payloadBytes;
  for (const auto& attachment : arrival.attachments()) largest = std::max(largest, attachment->size());
  if (largest > limit || arrival.handler >= handlers_.size() || handlers_[arrival.handler] == nullptr)
      [[unlikely]]
    return turnAway(arrival, handlers_, largest, limit);
  handlers_[arrival.handler]->onMessage(arrival);
}

void Inbox::abandonAssembly() { std::exchange(assembling_, nullptr)->onWithdrawn(); }

void Inbox::finishParcels(Arrival& arrival, uint32_t& credit) {
  // A refusal covers every part.
  if (!arrival.verdict_)
    forEachParcel(arriving(), arriving(), [](Parcel& parcel) { parcel.remote_ = false; });
  arrival.payload_.reset();
  arrival.attachments_.clear();
  forEachParcel(arriving(), arriving(), [](Parcel& parcel) { parcel.keepLentBytes(); });

  Parcel* payload = find(arriving(), 0);
  if (payload == nullptr) return;
  if (!payload->remote_ && !payload->complete()) assembling_ = payload;
  if (!payload->held_) return;
  if (payload->holdsCredit_) payload->heldCredit_ += std::exchange(credit, 0);
  payload->holdSent_ = arrival.sync;
  if (arrival.sync) outlet_.sendNotice(wire::Kind::Hold, arriving());
}

bool Inbox::readExtent(Arrival& arrival, Bytes rest, size_t& tickets) {
  ByteReader reader(rest);
  const auto extent = reader.read<wire::Extent>();
  if (extent.attachments > wire::kMaxAttachments) return false;
  arrival.payloadBytes = extent.payloadBytes;
  tickets = extent.attachments + (extent.payloadHasTicket != 0 ? 1 : 0);
  arrival.madeParcels_ = tickets > 0;
  if (extent.payloadHasTicket != 0) {
    arrival.payload_ = readTicket(reader, 0);
    if (!arrival.payload_ || !arrival.payload_->remote_ || arrival.payload_->size() != extent.payloadBytes)
      return false;
  }
  for (uint32_t part = 1; part <= extent.attachments; ++part) {
    auto attachment = readTicket(reader, part);
    if (!attachment) return false;
    arrival.attachments_.push_back(std::move(attachment));
  }
  arrival.eager_ = reader.rest();
  // An empty payload is whole however it was sent, and so is taken in place.
  if (arrival.payload_ && extent.payloadBytes == 0) std::exchange(arrival.payload_, nullptr)->end({});
  return reader.ok() && arrival.eager_.size() <= (arrival.payload_ ? 0 : extent.payloadBytes);
}

std::unique_ptr<Parcel> Inbox::readTicket(ByteReader& reader, uint32_t part) {
  const auto ticket = reader.read<wire::Ticket>();
  if (!reader.ok() || ticket.sizeBytes >= 1ULL << 56) return nullptr;
  auto parcel = makeParcel(part, ticket.sizeBytes);
  if (ticket.isInline != 0) {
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
  if (ticket.regions > 0 && (uncovered != 0 || outlet_.link().limits().maxReadBytes == 0)) return nullptr;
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

bool Inbox::onFragment(Bytes frame) {
  const uint32_t credit = wire::creditCost(frame.size());
  if (!outlet_.receipts().charge(credit)) return false;
  eagerBytes_ += frame.size();
  Parcel* parcel = assembling_;
  if (parcel == nullptr) {
    repay(credit);
    return true;
  }
  const uint64_t missingBytes = parcel->size() - parcel->arrivedBytes_;
  if (frame.size() > missingBytes) return false;
  if (frame.size() == missingBytes) assembling_ = nullptr;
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

void Inbox::repay(uint64_t units) {
  outlet_.receipts().repay(units);
  if (outlet_.isOpen()) outlet_.sendReceiptsIfUrgent();
}

void Inbox::countPulls(int change) {
  pulls_ += change;
  if (outlet_.isOpen()) outlet_.link().expectChunks(pulls_ > 0);
}

void Inbox::forget(Parcel& parcel) {
  parcels_.erase({parcel.message_, parcel.part_});
  if (assembling_ == &parcel) assembling_ = nullptr;
}

}  // namespace errand::detail
