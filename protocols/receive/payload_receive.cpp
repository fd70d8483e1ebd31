#include <errand/protocols/receive/payload_receive.h>

#include <errand/protocols/receive/inbox.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

constexpr int kTicksPerTimeout = 4;

}  // namespace

PayloadReceive::PayloadReceive(Inbox& inbox, uint64_t message, uint32_t part, uint64_t sizeBytes)
    : PayloadSource(sizeBytes),
      inbox_(inbox),
      writer_(inbox.writer_),
      connection_(&inbox.owner_),
      message_(message),
      part_(part),
      unaskedBytes_(sizeBytes),
      reportedAt_(writer_.loop().lastTime()) {}

PayloadReceive::~PayloadReceive() {
  listener_ = nullptr;
  if (!ended()) abort(Error(ErrorCode::Declined, "the receiver declined the data"), Urgency::Now);
}

void PayloadReceive::keepLentBytes() {
  kept_.assign(unplaced_.begin(), unplaced_.end());
  unplaced_ = kept_;
}

void PayloadReceive::admit() {
  if (!std::exchange(held_, false)) return;
  if (sync_ && awaitsFragments()) {
    // A sender that hears it is admitted may leave, and take the last fragments with it.
    inbox_.deferred_[message_] = {.holdSent = holdSent_};
  } else if (holdSent_) {
    writer_.sendNotice(wire::Kind::Admit, message_);
  }
}

void PayloadReceive::onFetch(bool first) {
  if (first) {
    ++inbox_.receiving_;
    admit();
  }
  // It is ending, and waits for its reads.
  if (!status_) return;
  if (device() != nullptr && !mayReadIntoDevice()) return refuseDevice();
  const Result<Bytes> rest = store(arrivedBytes_ - unplaced_.size(), unplaced_);
  if (!rest) return end(rest.error());
  if ((unplaced_ = *rest).empty()) {
    kept_ = ByteVector();
    inbox_.repay(std::exchange(heldCredit_, 0));
  }
  advance();
}

std::optional<SharedBuffer> PayloadReceive::borrow() {
  if (regions_.size() != 1 || regions_.end() != sizeBytes_) return std::nullopt;
  auto buffer = writer_.link().remoteReads()->borrow(regions_.find(0)->region.key, sizeBytes_);
  if (buffer) {
    inbox_.rendezvousBytes_ += sizeBytes_;
    admit();
    end({});
  }
  return buffer;
}

void PayloadReceive::advance() {
  if (hasAll()) return end({});
  // While it has nowhere to put bytes, the wait is not the sender's doing.
  wanted_.empty() ? stop() : watchProgress();
  if (remote_) fetchOffered();
}

void PayloadReceive::onEagerBytes(Bytes bytes, uint32_t frameCredit) {
  const Result<Bytes> rest = waiting() || !unplaced_.empty() ? bytes : store(arrivedBytes_, bytes);
  // First, so that the bytes do not count as here if this throws.
  if (rest && !rest->empty()) {
    const size_t unplacedBytes = unplaced_.size() + rest->size();
    kept_.reserve(std::min(unaskedBytes_, wire::kMaxFragmentedBytes));
    append(kept_, *rest);
    unplaced_ = Bytes(kept_).last(unplacedBytes);
    if (holdsCredit_) heldCredit_ += std::exchange(frameCredit, 0);
  }
  arrivedBytes_ += bytes.size();
  inbox_.repay(frameCredit);
  if (!rest) return end(rest.error());
  if (!waiting()) advance();
}

void PayloadReceive::watchProgress() {
  if (running()) return;
  idleTicks_ = 0;
  const Duration timeout = writer_.loop().options().progressTimeout;
  if (timeout != kForever) writer_.loop().startTimer(*this, timeout / kTicksPerTimeout);
  inbox_.control_.watchPeer();
}

void PayloadReceive::run() {
  const Options& options = writer_.loop().options();
  if (!status_) {
    return inbox_.control_.fail(
        Error(ErrorCode::Disconnected,
              concat("a cancelled transfer outlasted graceTime (", formatDuration(options.graceTime), ")")));
  }
  const bool moved = std::exchange(doneAtTick_, doneBytes()) != doneBytes();
  // Among thousands of parts on a slow path, its turn can be long in coming.
  const uint64_t crowded = inbox_.window_.crowdedChunks();
  const bool queued = std::exchange(crowdedAtTick_, crowded) != crowded && pulling_;
  idleTicks_ = moved || queued ? 0 : idleTicks_ + 1;
  if (idleTicks_ < kTicksPerTimeout)
    return writer_.loop().startTimer(*this, options.progressTimeout / kTicksPerTimeout);
  abort(Error(ErrorCode::DeadlineExceeded,
              concat("the transfer stalled at ", formatBytes(doneBytes()), " of ", formatBytes(sizeBytes_),
                     " for progressTimeout (", formatDuration(options.progressTimeout), ")")));
}

void PayloadReceive::onWithdrawn(const Status& cause) {
  if (!held_ && complete()) return;
  // A sender that awaits no ack has had its ending, and would take a refusal for a second one.
  held_ = held_ && holdSent_;
  constexpr const char* kWithdrawn = "the sender withdrew the data";
  abort(cause ? Error(ErrorCode::Cancelled, kWithdrawn) : cause.error().withContext(kWithdrawn));
}

void PayloadReceive::onConnectionLost(const Error& error) {
  if (!complete()) abort(error, Urgency::Now);
}

void PayloadReceive::interrupt(const Error& error, Urgency urgency) {
  // A link that has closed has abandoned its reads.
  if (!writer_.isOpen()) reads_.clear();
  const bool first = status_.ok();
  if (first) status_ = error;
  if (!reads_.empty() && urgency == Urgency::Agreed && !writer_.link().limits().revokesFreely) {
    if (first) writer_.loop().startTimer(*this, writer_.loop().options().graceTime);
    return;
  }
  if (!reads_.empty()) writer_.link().abandon(*this);
  end(Status(status_));
}

void PayloadReceive::end(const Status& status) {
  if (std::exchange(state_, State::Ended) == State::Receiving && --inbox_.receiving_ == 0) {
    inbox_.control_.onQuieter();
  }
  status_ = status;
  stop();
  if (std::exchange(pulling_, false)) inbox_.countPulls(-1);
  if (std::exchange(held_, false)) {
    writer_.sendNotice(wire::Kind::Refuse, message_, 0, status);
  } else if (remote_) {
    writer_.sendNotice(wire::Kind::Fin, message_, part_, status);
  }
  inbox_.repay(std::exchange(heldCredit_, 0));
  inbox_.forget(*this);
  kept_ = ByteVector();
  unplaced_ = {};
  regions_ = {};
  wanted_ = {};
  if (listener_ != nullptr) listener_->onReceiveEnded(status);
}

}  // namespace errand::detail
