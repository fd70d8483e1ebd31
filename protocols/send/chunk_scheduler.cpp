#include <errand/protocols/send/chunk_scheduler.h>

#include <errand/protocols/send/offer.h>

namespace errand::detail {
namespace {

// A link that always has room would otherwise keep the loop from its jobs for a whole window.
constexpr uint64_t kBytesBetweenPauses = 4 << 20;
constexpr uint64_t kPartTurnBytes = 512 << 10;

}  // namespace

void ChunkScheduler::enter(Offer& offer) {
  if (!offer.Listed<ChunkScheduler>::linked()) ready_.pushBack(offer);
  outbox_.enter(*this);
}

bool ChunkScheduler::onWindow(const wire::Window& window) {
  if (window.limitBytes < limitBytes_) return false;
  limitBytes_ = window.limitBytes;
  if (!ready_.empty()) outbox_.enter(*this);
  return true;
}

void ChunkScheduler::close() {
  Contender::unlink();
  Job::unlink();
}

Contender::Turn ChunkScheduler::takeTurn() {
  if (ready_.empty()) return Turn::Done;
  if (sentBytes_ == limitBytes_) {
    waited_ = true;
    return Turn::Done;
  }
  if (sentBytes_ - sentAtPause_ >= kBytesBetweenPauses) {
    outbox_.writer_.loop().post(*this);
    return Turn::Done;
  }
  Offer& offer = *ready_.popFront();
  const uint64_t flags =
      (waited_ ? wire::ChunkHead::kWaited : 0) | (ready_.empty() ? 0 : wire::ChunkHead::kCrowded);
  const Offer::Sent sent = offer.sendChunk(limitBytes_ - sentBytes_, flags);
  if (sent.noRoom) {
    ready_.pushFront(offer);
    return Turn::Blocked;
  }
  sentBytes_ += sent.sizeBytes;
  waited_ = false;
  // A turn outlasts a cut by the window or the link, so that pages arrive whole and in order.
  turnBytes_ += sent.sizeBytes;
  if (!sent.hasMore || turnBytes_ >= kPartTurnBytes) turnBytes_ = 0;
  if (sent.hasMore) turnBytes_ > 0 ? ready_.pushFront(offer) : ready_.pushBack(offer);
  return Turn::Again;
}

void ChunkScheduler::run() {
  sentAtPause_ = sentBytes_;
  outbox_.enter(*this);
}

}  // namespace errand::detail
