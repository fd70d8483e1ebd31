#include <errand/protocols/send/transfer.h>

#include <errand/transport/base/text.h>
#include <errand/transport/memory/buffer_pool.h>

namespace errand::detail {

Transfer::Transfer(Outbox& outbox, Send& send) : outbox_(outbox), writer_(outbox.writer_), send_(send) {
  const bool rendezvous = send.protocol == Protocol::Rendezvous ||
                          (send.protocol == Protocol::Auto && wantsRendezvous(send.payload));
  rtsCount_ = send.attachments.size() + (rendezvous ? 1 : 0);
  head_.resize(sizeof(wire::Prefix));
  append(head_, send.header);
  head_.resize(roundUp(head_.size(), 8));
  append(head_, bytesOf(wire::Extent{send.payload.size(), static_cast<uint32_t>(send.attachments.size()),
                                     rendezvous}));

  // Keys and inline bytes take what the frame has left. A part for which nothing is left goes in fragments,
  // or is pulled.
  size_t spareBytes = outbox.thresholds_.maxFrameBytes - head_.size() - rtsCount_ * sizeof(wire::Rts);
  if (rendezvous) {
    addRts(0, send.payload, nullptr, spareBytes);
  } else {
    eager_ = SourceCursor(send.payload);
  }
  uint32_t part = 0;
  for (const Attachment& attachment : send.attachments) addAttachment(++part, attachment, spareBytes);
}

void Transfer::addAttachment(uint32_t part, const Attachment& attachment, size_t& spareBytes) {
  const Bytes data = attachment.data.bytes();
  const bool small = !wantsRendezvous(data);
  const bool fragments = small && mayFragment(data.size());
  // Inline bytes save a frame, and cost two more copies.
  if (small && data.size() <= spareBytes &&
      (data.size() < writer_.link().limits().fragmentedBytes || !fragments)) {
    addInlineRts(data, spareBytes);
  } else if (fragments) {
    append(head_, bytesOf(wire::Rts{data.size(), 0, wire::TransferMode::Fragmented}));
    addFragmented(part, data.size());
  } else {
    addRts(part, data, attachment.owned ? &attachment.data : nullptr, spareBytes);
  }
}

bool Transfer::wantsRendezvous(const Source& source) const {
  const Thresholds& thresholds = outbox_.thresholds_;
  if (!SourceCursor::suitsRemoteAccess(source)) return source.size() >= thresholds.streamedRendezvousBytes;
  return source.size() >= thresholds.unsharedRendezvousBytes ||
         (source.size() >= thresholds.rendezvousBytes && touchesBuffer(source));
}

bool Transfer::touchesBuffer(const Source& source) const {
  for (SourceCursor at(source); at.left() > 0; at.skip(at.here().size())) {
    if (writer_.loop().buffers().arenaOffset(at.here())) return true;
  }
  return false;
}

// That saves a round trip. It holds credit until it is taken, so it may use only a quarter of that.
bool Transfer::mayFragment(uint64_t sizeBytes) const {
  const CreditWindow& credit = outbox_.credit_;
  const uint64_t totalBytes = fragmentedBytes_ + sizeBytes;
  return totalBytes <= wire::kMaxFragmentedBytes &&
         credit.availableUnits() >= wire::creditCost(totalBytes) + credit.sizeUnits() / 4 * 3;
}

void Transfer::addFragmented(uint32_t part, uint64_t sizeBytes) {
  fragmentedParts_.set(part);
  fragmentedBytes_ += sizeBytes;
}

void Transfer::startNextFragmented() {
  while (!fragmentedParts_[eagerPart_]) ++eagerPart_;
  fragmentedParts_.reset(eagerPart_);
  eager_ = SourceCursor(send_.attachments[eagerPart_ - 1].data.bytes());
}

void Transfer::addInlineRts(Bytes bytes, size_t& spareBytes) {
  append(head_, bytesOf(wire::Rts{bytes.size(), 0, wire::TransferMode::Inline}));
  append(head_, bytes);
  head_.resize(roundUp(head_.size(), 8));
  spareBytes -= roundUp(bytes.size(), 8);
}

void Transfer::addRts(uint32_t part, const Source& source, const SharedBuffer* owner, size_t& spareBytes) {
  Offer& offer = offers_.emplace_back(*this, part, source);
  ByteVector regions;
  Link& link = writer_.link();
  if (link.remoteReads() != nullptr && SourceCursor::suitsRemoteAccess(source)) {
    for (SourceCursor at(source); at.left() > 0; at.skip(at.here().size())) {
      const Bytes piece = at.here();
      std::vector<RemoteRegion> made;
      auto exposure = regions.size() + sizeof(wire::Region) <= spareBytes
                          ? link.remoteReads()->expose({{&piece, 1}, nullptr, owner}, made)
                          : nullptr;
      if (!exposure || made[0].sizeBytes != piece.size()) {
        offer.exposures.clear();
        regions.clear();
        break;
      }
      append(regions, bytesOf(made[0]));
      offer.exposures.push_back(std::move(exposure));
    }
  }
  append(head_, bytesOf(wire::Rts{source.size(), static_cast<uint32_t>(offer.exposures.size()),
                                  wire::TransferMode::Offered}));
  append(head_, regions);
  spareBytes -= regions.size();
}

bool Transfer::lends(const SourceCursor& cursor) const {
  return cursor.here().size() >= outbox_.thresholds_.zeroCopyBytes;
}

// Copying stops short of the next piece that can be lent, as a large message's second segment can.
size_t Transfer::bytesToCopy(SourceCursor ahead, size_t mostBytes) const {
  size_t sizeBytes = 0;
  for (; sizeBytes < mostBytes && !ahead.here().empty(); ahead.skip(ahead.here().size())) {
    if (lends(ahead)) return sizeBytes;
    sizeBytes += ahead.here().size();
  }
  return mostBytes;
}

Transfer::Written Transfer::writeFrame(FrameTag tag, Bytes head, SourceCursor& cursor, size_t sizeBytes,
                                       bool lend) {
  if (lend) {
    const Link::Outcome outcome = writer_.sendZcopy(tag, head, cursor.here().first(sizeBytes), *this);
    if (outcome == Link::Outcome::NoRoom) return Written::NoRoom;
    if (outcome == Link::Outcome::Started) ++lentFrames_;
    cursor.skip(sizeBytes);
    return Written::Yes;
  }
  std::byte* room = writer_.claim(head.size() + sizeBytes);
  if (room == nullptr) return Written::NoRoom;
  writer_.fill(room, head);
  if (Status status = writer_.fill({room + head.size(), sizeBytes}, cursor); !status) {
    send_.status_ = std::move(status);
    return Written::PackingFailed;
  }
  writer_.commit(tag, {room, head.size() + sizeBytes});
  return Written::Yes;
}

Outbox::Emitted Transfer::emitFrame() {
  const bool first = send_.number_ == 0;
  const Bytes head = first ? Bytes(head_) : Bytes();
  const size_t roomBytes = outbox_.thresholds_.maxFrameBytes - head.size();
  const bool lend = roomBytes > 0 && lends(eager_);
  const size_t sizeBytes = std::min<uint64_t>(roomBytes, lend ? eager_.here().size() : eager_.left());
  const uint32_t cost = wire::creditCost(head.size() + sizeBytes, first ? rtsCount_ : 0);
  if (!outbox_.credit_.covers(cost)) return Outbox::Emitted::NoCredit;

  const bool sync = send_.sync || hasOpenOffers();
  const wire::Prefix prefix = writer_.receipts().prefix(send_.header.size());
  ByteWriter(head_.data()).write(prefix);
  const FrameTag tag = first ? wire::messageTag(send_.handler) | wire::kExtended | (sync ? wire::kSync : 0)
                             : wire::fragmentTag(eagerPart_);
  const Written written = writeFrame(tag, head, eager_, sizeBytes, lend);
  if (written != Written::Yes)
    return written == Written::NoRoom ? Outbox::Emitted::NoRoom : Outbox::Emitted::All;

  outbox_.credit_.take(cost);
  if (eager_.left() == 0 && fragmentedParts_.any()) startNextFragmented();
  if (first) {
    writer_.receipts().sent(prefix.creditUnits);
    ++outbox_.sent_;
    outbox_.markStarted(send_, sync);
    outbox_.index(send_);
    countMessage(head.size() + sizeBytes, lend);
  }
  return eager_.left() == 0 ? Outbox::Emitted::All : Outbox::Emitted::Some;
}

void Transfer::countMessage(size_t frameBytes, bool lent) const {
  Counters& counters = writer_.loop().counters();
  const bool isShort = frameBytes <= outbox_.thresholds_.maxShortBytes;
  ++(hasOpenOffers() ? counters.rendezvousMessages
     : lent          ? counters.zcopyMessages
     : isShort       ? counters.shortMessages
                     : counters.bcopyMessages);
  if (eager_.left() > 0) ++counters.fragmentedMessages;

  uint64_t allBytes = send_.payload.size();
  uint64_t offeredBytes = 0;
  for (const Attachment& attachment : send_.attachments) allBytes += attachment.data.size();
  for (const Offer& offer : offers_) offeredBytes += offer.cursor.left();
  SentBytes& sent = outbox_.sentBytes_;
  sent.rendezvous += offeredBytes;
  (lent ? sent.zcopy : isShort ? sent.shortEager : sent.bcopy) += allBytes - offeredBytes;
}

bool Transfer::onCts(const wire::Cts& pull) {
  const auto offer =
      std::find_if(offers_.begin(), offers_.end(), [&](const Offer& o) { return o.part == pull.part; });
  if (offer == offers_.end() || stopped_) return true;
  SourceCursor& cursor = offer->cursor;
  if (pull.from > pull.upTo || pull.upTo < offer->granted || pull.upTo > cursor.offset() + cursor.left())
    return false;
  // The receiver may have read some of it before it had to give that up.
  if (pull.from > cursor.offset()) cursor.skip(pull.from - cursor.offset());
  offer->granted = pull.upTo;
  outbox_.enter(*offer);
  return true;
}

Contender::Turn Transfer::sendChunk(Offer& offer) {
  SourceCursor& cursor = offer.cursor;
  if (cursor.offset() == offer.granted) return Contender::Turn::Done;
  const bool lend = lends(cursor);
  const size_t mostBytes = lend ? std::min(writer_.link().limits().maxChunkBytes, cursor.here().size())
                                : bytesToCopy(cursor, outbox_.thresholds_.maxFrameBytes - kChunkHeadBytes);
  const auto head = wire::ChunkHead::of(send_.number_, offer.part, cursor.offset());
  const size_t sizeBytes = std::min<uint64_t>(mostBytes, offer.granted - cursor.offset());
  const Written written = writeFrame(wire::tagOf(wire::Kind::Chunk), bytesOf(head), cursor, sizeBytes, lend);
  if (written == Written::Yes) {
    writer_.loop().counters().bytesStreamed += sizeBytes;
    return Contender::Turn::Again;
  }
  if (written == Written::NoRoom) return Contender::Turn::Blocked;
  outbox_.withdraw(send_, Urgency::Agreed);
  return Contender::Turn::Done;
}

void Transfer::closeOffer(uint32_t part) {
  offers_.remove_if([&](const Offer& offer) { return offer.part == part; });
}

void Transfer::closeOffers() { offers_.clear(); }

void Transfer::stop(Urgency urgency) {
  stopped_ = true;
  for (Offer& offer : offers_) offer.unlink();
  if (!writer_.isOpen() || writer_.link().limits().revokesFreely || urgency == Urgency::Now ||
      send_.number_ == 0) {
    if (writer_.isOpen() && lentFrames_ > 0) writer_.link().abandon(*this);
    lentFrames_ = 0;
    closeOffers();
  } else if (!running()) {
    writer_.loop().startTimer(*this, writer_.loop().options().graceTime);
  }
}

void Transfer::onComplete(const Status& status) {
  if (!status) return outbox_.control_.fail(status.error());
  --lentFrames_;
  outbox_.settle(send_);
}

void Transfer::run() {
  outbox_.control_.fail(Error(ErrorCode::Disconnected,
                              concat("the peer did not let go of a cancelled transfer within graceTime (",
                                     formatDuration(writer_.loop().options().graceTime), ")")));
}

}  // namespace errand::detail
