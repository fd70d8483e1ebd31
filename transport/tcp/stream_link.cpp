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
constexpr uint32_t kFramesPerClock = 32;
constexpr Duration kLongTurn = std::chrono::microseconds(4);

}  // namespace

StreamLink::StreamLink(StreamPoller& poller, std::unique_ptr<ByteStream> stream)
    : poller_(poller),
      loop_(poller.loop()),
      stream_(std::move(stream)),
      reader_(loop_.blocks(), poller.buffer()),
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

[[gnu::hot]] std::byte* StreamLink::claim(size_t sizeBytes) {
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

[[gnu::hot]] void StreamLink::commit(FrameTag tag, size_t sizeBytes) {
  writer_.commit(tag, sizeBytes);
  loop_.atTurnEnd(flushJob_);
  if (++framesUnwritten_ % kFramesPerClock == 0) [[unlikely]]
    writeIfTurnIsLong();
}

// If all pipelined calls left in one write, each side would sit idle while the other worked on them.
void StreamLink::writeIfTurnIsLong() {
  const TimePoint now = loop_.now();
  if (framesUnwritten_ == kFramesPerClock) batchBegan_ = now;
  if (now - batchBegan_ < kLongTurn || streamFull_) return;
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

void StreamLink::watchReadable(bool watch) {
  if (const Status status = stream_->needReadable(watch); !status) failSoon(status.error());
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
  framesUnwritten_ = 0;
  if (streamFull_ || !writeQueued()) return;
  while (Completion* completion = writer_.takeCompleted()) completion->onComplete({});
  if (stream_ && writer_.queuedBytes() < kMaxQueuedBytes && std::exchange(sinkWantsRoom_, false))
    sink_->onRoom();
}

[[gnu::hot]] bool StreamLink::receive(size_t enoughFrames) {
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
  if (total > 0 && active_) poller_.onReceived(*this);
  return total > 0;
}

// The peer's last words, such as why it is leaving, may still be waiting.
void StreamLink::failAfterReading() {
  drain();
  if (stream_) sink_->onLinkFailed(writeStatus_.error());
}

void StreamLink::sendLast(FrameTag tag, Bytes frame) {
  sentLast_ = true;
  if (!stream_ || !writeStatus_) return;
  try {
    copyBytes(writer_.claim(frame.size()), frame);
    commit(tag, frame.size());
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
  poller_.onClosed(*this);
  stream_.reset();
  reader_.stop();
  writer_.clear();
  flushJob_.unlink();
  failJob_.unlink();
  if (std::exchange(active_, false)) loop_.countLinksOnDescriptors(-1);
}

}  // namespace errand::detail
