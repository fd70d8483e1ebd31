#include <errand/protocols/receive/chunk_window.h>

namespace errand::detail {
namespace {

// The least window while other messages share the connection, and while none does.
constexpr uint64_t kSharedBytes = 512 << 10;
constexpr uint64_t kUnsharedBytes = 4 << 20;
// It counts as shared until this much has come since the last such message.
constexpr uint64_t kSharedForBytes = 32 << 20;
// Longer than a peer takes to wake, so that only a path's own delay counts.
constexpr Duration kIdleTime = std::chrono::microseconds(250);
constexpr uint64_t kShrinkDivisor = 16;
// A busy process at either end looks like an idle path. So the window grows only to what the shortest round
// trip holds at this rate, which is about 100 Gbit/s.
constexpr uint64_t kMostBytesPerNanosecond = 12;

}  // namespace

uint64_t ChunkWindow::sizeBytes() const {
  const uint64_t leastBytes = receivedBytes_ < sharedUntil_ ? kSharedBytes : kUnsharedBytes;
  return std::min(writer_.loop().options().streamWindowBytes, std::max(leastBytes, grownBytes_));
}

void ChunkWindow::update(uint64_t otherMessages) {
  if (std::exchange(otherMessages_, otherMessages) != otherMessages)
    sharedUntil_ = receivedBytes_ + kSharedForBytes;
  const uint64_t windowBytes = sizeBytes();
  if (limitBytes_ - receivedBytes_ > windowBytes - windowBytes / 4) return;
  if (!probe_) probe_ = {limitBytes_, writer_.loop().recentTime()};
  limitBytes_ = receivedBytes_ + windowBytes;
  writer_.sendControl(wire::Kind::Window, bytesOf(wire::Window{limitBytes_}));
}

bool ChunkWindow::onChunk(const wire::ChunkHead& head, bool startsChunk, size_t sizeBytes) {
  if (sizeBytes > limitBytes_ - receivedBytes_) return false;
  const TimePoint now = writer_.loop().recentTime();
  const Duration idleTime = now - std::exchange(receivedAt_, now);
  if (probe_ && receivedBytes_ + sizeBytes > probe_->limitBytes)
    roundTrip_ = std::min<Duration>(roundTrip_, now - std::exchange(probe_, {})->liftedAt);
  if (startsChunk && head.has(wire::ChunkHead::kCrowded)) ++crowdedChunks_;
  if (startsChunk && head.has(wire::ChunkHead::kWaited) && idleTime > kIdleTime) {
    grownBytes_ = std::min(2 * this->sizeBytes(), roundTrip_.count() * kMostBytesPerNanosecond);
    shrinksAt_ = receivedBytes_ + 2 * grownBytes_;
  } else if (receivedBytes_ >= shrinksAt_) {
    grownBytes_ -= grownBytes_ / kShrinkDivisor;
    shrinksAt_ = receivedBytes_ + grownBytes_;
  }
  receivedBytes_ += sizeBytes;
  return true;
}

}  // namespace errand::detail
