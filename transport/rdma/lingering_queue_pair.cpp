#include <errand/transport/rdma/lingering_queue_pair.h>

#include <errand/transport/rdma/device_context.h>

namespace errand::detail {
namespace {

// Stands in for the event that says so, which Soft-RoCE never raises.
constexpr Duration kQuiescingTime = std::chrono::milliseconds(100);

}  // namespace

LingeringQueuePair::~LingeringQueuePair() {
  if (controlSocket_) controlSocket_->close();
}

void LingeringQueuePair::start(bool linger) {
  sendQueue_->setOwner(*this);
  if (controlSocket_) controlSocket_->setSink(*this);
  context_.loop().startTimer(*this, context_.loop().options().graceTime);
  if (!linger) stopLingering();
  service();
}

bool LingeringQueuePair::stillLingers() {
  if (lingering_ && controlSocket_) controlSocket_->drain();
  service();
  return lingering_;
}

void LingeringQueuePair::stopLingering() {
  if (!std::exchange(lingering_, false)) return;
  sendQueue_->halt();
  if (controlSocket_) controlSocket_->close();
  context_.loop().startTimer(*this, kQuiescingTime);
}

void LingeringQueuePair::service() {
  sendQueue_->post();
  const bool arrived = sendQueue_->status() && sendQueue_->retired() == sendQueue_->pushed();
  if (arrived && lingering_ && controlSocket_ && notice_) controlSocket_->send(*notice_, {});
  if (arrived || !sendQueue_->status()) stopLingering();
  if (!lingering_ && sendQueue_->quiesced()) context_.loop().startTimer(*this, Duration::zero());
}

void LingeringQueuePair::run() {
  if (lingering_) return stopLingering();
  // Destroying a queue pair discards its completions, and the buffers that they name would be lost.
  context_.drainReceives();
  context_.forget(*this);
}

}  // namespace errand::detail
