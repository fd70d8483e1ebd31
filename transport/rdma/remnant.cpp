#include <errand/transport/rdma/remnant.h>

#include <errand/transport/rdma/hub.h>

namespace errand::detail {
namespace {

// Stands in for the event that says so, which Soft-RoCE never raises.
constexpr Duration kQuiescingTime = std::chrono::milliseconds(100);

}  // namespace

Remnant::~Remnant() {
  if (controlSocket_) controlSocket_->close();
}

void Remnant::start(bool linger) {
  lane_->setOwner(*this);
  if (controlSocket_) controlSocket_->setSink(*this);
  hub_.loop().startTimer(*this, hub_.loop().options().graceTime);
  if (!linger) stopLingering();
  service();
}

bool Remnant::stillLingers() {
  if (lingering_ && controlSocket_) controlSocket_->drain();
  service();
  return lingering_;
}

void Remnant::stopLingering() {
  if (!std::exchange(lingering_, false)) return;
  lane_->halt();
  if (controlSocket_) controlSocket_->close();
  hub_.loop().startTimer(*this, kQuiescingTime);
}

void Remnant::service() {
  lane_->post();
  const bool arrived = lane_->status() && lane_->retired() == lane_->pushed();
  if (arrived && lingering_ && controlSocket_ && notice_) controlSocket_->send(*notice_, {});
  if (arrived || !lane_->status()) stopLingering();
  if (!lingering_ && lane_->quiesced()) hub_.loop().startTimer(*this, Duration::zero());
}

void Remnant::run() {
  if (lingering_) return stopLingering();
  // Destroying a queue pair discards its completions, and the buffers that they name would be lost.
  hub_.drainReceives();
  hub_.forget(*this);
}

}  // namespace errand::detail
