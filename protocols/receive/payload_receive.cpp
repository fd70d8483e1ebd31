#include <errand/protocols/receive/payload_receive.h>

#include <errand/protocols/receive/inbox.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

constexpr int kTicksPerTimeout = 4;
constexpr uint64_t kLeastSharedWindowBytes = 512 << 10;
// About what one TCP connection can carry.
constexpr uint64_t kBytesPerNanosecond = 4;

}  // namespace

PayloadReceive::PayloadReceive(Inbox& inbox, uint64_t message, uint32_t part, uint64_t sizeBytes)
    : PayloadSource(sizeBytes),
      inbox_(inbox),
      writer_(inbox.writer_),
      connection_(&inbox.owner_),
      message_(message),
      part_(part),
      unaskedBytes_(sizeBytes) {}

PayloadReceive::~PayloadReceive() {
  listener_ = nullptr;
  if (!ended()) abort(Error(ErrorCode::Declined, "the receiver declined the data"), Urgency::Now);
}

void PayloadReceive::keepLentBytes() { append(kept_, std::exchange(lent_, {})); }

void PayloadReceive::admit() {
  if (!std::exchange(held_, false)) return;
  if (sync_ && awaitsFragments()) {
    // A sender that hears it is admitted may leave, and take the last fragments with it.
    inbox_.deferred_[message_] = {.holdSent = holdSent_};
  } else if (holdSent_) {
    writer_.sendNotice(wire::Kind::Admit, message_);
  }
}

void PayloadReceive::receive(const Destination& destination) {
  admit();
  state_ = State::Receiving;
  ++inbox_.receiving_;
  inbox_.repay(std::exchange(heldCredit_, 0));
  cursor_ = DestinationCursor(destination);
  wantedBytes_ = std::min(sizeBytes_, destination.size());
  if (!DestinationCursor::suitsRemoteAccess(destination)) regions_.clear();
  if (!store(std::exchange(kept_, {})) || !store(std::exchange(lent_, {}))) return;
  if (wantedLeft() > 0) {
    const Duration timeout = writer_.loop().options().progressTimeout;
    if (timeout != kForever) writer_.loop().startTimer(*this, timeout / kTicksPerTimeout);
    inbox_.control_.watchPeer();
  }
  advance();
}

std::optional<SharedBuffer> PayloadReceive::borrow() {
  if (regions_.size() != 1) return std::nullopt;
  auto buffer = writer_.link().remoteReads()->borrow(regions_[0].key, sizeBytes_);
  if (buffer) {
    inbox_.rendezvousBytes_ += sizeBytes_;
    admit();
    end({});
  }
  return buffer;
}

// False if that ended the payload receive, which may then be gone.
bool PayloadReceive::store(Bytes bytes) {
  bytes = bytes.first(std::min<uint64_t>(bytes.size(), wantedLeft()));
  if (bytes.empty()) return true;
  const uint64_t offset = cursor_.offset();
  if (bytes.data() == cursor_.here().data()) {
    cursor_.skip(bytes.size());
  } else if (const Status status = cursor_.copy(bytes); !status) {
    end(status);
    return false;
  }
  if (offset >= unaskedBytes_) inbox_.rendezvousBytes_ += bytes.size();
  if (listener_ != nullptr) listener_->onReceiveProgress(offset, bytes.size());
  return true;
}

void PayloadReceive::advance() {
  if (wantedLeft() == 0) return end({});
  if (awaitsFragments()) return;
  if (regions_.empty()) return pull();
  readNext();
}

void PayloadReceive::onEagerBytes(Bytes bytes, uint32_t frameCredit) {
  // First, so that the bytes do not count as here if this throws.
  if (waiting()) {
    kept_.reserve(std::min(unaskedBytes_, wire::kMaxFragmentedBytes));
    append(kept_, bytes);
  }
  arrivedBytes_ += bytes.size();
  if (waiting() && holdsCredit_) heldCredit_ += std::exchange(frameCredit, 0);
  inbox_.repay(frameCredit);
  if (!waiting() && store(bytes)) advance();
}

void PayloadReceive::readNext() {
  while (cursor_.offset() - regionStart_ >= regions_[region_].sizeBytes)
    regionStart_ += regions_[region_++].sizeBytes;
  const uint64_t offset = cursor_.offset() - regionStart_;
  Link& link = writer_.link();
  readBytes_ = std::min({cursor_.here().size(), regions_[region_].sizeBytes - offset,
                         link.limits().maxReadBytes, wantedLeft()});
  reading_ = true;
  link.remoteReads()->read(regions_[region_].key, offset, cursor_.here().first(readBytes_), *this);
}

void PayloadReceive::onComplete(const Status& status) {
  reading_ = false;
  if (!status_) return end(Status(status_));
  if (status) {
    (void)store(cursor_.here().first(readBytes_));
  } else if (status.error().code() == ErrorCode::Unimplemented) {
    regions_.clear();
  } else {
    return end(status);
  }
  advance();
}

// Other messages wait behind all that is on its way. Once there are any, that is only what the path can hold.
uint64_t PayloadReceive::window() const {
  const uint64_t mostBytes = writer_.loop().options().streamWindowBytes;
  if (inbox_.arriving() <= pulledBefore_ + 1 || roundTrip_ >= std::chrono::seconds(1)) return mostBytes;
  return std::min(mostBytes,
                  std::max<uint64_t>(kLeastSharedWindowBytes, roundTrip_.count() * kBytesPerNanosecond));
}

void PayloadReceive::pull() {
  if (!std::exchange(pulling_, true)) {
    inbox_.countPulls(1);
    pulledAt_ = writer_.loop().now();
    pulledBefore_ = inbox_.arriving();
  } else if (roundTrip_ == kForever) {
    roundTrip_ = writer_.loop().now() - pulledAt_;
  }
  const uint64_t windowBytes = window();
  const uint64_t offset = cursor_.offset();
  if (grantedBytes_ == wantedBytes_ || grantedBytes_ > offset + windowBytes / 2) return;
  grantedBytes_ = std::min(wantedBytes_, offset + windowBytes);
  writer_.sendControl(wire::Kind::Cts, bytesOf(wire::Cts{message_, part_, offset, grantedBytes_}));
}

MutableBytes PayloadReceive::destinationOf(uint64_t offset) const {
  if (!pulling_ || offset != cursor_.offset()) return {};
  return cursor_.here().first(std::min<uint64_t>(cursor_.here().size(), grantedBytes_ - offset));
}

bool PayloadReceive::onChunk(uint64_t offset, Bytes piece) {
  if (!pulling_ || offset != cursor_.offset() || piece.size() > grantedBytes_ - offset) return false;
  Counters& counters = writer_.loop().counters();
  (piece.data() == cursor_.here().data() ? counters.bytesPlaced : counters.bytesStaged) += piece.size();
  if (store(piece)) advance();
  return true;
}

void PayloadReceive::run() {
  const Options& options = writer_.loop().options();
  if (!status_) {
    return inbox_.control_.fail(
        Error(ErrorCode::Disconnected,
              concat("a cancelled transfer outlasted graceTime (", formatDuration(options.graceTime), ")")));
  }
  idleTicks_ = std::exchange(offsetAtTick_, cursor_.offset()) == cursor_.offset() ? idleTicks_ + 1 : 0;
  if (idleTicks_ < kTicksPerTimeout)
    return writer_.loop().startTimer(*this, options.progressTimeout / kTicksPerTimeout);
  abort(Error(ErrorCode::DeadlineExceeded, concat("the transfer stalled at ", formatBytes(cursor_.offset()),
                                                  " of ", formatBytes(sizeBytes_), " for progressTimeout (",
                                                  formatDuration(options.progressTimeout), ")")));
}

void PayloadReceive::onWithdrawn() {
  if (!held_ && complete()) return;
  // A sender that awaits no ack has had its ending, and would take a refusal for a second one.
  held_ = held_ && holdSent_;
  abort(Error(ErrorCode::Cancelled, "the sender withdrew the data"));
}

void PayloadReceive::onConnectionLost(const Error& error) {
  if (!complete()) abort(error, Urgency::Now);
}

void PayloadReceive::interrupt(const Error& error, Urgency urgency) {
  // A link that has closed has abandoned its reads.
  if (!writer_.isOpen()) reading_ = false;
  const bool first = status_.ok();
  if (first) status_ = error;
  if (reading_ && urgency == Urgency::Agreed && !writer_.link().limits().revokesFreely) {
    if (first) writer_.loop().startTimer(*this, writer_.loop().options().graceTime);
    return;
  }
  if (std::exchange(reading_, false)) writer_.link().abandon(*this);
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
  lent_ = {};
  if (listener_ != nullptr) listener_->onReceiveEnded(status);
}

}  // namespace errand::detail
