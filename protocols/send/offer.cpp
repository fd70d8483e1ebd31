#include <errand/protocols/send/offer.h>

#include <errand/protocols/send/transfer.h>

namespace errand::detail {

Offer::Offer(Transfer& transfer, Outbox& outbox, uint32_t part, const Source& memory,
             std::shared_ptr<const BulkData> data)
    : transfer_(transfer),
      outbox_(outbox),
      part_(part),
      relayed_(data && data->relayed),
      supply_(outbox.writer_.loop(), memory, std::move(data), *this),
      readable_(outbox.writer_.link().remoteReads() != nullptr && supply_.suitsRemoteAccess()) {}

void Offer::exposeFirst(const SharedBuffer* owner, size_t maxRegions, std::vector<RemoteRegion>& regions) {
  if (!readable_ || maxRegions == 0) return;
  if (Supply::Ready ready = supply_.at(0); ready.sizeBytes > 0)
    expose(0, std::move(ready), {.pieces = {}, .owner = owner, .maxRegions = maxRegions}, regions);
}

uint64_t Offer::expose(uint64_t offset, Supply::Ready ready, Exposure exposure,
                       std::vector<RemoteRegion>& regions) {
  const auto nextPiece = [&] {
    const Bytes piece = ready.cursor.piece().first(std::min(ready.cursor.piece().size(), ready.sizeBytes));
    ready.cursor.skip(piece.size());
    ready.sizeBytes -= piece.size();
    return piece;
  };
  const Bytes first = nextPiece();
  std::vector<Bytes> pieces;
  if (ready.sizeBytes > 0) pieces.push_back(first);
  while (ready.sizeBytes > 0 && pieces.size() < wire::kMaxRegionsPerBatch) pieces.push_back(nextPiece());
  exposure.pieces = pieces.empty() ? std::span(&first, 1) : std::span<const Bytes>(pieces);
  exposure.device = supply_.device();
  auto grant = outbox_.writer_.link().remoteReads()->expose(exposure, regions);
  if (!grant) return 0;
  uint64_t sizeBytes = 0;
  for (const RemoteRegion& region : regions) sizeBytes += region.sizeBytes;
  grants_.push({std::move(ready.holder), std::move(grant), offset + sizeBytes});
  return sizeBytes;
}

void Offer::dropGrants(uint64_t offset) {
  while (!grants_.empty() && grants_.front().end <= offset) transfer_.revoke(grants_.pop());
}

bool Offer::onCts(const wire::Cts& cts) {
  if (stopped_) return true;
  const bool wantsKeys = cts.wantsKeys != 0;
  if (wantsKeys && (sendsChunks_ || !readable_ || cts.round < round_ || cts.round > wire::kMaxRounds))
    return false;
  if (wantsKeys ? cts.round != round_ : !sendsChunks_) {
    round_ = cts.round;
    sendsChunks_ = !wantsKeys;
    refusedKeys_ = false;
    asked_.clear();
    askedUpTo_ = 0;
    dropGrants();
    if (sendsChunks_) supply_.bringToHost();
  }
  if (cts.from > cts.upTo || cts.upTo > size() || cts.doneUpTo > size()) return false;
  if (cts.doneUpTo > doneUpTo_) {
    doneUpTo_ = cts.doneUpTo;
    dropGrants(doneUpTo_);
    supply_.release(doneUpTo_);
    transfer_.noteActivity();
  }
  if (cts.from < cts.upTo) {
    if (cts.from < askedUpTo_ || asked_.size() == wire::kMaxAskedRanges) return false;
    asked_.push({cts.from, cts.upTo - cts.from});
    askedUpTo_ = cts.upTo;
    supply_.want(cts.from, cts.upTo);
    transfer_.noteActivity();
  }
  serve();
  return true;
}

void Offer::onAnnounced() {
  if (!supply_.status()) outbox_.writer_.loop().atTurnEnd(*this);
}

void Offer::run() {
  // A message is not given up before it has left, since it may be a reply that the peer awaits.
  if (stopped_ || transfer_.message() == 0) return;
  if (const Status status = supply_.status(); !status) return transfer_.failSource(part_, status.error());
  serve();
}

void Offer::serve() {
  if (nextBytes().sizeBytes == 0) return;
  if (sendsChunks_) return outbox_.chunks_.enter(*this);
  outbox_.enter(*this);
}

Supply::Ready Offer::nextBytes() {
  if (asked_.empty()) return {};
  Supply::Ready ready = supply_.at(asked_.front().offset);
  ready.sizeBytes = std::min(ready.sizeBytes, asked_.front().sizeBytes);
  return ready;
}

void Offer::markServed(uint64_t sizeBytes) {
  ByteRange& range = asked_.front();
  range = {range.offset + sizeBytes, range.sizeBytes - sizeBytes};
  if (range.sizeBytes == 0) asked_.pop();
  transfer_.noteActivity();
}

Contender::Turn Offer::takeTurn() try {
  if (sendsChunks_ || refusedKeys_ || grants_.size() >= wire::kMaxKeyBatches) return Turn::Done;
  // So at most one of these frames waits for room.
  if (outbox_.writer_.blocked()) return Turn::Blocked;
  Supply::Ready ready = nextBytes();
  if (ready.sizeBytes == 0) return Turn::Done;
  const uint64_t offset = asked_.front().offset;
  std::vector<RemoteRegion> regions;
  const uint64_t sizeBytes =
      expose(offset, std::move(ready), {.pieces = {}, .maxRegions = wire::kMaxRegionsPerBatch}, regions);
  if (sizeBytes > 0) markServed(sizeBytes);
  // What the link is short of may come back as the receiver finishes with earlier keys.
  if (sizeBytes == 0 && !grants_.empty()) return Turn::Done;
  refusedKeys_ = sizeBytes == 0;
  ByteVector frame;
  append(frame, bytesOf(wire::KeysHead{transfer_.message(), part_, round_, offset}));
  append(frame, std::as_bytes(std::span(regions)));
  outbox_.writer_.sendControl(wire::Kind::Keys, frame);
  return Turn::Again;
} catch (const std::bad_alloc&) {
  transfer_.failSource(part_, currentExceptionAsError());
  return Turn::Done;
}

Offer::Sent Offer::sendChunk(uint64_t mostBytes, uint64_t flags) {
  Supply::Ready ready = nextBytes();
  if (ready.sizeBytes == 0) return {};
  const uint64_t offset = asked_.front().offset;
  const Result<uint64_t> sent =
      transfer_.writeChunk(wire::ChunkHead::of(transfer_.message(), part_, offset, flags), ready,
                           std::min(mostBytes, ready.sizeBytes));
  if (!sent) {
    transfer_.failSource(part_, sent.error());
    return {};
  }
  if (*sent == 0) return {.noRoom = true};
  markServed(*sent);
  supply_.release(offset + *sent);
  return {.sizeBytes = *sent, .hasMore = nextBytes().sizeBytes > 0};
}

void Offer::stop() {
  stopped_ = true;
  Listed<ChunkScheduler>::unlink();
  Contender::unlink();
}

}  // namespace errand::detail
