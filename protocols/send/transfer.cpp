#include <errand/protocols/send/transfer.h>

#include <errand/transport/base/text.h>
#include <errand/transport/memory/buffer_pool.h>

namespace errand::detail {

Transfer::Transfer(Outbox& outbox, Send& send) : outbox_(outbox), writer_(outbox.writer_), send_(send) {
  const bool rendezvous = send.protocol == Protocol::Rendezvous ||
                          (send.protocol == Protocol::Auto && wantsRendezvous(send.payload));
  rtsCount_ = std::min(send.attachments.size(), wire::kMaxFramedAttachments) + (rendezvous ? 1 : 0);
  head_.resize(sizeof(wire::Prefix));
  append(head_, send.header);
  head_.resize(roundUp(head_.size(), 8));
  append(head_, bytesOf(wire::Extent{send.payload.size(), static_cast<uint32_t>(send.attachments.size()),
                                     rendezvous}));

  // Keys and inline bytes take what the frame has left. A part for which nothing is left goes in fragments,
  // or waits to be asked for.
  size_t spareBytes = outbox.thresholds_.maxFrameBytes - head_.size() - rtsCount_ * sizeof(wire::Rts);
  if (rendezvous) {
    addRts(addOffer(0, send.payload, send.devicePayload_), nullptr, spareBytes);
  } else {
    eager_ = SourceCursor(send.payload);
  }
  // A batch that is too large for fragments needs a round trip anyway, and they would get round the window.
  uint64_t smallBytes = 0;
  for (const Attachment& attachment : send.attachments)
    smallBytes += attachment.size() < wire::kMaxFragmentedBytes ? attachment.size() : 0;
  isBatch_ = smallBytes > wire::kMaxFragmentedBytes;
  uint32_t part = 0;
  for (const Attachment& attachment : send.attachments) addAttachment(++part, attachment, spareBytes);
}

void Transfer::addAttachment(uint32_t part, const Attachment& attachment, size_t& spareBytes) {
  const Source data = attachment.memory();
  if (part > wire::kMaxFramedAttachments) {
    addOffer(part, data, attachment.more);
    return;
  }
  const bool small = attachment.size() == 0 || (attachment.isAtHand() && !wantsRendezvous(data));
  const bool fragments = small && mayFragment(data.size());
  // Inline bytes save a frame, and cost two more copies.
  if (small && data.size() <= spareBytes &&
      (data.size() < writer_.link().limits().fragmentedBytes || !fragments)) {
    addInlineRts(data, spareBytes);
  } else if (fragments) {
    append(head_, bytesOf(wire::Rts{data.size(), 0, wire::TransferMode::Fragmented}));
    addFragmented(part, data.size());
  } else {
    const bool lendable = attachment.owned && !attachment.more;
    addRts(addOffer(part, data, attachment.more), lendable ? &attachment.data : nullptr, spareBytes);
  }
}

bool Transfer::wantsRendezvous(const Source& source) const {
  const Thresholds& thresholds = outbox_.thresholds_;
  if (!SourceCursor::suitsRemoteAccess(source)) return source.size() >= thresholds.streamedRendezvousBytes;
  return source.size() >= thresholds.unsharedRendezvousBytes ||
         (source.size() >= thresholds.rendezvousBytes && touchesBuffer(source));
}

bool Transfer::touchesBuffer(const Source& source) const {
  RemoteReads* reads = writer_.link().remoteReads();
  for (SourceCursor at(source); at.left() > 0; at.skip(at.here().size())) {
    if (writer_.loop().buffers().arenaOffset(at.here())) return true;
    if (reads != nullptr && reads->keepsRegistered(at.here())) return true;
  }
  return false;
}

// That saves a round trip. It holds credit until it is taken, so it may use only a quarter of that.
bool Transfer::mayFragment(uint64_t sizeBytes) const {
  const CreditWindow& credit = outbox_.credit_;
  const uint64_t totalBytes = fragmentedBytes_ + sizeBytes;
  return !isBatch_ && totalBytes <= wire::kMaxFragmentedBytes &&
         credit.availableUnits() >= wire::creditCost(totalBytes) + credit.sizeUnits() / 4 * 3;
}

void Transfer::addFragmented(uint32_t part, uint64_t sizeBytes) {
  fragmentedParts_.set(part);
  fragmentedBytes_ += sizeBytes;
}

void Transfer::startNextFragmented() {
  while (!fragmentedParts_[eagerPart_]) ++eagerPart_;
  fragmentedParts_.reset(eagerPart_);
  eager_ = SourceCursor(send_.attachments[eagerPart_ - 1].memory());
}

void Transfer::addInlineRts(const Source& source, size_t& spareBytes) {
  append(head_, bytesOf(wire::Rts{source.size(), 0, wire::TransferMode::Inline}));
  for (SourceCursor at(source); at.left() > 0; at.skip(at.here().size())) append(head_, at.here());
  head_.resize(roundUp(head_.size(), 8));
  spareBytes -= roundUp(source.size(), 8);
}

Offer& Transfer::addOffer(uint32_t part, const Source& source, std::shared_ptr<const BulkData> data) {
  offers_.resize(send_.attachments.size() + 1);
  offers_[part] = std::make_unique<Offer>(*this, outbox_, part, source, std::move(data));
  ++openOffers_;
  return *offers_[part];
}

void Transfer::addRts(Offer& offer, const SharedBuffer* owner, size_t& spareBytes) {
  std::vector<RemoteRegion> regions;
  offer.exposeFirst(owner, std::min(spareBytes / sizeof(wire::Region), wire::kMaxRegionsPerBatch), regions);
  append(head_,
         bytesOf(wire::Rts{offer.sizeWord(), static_cast<uint32_t>(regions.size()),
                           offer.readable() ? wire::TransferMode::Readable : wire::TransferMode::Offered}));
  append(head_, std::as_bytes(std::span(regions)));
  spareBytes -= regions.size() * sizeof(wire::Region);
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

Result<bool> Transfer::writeFrame(FrameTag tag, Bytes head, SourceCursor& cursor, size_t sizeBytes,
                                  const SharedBuffer* holder) {
  if (holder != nullptr) {
    // First, since the link must not be left with a frame that this cannot account for.
    lent_.makeRoom();
    const Link::Outcome outcome = writer_.sendZcopy(tag, head, cursor.here().first(sizeBytes), *this);
    if (outcome == Link::Outcome::NoRoom) return false;
    if (outcome == Link::Outcome::Started) lent_.push(*holder);
    cursor.skip(sizeBytes);
    return true;
  }
  std::byte* room = writer_.claim(head.size() + sizeBytes);
  if (room == nullptr) return false;
  copyBytes(room, head);
  if (Status status = cursor.copy({room + head.size(), sizeBytes}); !status) return status.error();
  writer_.commit(tag, {room, head.size() + sizeBytes});
  return true;
}

Outbox::Emitted Transfer::emitParts() {
  const auto rest = std::span(offers_).subspan(wire::kMaxFramedAttachments + 1 + announcedParts_);
  const size_t count =
      std::min(rest.size(), (outbox_.thresholds_.maxFrameBytes - sizeof(wire::PartsHead)) / sizeof(uint64_t));
  const size_t frameBytes = sizeof(wire::PartsHead) + count * sizeof(uint64_t);
  if (!outbox_.credit_.covers(wire::creditCost(frameBytes))) return Outbox::Emitted::NoCredit;
  std::byte* room = writer_.claim(frameBytes);
  if (room == nullptr) return Outbox::Emitted::NoRoom;
  ByteWriter out(room);
  out.write(wire::PartsHead{announcedParts_});
  for (const auto& offer : rest.first(count))
    out.write(offer->sizeWord() | (offer->readable() ? wire::kReadablePart : 0));
  writer_.commit(wire::tagOf(wire::Kind::Parts), {room, frameBytes});
  outbox_.credit_.take(wire::creditCost(frameBytes));
  announcedParts_ += count;
  return Outbox::Emitted::Some;
}

Outbox::Emitted Transfer::emitFrame() {
  if (wire::kMaxFramedAttachments + announcedParts_ < send_.attachments.size()) return emitParts();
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
  const SharedBuffer noHolder;
  const Result<bool> written = writeFrame(tag, head, eager_, sizeBytes, lend ? &noHolder : nullptr);
  if (!written) {
    send_.status_ = written.status();
    return Outbox::Emitted::All;
  }
  if (!*written) return Outbox::Emitted::NoRoom;

  outbox_.credit_.take(cost);
  if (eager_.left() == 0 && fragmentedParts_.any()) startNextFragmented();
  if (first) {
    writer_.receipts().sent(prefix.creditUnits);
    ++outbox_.sent_;
    outbox_.markStarted(send_, sync);
    outbox_.index(send_);
    countMessage(head.size() + sizeBytes, lend);
    noteActivity();
    watchForIdleness();
    for (const auto& offer : offers_) {
      if (offer) offer->onAnnounced();
    }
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
  for (const Attachment& attachment : send_.attachments) allBytes += attachment.size();
  for (const auto& offer : offers_) offeredBytes += offer ? offer->size() : 0;
  SentBytes& sent = outbox_.sentBytes_;
  sent.rendezvous += offeredBytes;
  (lent ? sent.zcopy : isShort ? sent.shortEager : sent.bcopy) += allBytes - offeredBytes;
}

bool Transfer::onCts(const wire::Cts& cts) {
  return cts.part >= offers_.size() || !offers_[cts.part] || offers_[cts.part]->onCts(cts);
}

Result<uint64_t> Transfer::writeChunk(const wire::ChunkHead& head, Supply::Ready& ready,
                                      uint64_t mostBytes) try {
  SourceCursor& cursor = ready.cursor;
  const bool lend = lends(cursor);
  const size_t sizeBytes =
      lend ? std::min({writer_.link().limits().maxChunkBytes, cursor.here().size(), mostBytes})
           : bytesToCopy(cursor, std::min(mostBytes, outbox_.thresholds_.maxFrameBytes - kChunkHeadBytes));
  const Result<bool> written = writeFrame(wire::tagOf(wire::Kind::Chunk), bytesOf(head), cursor, sizeBytes,
                                          lend ? &ready.holder : nullptr);
  if (!written) return written.error();
  if (!*written) return 0;
  writer_.loop().counters().bytesStreamed += sizeBytes;
  return sizeBytes;
} catch (const std::bad_alloc&) {
  return currentExceptionAsError();
}

void Transfer::revoke(HeldGrant grant) {
  if (!writer_.isOpen() || writer_.link().limits().revokesFreely) return;
  revoking_.grants.makeRoom();
  if (grant.grant->startRevoking(revoking_)) revoking_.grants.push(std::move(grant));
}

void Transfer::Revocations::onComplete(const Status& status) {
  if (!status) return transfer.outbox_.control_.fail(status.error());
  grants.pop();
  transfer.outbox_.settle(transfer.send_);
}

void Transfer::closeOffer(uint32_t part) {
  if (part >= offers_.size() || !offers_[part]) return;
  offers_[part]->dropGrants();
  --openOffers_;
  noteActivity();
  offers_[part].reset();
}

void Transfer::closeOffers() {
  for (uint32_t part = 0; part < offers_.size(); ++part) closeOffer(part);
}

void Transfer::stop(Urgency urgency) {
  const bool wasStopped = std::exchange(stopped_, true);
  for (const auto& offer : offers_) {
    if (offer) offer->stop();
  }
  bool atOnce = !writer_.isOpen() || writer_.link().limits().revokesFreely || urgency == Urgency::Now;
  // No peer has its keys, but the link may need time to end them. The outbox must find it if it closes first.
  if (!atOnce && send_.number_ == 0) {
    try {
      closeOffers();
      if (usesMemory()) outbox_.index(send_);
    } catch (const std::bad_alloc&) {
      atOnce = true;
    }
  }
  if (atOnce) {
    if (writer_.isOpen() && !lent_.empty()) writer_.link().abandon(*this);
    if (writer_.isOpen() && !revoking_.grants.empty()) writer_.link().abandon(revoking_);
    lent_.clear();
    revoking_.grants.clear();
    openOffers_ = 0;
    offers_.clear();
  } else if (!wasStopped) {
    writer_.loop().startTimer(*this, writer_.loop().options().graceTime);
  }
}

void Transfer::onComplete(const Status& status) {
  if (!status) return outbox_.control_.fail(status.error());
  lent_.pop();
  outbox_.settle(send_);
}

void Transfer::noteActivity() {
  if (send_.expires) activeAt_ = writer_.loop().recentTime();
}

Duration Transfer::idleLimit() const {
  return std::min<Duration>(writer_.loop().options().unfetchedTimeout, outbox_.unfetchedLimit_);
}

void Transfer::watchForIdleness() {
  if (send_.expires && !stopped_ && hasOpenOffers())
    writer_.loop().startTimerAt(*this, after(activeAt_, idleLimit()));
}

void Transfer::run() {
  Loop& loop = writer_.loop();
  if (stopped_) {
    return outbox_.control_.fail(Error(
        ErrorCode::Disconnected, concat("the peer did not let go of a cancelled transfer within graceTime (",
                                        formatDuration(loop.options().graceTime), ")")));
  }
  if (loop.now() - activeAt_ < idleLimit() || !hasOpenOffers()) return watchForIdleness();
  const bool leaving = idleLimit() < loop.options().unfetchedTimeout;
  failSource(1, leaving
                    ? Error(ErrorCode::Disconnected, "it is shutting down, and the data was left unfetched")
                    : Error(ErrorCode::DeadlineExceeded,
                            concat("the data was left unfetched for its unfetchedTimeout (",
                                   formatDuration(idleLimit()), ")")));
}

}  // namespace errand::detail
