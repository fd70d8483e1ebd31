#include <errand/transport/rdma/path_trial.h>

#include <errand/transport/base/text.h>
#include <errand/transport/rdma/device_context.h>
#include <errand/transport/rdma/neighbours.h>

namespace errand::detail {
namespace {

// This leaves room for one lost packet.
constexpr Duration kFairPatience = std::chrono::seconds(1);

}  // namespace

Duration PathTrial::patience() const {
  const Duration whole = sendQueue_->context().loop().options().connectTimeout;
  return std::clamp<Duration>(kFairPatience, whole / 10, whole / 5);
}

bool PathTrial::readyToConnect(Bytes peerAddress) {
  const auto peer = ByteReader(peerAddress).read<PortAddress>();
  const bool first = lookUpEnds_ == kNever;
  if (sendQueue_ == nullptr || !neighbourIsUnknown(path_.route, peer, first)) return true;
  const TimePoint now = sendQueue_->context().loop().now();
  if (first) lookUpEnds_ = now + std::min<Duration>(patience(), std::chrono::seconds(3));
  if (now < lookUpEnds_) return false;
  neighbour_ = Error(ErrorCode::Disconnected,
                     concat(path_.route.describe(), " finds no neighbour on the way to ", peer.describe()));
  return true;
}

Status PathTrial::connect(Bytes peerAddress) {
  if (!neighbour_) return neighbour_;
  if (!sendQueue_->status()) return sendQueue_->status();
  if (Status status = sendQueue_->queuePair().connect(peerAddress); !status || failures_ == nullptr)
    return status;
  sendQueue_->push({.work = {.kind = Work::Kind::Write, .signalled = true}});
  sendQueue_->context().loop().startTimer(*this, patience());
  return {};
}

void PathTrial::run() {
  // This loop may be what was slow.
  while (sendQueue_->succeeded() < kSteps && sendQueue_->context().path().pollSends()) {
  }
  if (sendQueue_->succeeded() >= kSteps) return;
  hasty_ = sendQueue_->status() && patience() < kFairPatience;
  sendQueue_->fail(Error(ErrorCode::Disconnected,
                         concat(path_.name(), " carried no frame of ", path_.route.address.mtuBytes(),
                                " bytes within ", formatDuration(patience()))));
}

bool PathTrial::blame(const Error& error) {
  if (failures_ == nullptr || sendQueue_ == nullptr || error.code() != ErrorCode::Disconnected ||
      sendQueue_->succeeded() >= kSteps) {
    return false;
  }
  // Ethernet without jumbo frames is the usual cause, and takes 1024 bytes.
  const uint8_t tried = path_.route.address.mtu;
  const uint8_t mtu = sendQueue_->succeeded() == 0 ? 0 : std::min<uint8_t>(tried - 1, IBV_MTU_1024);
  Loop& loop = sendQueue_->context().loop();
  const TimePoint now = loop.now();
  const Options& options = loop.options();
  // A hasty verdict lasts only long enough for this handshake to go on to another pair.
  const Duration memory = hasty_ ? std::min<Duration>(options.rdmaRetryTime, options.connectTimeout)
                                 : Duration(options.rdmaRetryTime);
  failures_->note(path_, {after(now, memory), mtu, error.message()}, now);
  ++loop.counters().rdmaPathFailures;
  return true;
}

}  // namespace errand::detail
