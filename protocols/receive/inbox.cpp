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

std::unique_ptr<PayloadReceive> Arrival::takePayload() {
  madeReceives_ = true;
  return parts_ != nullptr && parts_->payload ? std::move(parts_->payload) : inbox_.makeEagerPayload(*this);
}

std::unique_ptr<PayloadReceive> Arrival::holdPayload() {
  auto incoming = takePayload();
  incoming->held_ = !incoming->ended();
  incoming->sync_ = sync;
  return incoming;
}

void Arrival::deferAck(bool allOrNothing) {
  madeReceives_ = true;
  inbox_.deferred_[number()] = {.allOrNothing = allOrNothing};
}

// Payload receives may end, and be destroyed, as they are visited.
template <class Visit>
void Inbox::forEachReceive(uint64_t first, uint64_t last, Visit visit) {
  for (auto at = receives_.lower_bound({first, 0}); at != receives_.end() && at->first.first <= last;) {
    const Key key = at->first;
    visit(*at->second);
    at = receives_.upper_bound(key);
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
  size_t rtsCount = 0;
  if (!readExtent(arrival, body.subspan(roundUp(headerBytes, 8)), rtsCount)) return false;
  uint64_t largestBytes = arrival.payloadBytes;
  bool offers = parts.payload != nullptr;
  for (const auto& attachment : parts.attachments) {
    largestBytes = std::max(largestBytes, attachment->size());
    offers |= attachment->remote_;
  }
  const bool sound =
      deliver(arrival, wire::creditCost(sizeof(wire::Prefix) + body.size(), rtsCount), largestBytes);
  if (offers) ++messagesWithOffers_;
  return sound;
}

[[gnu::always_inline]] inline bool Inbox::deliver(Arrival& arrival, uint32_t credit, uint64_t largestBytes) {
  LinkWriter& writer = writer_;
  Receipts& receipts = writer.receipts();
  if (!receipts.charge(credit)) [[unlikely]]
    return false;
  eagerBytes_ += arrival.eager_.size();

  if (largestBytes > maxBulkBytes_ || arrival.handler >= handlers_.size() ||
      handlers_[arrival.handler] == nullptr) [[unlikely]] {
    turnAway(arrival, handlers_, largestBytes, maxBulkBytes_);
  } else {
    handlers_[arrival.handler]->onMessage(arrival);
  }

  if (!arrival.nack_) [[unlikely]]
    writer_.sendNotice(wire::Kind::Refuse, arriving(), arrival.nackLabel_, arrival.nack_);
  if (arrival.madeReceives_) [[unlikely]]
    credit = finishReceives(arrival, credit);
  receipts.countAcked(arrival.sync);
  receipts.repay(credit);
  writer.sendReceiptsIfUrgent();
  return true;
}

// The sender has given up whatever the last message still lacks.
void Inbox::abandonAssembly() {
  assembling_ = false;
  forEachReceive(arriving() - 1, arriving() - 1, [](PayloadReceive& incoming) {
    if (incoming.awaitsFragments()) incoming.onWithdrawn({});
  });
}

// Returns the credit that can go back now.
uint32_t Inbox::finishReceives(Arrival& arrival, uint32_t credit) {
  // A refusal covers every part.
  if (!arrival.nack_)
    forEachReceive(arriving(), arriving(), [](PayloadReceive& incoming) { incoming.remote_ = false; });
  if (arrival.parts_ != nullptr) {
    arrival.parts_->payload.reset();
    arrival.parts_->attachments.clear();
  }
  forEachReceive(arriving(), arriving(), [this](PayloadReceive& incoming) {
    incoming.keepLentBytes();
    assembling_ |= incoming.awaitsFragments();
  });
  // Whoever gets the message may then name a destination, which saves the fragments a copy.
  if (assembling_ && writer_.isOpen()) writer_.link().pauseInput();

  if (const auto deferred = deferred_.find(arriving()); deferred != deferred_.end()) {
    if (arrival.nack_ && hasReceives(arriving())) {
      deferred->second.holdSent = true;
      writer_.sendNotice(wire::Kind::Hold, arriving());
    } else {
      deferred_.erase(deferred);
    }
  }
  PayloadReceive* payload = find(arriving(), 0);
  if (payload == nullptr || !payload->held_) return credit;
  if (payload->holdsCredit_) payload->heldCredit_ += std::exchange(credit, 0);
  payload->holdSent_ = arrival.sync;
  if (arrival.sync) writer_.sendNotice(wire::Kind::Hold, arriving());
  return credit;
}

bool Inbox::readExtent(Arrival& arrival, Bytes rest, size_t& rtsCount) {
  auto& [payload, attachments] = *arrival.parts_;
  ByteReader reader(rest);
  const auto extent = reader.read<wire::Extent>();
  const uint32_t framed = std::min<uint32_t>(extent.attachments, wire::kMaxFramedAttachments);
  // Any others were for a message that its sender gave up before it left.
  const std::vector<uint64_t> announced = std::exchange(announced_, {});
  if (extent.attachments > framed && extent.attachments - framed != announced.size()) return false;
  arrival.payloadBytes = extent.payloadBytes;
  rtsCount = framed + (extent.payloadHasRts != 0 ? 1 : 0);
  arrival.madeReceives_ = rtsCount > 0;
  if (extent.payloadHasRts != 0) {
    payload = readRts(reader, 0);
    if (!payload || !payload->remote_ || payload->size() != extent.payloadBytes) return false;
  }
  uint64_t fragmentedBytes = 0;
  for (uint32_t part = 1; part <= framed; ++part) {
    auto attachment = readRts(reader, part);
    if (!attachment) return false;
    if (attachment->awaitsFragments() &&
        (fragmentedBytes += attachment->unaskedBytes_) > wire::kMaxFragmentedBytes)
      return false;
    attachments.push_back(std::move(attachment));
  }
  for (uint32_t part = framed + 1; part <= extent.attachments; ++part) {
    const uint64_t word = announced[part - framed - 1];
    if (!attachments.emplace_back(
            makeOffered(part, word & ~wire::kReadablePart, (word & wire::kReadablePart) != 0)))
      return false;
  }
  arrival.eager_ = reader.rest();
  // An empty payload is whole however it was sent, and so is taken in place.
  if (payload && extent.payloadBytes == 0) std::exchange(payload, nullptr)->end({});
  return reader.ok() && arrival.eager_.size() <= (payload ? 0 : extent.payloadBytes);
}

std::unique_ptr<PayloadReceive> Inbox::readRts(ByteReader& reader, uint32_t part) {
  const auto rts = reader.read<wire::Rts>();
  const bool readable = rts.mode == wire::TransferMode::Readable;
  const bool offered = readable || rts.mode == wire::TransferMode::Offered;
  if (!reader.ok() || (!offered && rts.sizeBytes > wire::kMaxPartBytes) ||
      rts.mode > wire::TransferMode::Readable || rts.regions > (readable ? wire::kMaxRegionsPerBatch : 0))
    return nullptr;
  if (rts.mode == wire::TransferMode::Fragmented) return makeReceive(part, rts.sizeBytes);
  if (rts.mode == wire::TransferMode::Inline) {
    auto incoming = makeReceive(part, rts.sizeBytes);
    incoming->unplaced_ = reader.takePadded(rts.sizeBytes);
    incoming->arrivedBytes_ = rts.sizeBytes;
    eagerBytes_ += incoming->unplaced_.size();
    return reader.ok() ? std::move(incoming) : nullptr;
  }
  auto incoming = makeOffered(part, rts.sizeBytes, readable);
  const Bytes regions = reader.take(rts.regions * sizeof(wire::Region));
  if (!incoming || !reader.ok() || !incoming->regions_.addBatch(0, regions, incoming->size())) return nullptr;
  incoming->askedUpTo_ = incoming->regions_.end();
  return incoming;
}

std::unique_ptr<PayloadReceive> Inbox::makeOffered(uint32_t part, uint64_t sizeWord, bool readable) {
  const uint64_t sizeBytes = sizeWord & ~wire::kRelayedPart;
  if (sizeBytes > wire::kMaxPartBytes || (readable && writer_.link().remoteReads() == nullptr))
    return nullptr;
  auto incoming = makeReceive(part, sizeBytes);
  incoming->unaskedBytes_ = 0;
  incoming->remote_ = true;
  incoming->readable_ = readable;
  incoming->relayed = sizeWord != sizeBytes;
  return incoming;
}

bool Inbox::onParts(Bytes frame) {
  const uint32_t credit = wire::creditCost(frame.size());
  ByteReader reader(frame);
  const auto head = reader.read<wire::PartsHead>();
  if (head.first == 0) announced_.clear();
  const size_t total = announced_.size() + reader.rest().size() / sizeof(uint64_t);
  if (!writer_.receipts().charge(credit) || head.first != announced_.size() ||
      total > wire::kMaxAttachments - wire::kMaxFramedAttachments)
    return false;
  while (!reader.rest().empty() && reader.ok()) announced_.push_back(reader.read<uint64_t>());
  repay(credit);
  return reader.ok();
}

bool Inbox::onKeys(Bytes frame) {
  ByteReader reader(frame);
  const auto head = reader.read<wire::KeysHead>();
  PayloadReceive* incoming = find(head.message, head.part);
  return reader.ok() && (incoming == nullptr || incoming->onKeys(head, reader.rest()));
}

std::unique_ptr<PayloadReceive> Inbox::makeReceive(uint32_t part, uint64_t sizeBytes) {
  std::unique_ptr<PayloadReceive> incoming(new PayloadReceive(*this, arriving(), part, sizeBytes));
  receives_.emplace_hint(receives_.end(), Key(arriving(), part), incoming.get());
  return incoming;
}

std::unique_ptr<PayloadReceive> Inbox::makeEagerPayload(const Arrival& arrival) {
  auto incoming = makeReceive(0, arrival.payloadBytes);
  incoming->unplaced_ = arrival.eager_;
  incoming->arrivedBytes_ = arrival.eager_.size();
  if (!writer_.isOpen())
    incoming->onConnectionLost(Error(ErrorCode::Disconnected, "the connection is closed"));
  return incoming;
}

bool Inbox::onFragment(uint32_t part, Bytes frame) {
  const uint32_t credit = wire::creditCost(frame.size());
  if (!writer_.receipts().charge(credit)) return false;
  eagerBytes_ += frame.size();
  PayloadReceive* incoming = assembling_ ? find(arriving() - 1, part) : nullptr;
  if (incoming == nullptr) {
    repay(credit);
    return true;
  }
  if (!incoming->awaitsFragments() || frame.size() > incoming->unaskedBytes_ - incoming->arrivedBytes_)
    return false;
  incoming->onEagerBytes(frame, credit);
  return true;
}

PayloadReceive* Inbox::find(uint64_t message, uint32_t part) const {
  const auto found = receives_.find({message, part});
  return found == receives_.end() ? nullptr : found->second;
}

MutableBytes Inbox::destinationOf(const wire::ChunkHead& head, size_t offset) const {
  const PayloadReceive* incoming = find(head.message, head.part());
  return incoming == nullptr ? MutableBytes() : incoming->destinationOf(head.offset() + offset);
}

bool Inbox::onChunk(const wire::ChunkHead& head, size_t offset, Bytes piece) {
  if (!window_.onChunk(head, offset == 0, piece.size())) return false;
  if (pulls_ > 0) window_.update(otherMessages());
  // Chunks of a payload receive that has ended may still be on their way.
  PayloadReceive* incoming = find(head.message, head.part());
  return incoming == nullptr || incoming->onChunk(head.offset() + offset, piece);
}

void Inbox::onWithdraw(uint64_t message, const Status& cause) {
  forEachReceive(message, message, [&](PayloadReceive& incoming) { incoming.onWithdrawn(cause); });
}

void Inbox::close(const Error& error) {
  forEachReceive(0, UINT64_MAX, [&](PayloadReceive& incoming) { incoming.onConnectionLost(error); });
}

void Inbox::abortArriving(const Error& error) {
  forEachReceive(arriving(), arriving(),
                 [&](PayloadReceive& incoming) { incoming.abort(error, Urgency::Now); });
}

void Inbox::repay(uint64_t units) {
  writer_.receipts().repay(units);
  if (writer_.isOpen()) writer_.sendReceiptsIfUrgent();
}

void Inbox::countPulls(int change) {
  pulls_ += change;
  if (writer_.isOpen()) writer_.link().expectChunks(pulls_ > 0);
}

bool Inbox::hasReceives(uint64_t message) const {
  const auto first = receives_.lower_bound({message, 0});
  return first != receives_.end() && first->first.first == message;
}

void Inbox::forget(PayloadReceive& incoming) {
  receives_.erase({incoming.message_, incoming.part_});
  const auto found = deferred_.find(incoming.message_);
  if (found == deferred_.end() || !found->second.holdSent) return;
  DeferredAck& ack = found->second;
  if (ack.allOrNothing && ack.outcome) ack.outcome = incoming.status();
  // A refusal lets the sender revoke its memory, so it too must wait for the last read.
  if (hasReceives(incoming.message_)) return;
  writer_.sendNotice(ack.outcome ? wire::Kind::Admit : wire::Kind::Refuse, incoming.message_, 0, ack.outcome);
  deferred_.erase(found);
}

}  // namespace errand::detail
