#include <errand/protocols/messaging/kept.h>

#include <errand/protocols/messaging/worker_core.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

// About what the records of one message take.
constexpr uint64_t kOverheadBytes = 512;

bool tryCharge(WorkerCore& core, uint64_t sizeBytes) {
  KeptTotals& totals = core.keptTotals();
  const uint64_t limit = core.loop().options().maxKeptBytes;
  if (sizeBytes <= limit - totals.bytes) {
    totals.bytes += sizeBytes;
    return true;
  }
  if (!std::exchange(totals.overflowed, true)) {
    core.loop().log(LogLevel::Warning, concat("messages that wait to be received have reached maxKeptBytes (",
                                              formatBytes(limit), "), so their senders will have to wait"));
  }
  return false;
}

}  // namespace

Kept::Owner Kept::make(Peer& peer, Arrival* arrival, Bytes header) {
  return Owner(peer.core().loop().blocks().make<Kept>(peer, arrival, header));
}

void Kept::Destroy::operator()(Kept* kept) const { kept->peer_.core().loop().blocks().destroy(kept); }

Kept::Kept(Peer& peer, Arrival* arrival, Bytes header) : peer_(peer), headerBytes_(header.size()) {
  const Bytes payload = arrival != nullptr ? hold(*arrival) : Bytes();
  bytes_ = Block(peer.core().loop().blocks(), header.size() + payload.size());
  copyBytes(bytes_.data(), header);
  copyBytes(bytes_.data() + header.size(), payload);
}

// Returns the bytes to copy.
Bytes Kept::hold(Arrival& arrival) {
  settled_ = false;
  number_ = arrival.number();
  sizeBytes_ = arrival.payloadBytes;
  ++peer_.core().keptTotals().messages;
  const uint64_t cost = kOverheadBytes + headerBytes_ + arrival.unaskedBytes();
  if (tryCharge(peer_.core(), cost)) {
    chargedBytes_ = cost;
  } else {
    peer_.countKeptOnCredit(1);
  }
  // A whole message whose sender does not wait needs nothing more of the connection.
  if (chargedBytes_ > 0 && arrival.isWhole() && !arrival.sync) return arrival.payload();
  incoming_ = arrival.holdPayload();
  incoming_->setListener(this);
  if (chargedBytes_ > 0) incoming_->holdNoCredit();
  return {};
}

Kept::~Kept() {
  if (settled_) return;
  if (sizeBytes_ == 0) {
    take().discard();
  } else {
    refuse(Error(ErrorCode::Declined, "the receiver dropped the message"));
  }
}

void Kept::settle() {
  settled_ = true;
  if (incoming_) incoming_->setListener(nullptr);
  KeptTotals& totals = peer_.core().keptTotals();
  totals.bytes -= chargedBytes_;
  if (chargedBytes_ == 0) peer_.countKeptOnCredit(-1);
  if (--totals.messages == 0) totals.overflowed = false;
}

Payload Kept::take() {
  settle();
  return {Bytes(bytes_.bytes()).subspan(headerBytes_), std::move(incoming_)};
}

void Kept::refuse(const Error& why) {
  settle();
  if (!incoming_) return peer_.connection().refuseAdmitted(number_, why);
  incoming_->abort(why, Urgency::Now);
}

void Kept::onReceiveEnded(const Status&) {
  if (queue_ != nullptr) queue_->discard(*this);
}

}  // namespace errand::detail
