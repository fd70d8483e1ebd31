#include <errand/transport/tcp/stream_link.h>

#include <algorithm>

namespace errand::detail {
namespace {

constexpr size_t kMaxQueuedBytes = 512 << 10;
// Larger writes are faster, and chunks that are lent take no memory unless they are abandoned.
constexpr size_t kMaxQueuedBytesForChunks = 2 << 20;
constexpr size_t kMaxBytesPerTurn = 1 << 20;
constexpr int kMaxReadsPerTurn = 64;
// Frames leave before the end of a turn once making them has taken longer than a write would.
constexpr uint32_t kFramesPerLook = 32;
constexpr Duration kLongTurn = std::chrono::microseconds(4);
// After this many turns that each sent one frame, the next does not wait for company.
constexpr uint32_t kLonelyFramesOfADialogue = 16;

}  // namespace

StreamLink::StreamLink(StreamHub& hub, std::unique_ptr<ByteStream> stream)
    : hub_(hub),
      loop_(hub.loop_),
      stream_(std::move(stream)),
      reader_(loop_.blocks(), {hub.buffer_.get(), FrameReader::kSharedBytes}),
      writer_(loop_.blocks()) {
  limits_.maxShortBytes = 256;
  limits_.maxFrameBytes = kMaxFrameLimitBytes;
  limits_.maxChunkBytes = 512 << 10;
  limits_.zeroCopyBytes = 16 << 10;
  limits_.streamedRendezvousBytes = 256 << 10;
}

void StreamLink::activate() {
  active_ = true;
  loop_.countLinksOnDescriptors(1);
}

bool StreamLink::nextLeavesAtOnce() const {
  return isLikely(framesInTurn_ == 0) && isLikely(lonelyFrames_ == kLonelyFramesOfADialogue);
}

[[gnu::hot, gnu::flatten]] std::byte* StreamLink::claim(size_t sizeBytes) {
  if (isUnlikely(!nextLeavesAtOnce()) || isUnlikely(hub_.lastHeard_ != this) ||
      isUnlikely(writer_.queuedBytes() > 0) || isUnlikely(!writeStatus_) ||
      isUnlikely(sizeBytes > sizeof hub_.loneFrame_ - sizeof(StreamFrameHeader)))
    return claimInQueue(sizeBytes);
  claimedLone_ = true;
  return hub_.loneFrame_ + sizeof(StreamFrameHeader);
}

std::byte* StreamLink::claimInQueue(size_t sizeBytes) {
  claimedLone_ = false;
  try {
    return hasRoom(kMaxQueuedBytes) ? writer_.claim(sizeBytes) : nullptr;
  } catch (const std::bad_alloc&) {
    // It may be a control frame, which nothing may pass.
    failSoon(currentExceptionAsError());
    return nullptr;
  }
}

bool StreamLink::hasRoom(size_t limitBytes) {
  if (writer_.queuedBytes() < limitBytes && stream_ && writeStatus_ && !sentLast_) return true;
  sinkWantsRoom_ = true;
  return false;
}

[[gnu::hot, gnu::flatten]] void StreamLink::commit(FrameTag tag, size_t sizeBytes) {
  if (!claimedLone_) [[unlikely]]
    return commitToQueue(tag, sizeBytes);
  const iovec frame{hub_.loneFrame_, sealStreamFrame(hub_.loneFrame_, tag, sizeBytes)};
  const auto taken = stream_->write({&frame, 1});
  if (!taken || *taken < frame.iov_len) keepUnwritten({hub_.loneFrame_, frame.iov_len}, taken);
  ++framesInTurn_;
  hub_.answer_ = StreamHub::Answer::Asked;
  loop_.atTurnEnd(flushJob_);
}

void StreamLink::keepUnwritten(Bytes frame, const Result<size_t>& taken) {
  if (!taken) return failSoon(taken.error());
  try {
    writer_.append(frame.subspan(*taken));
  } catch (const std::bad_alloc&) {
    // Part of the frame may have left, so nothing can follow it.
    failSoon(currentExceptionAsError());
  }
}

void StreamLink::commitToQueue(FrameTag tag, size_t sizeBytes) {
  writer_.commit(tag, sizeBytes);
  loop_.atTurnEnd(flushJob_);
  const bool atOnce = nextLeavesAtOnce();
  ++framesInTurn_;
  if (atOnce) {
    writeQueued();
  } else if (++framesUnwritten_ % kFramesPerLook == 0) [[unlikely]] {
    writeIfTurnIsLong();
  }
}

// Otherwise a pipeline becomes one batch, on which the two sides work by turns.
void StreamLink::writeIfTurnIsLong() {
  const TimePoint now = loop_.now();
  if (framesUnwritten_ == kFramesPerLook) firstLook_ = now;
  if (now - firstLook_ < kLongTurn || streamFull_) return;
  framesUnwritten_ = 0;
  writeQueued();
}

[[gnu::hot]] bool StreamLink::writeQueued() {
  while (!streamFull_ && writeStatus_ && writer_.queuedBytes() > 0) {
    const auto tookAll = writer_.writeTo(*stream_);
    if (tookAll) {
      streamFull_ = !*tookAll;
    } else {
      failSoon(tookAll.error());
    }
  }
  if (writeStatus_) stream_->wantWritable(streamFull_);
  return writeStatus_.ok();
}

void StreamLink::needReadable(bool needed) {
  if (const Status status = stream_->needReadable(needed); !status) failSoon(status.error());
}

void StreamLink::failSoon(const Error& error) {
  if (writeStatus_) writeStatus_ = error;
  loop_.post(failJob_);
}

Link::Outcome StreamLink::sendZcopy(FrameTag tag, Bytes head, Bytes body, Completion& completion) {
  if (!hasRoom((tag & kChunkBit) != 0 ? kMaxQueuedBytesForChunks : kMaxQueuedBytes)) return Outcome::NoRoom;
  writer_.lend(tag, head, body, completion);
  loop_.atTurnEnd(flushJob_);
  return Outcome::Started;
}

void StreamLink::onWritable() {
  streamFull_ = false;
  flush();
}

[[gnu::hot]] void StreamLink::flush() {
  lonelyFrames_ =
      std::exchange(framesInTurn_, 0) == 1 ? std::min(lonelyFrames_ + 1, kLonelyFramesOfADialogue) : 0;
  framesUnwritten_ = 0;
  if (streamFull_ || !writeQueued()) return;
  while (Completion* completion = writer_.takeCompleted()) completion->onComplete({});
  if (stream_ && writer_.queuedBytes() < kMaxQueuedBytes && std::exchange(sinkWantsRoom_, false))
    sink_->onRoom();
}

[[gnu::hot, gnu::flatten]] void StreamLink::onReadable() { receive(false); }

bool StreamLink::receive(bool idleAfter) {
  const FrameReader::Lone lone = reader_.readLone(*stream_, sink_, idleAfter);
  if (lone != FrameReader::Lone::HandedOver) [[unlikely]]
    return lone == FrameReader::Lone::Other && receiveMany(FrameReader::kFramesPerRead / 2);
  if (active_) [[likely]]
    hub_.heard(*this);
  return true;
}

[[gnu::flatten]] bool StreamLink::receiveMany(size_t enoughFrames) {
  size_t total = 0, frames = 0;
  for (int reads = 0; reads < kMaxReadsPerTurn && total < kMaxBytesPerTurn && stream_; ++reads) {
    const auto progress = reader_.readFrom(*stream_, sink_);
    if (!progress) {
      if (stream_) sink_->onLinkFailed(progress.error());
      return true;
    }
    total += progress->sizeBytes;
    frames += progress->frames;
    if (!progress->mayBeMore || frames >= enoughFrames) break;
  }
  if (total > 0 && active_) hub_.heard(*this);
  return total > 0;
}

// The peer's last words, such as why it is leaving, may still be waiting.
void StreamLink::failAfterReading() {
  drain();
  if (stream_) sink_->onLinkFailed(writeStatus_.error());
}

void StreamLink::sendLast(FrameTag tag, Bytes frame) {
  sentLast_ = true;
  lonelyFrames_ = 0;  // A lone frame does not ask for room.
  if (!stream_ || !writeStatus_) return;
  try {
    copyBytes(writer_.claim(frame.size()), frame);
    commitToQueue(tag, frame.size());
  } catch (const std::bad_alloc&) {
    failSoon(currentExceptionAsError());
  }
}

void StreamLink::reopen() {
  sentLast_ = false;
  if (stream_) loop_.atTurnEnd(flushJob_);
}

bool StreamLink::handOver(Link& next) {
  if (writer_.queuedBytes() > 0) return false;
  while (Completion* completion = writer_.takeCompleted()) completion->onComplete({});
  next.expectChunks(reader_.expectsChunks());
  return true;
}

void StreamLink::close() {
  if (!stream_) return;
  // One try for what is queued, which may tell the peer why.
  if (writeStatus_ && writer_.queuedBytes() > 0) (void)writer_.writeTo(*stream_);
  if (hub_.lastHeard_ == this) {
    loop_.endHostWatch(hub_);
    hub_.lastHeard_ = nullptr;
    hub_.readsInRun_ = 0;
  }
  stream_.reset();
  reader_.stop();
  writer_.clear();
  flushJob_.unlink();
  failJob_.unlink();
  if (std::exchange(active_, false)) loop_.countLinksOnDescriptors(-1);
}

}  // namespace errand::detail
