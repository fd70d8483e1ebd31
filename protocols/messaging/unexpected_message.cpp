#include <errand/protocols/messaging/unexpected_message.h>

#include <errand/protocols/messaging/messenger_core.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

// About what the records of one message take.
constexpr uint64_t kOverheadBytes = 512;

bool tryCharge(MessengerCore& core, uint64_t sizeBytes) {
  UnexpectedTotals& totals = core.unexpectedTotals();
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

UnexpectedMessage::Owner UnexpectedMessage::make(Peer& peer, Arrival* arrival, Bytes header) {
  return Owner(peer.core().loop().blocks().make<UnexpectedMessage>(peer, arrival, header));
}

void UnexpectedMessage::Destroy::operator()(UnexpectedMessage* unexpected) const {
  unexpected->peer_.core().loop().blocks().destroy(unexpected);
}

UnexpectedMessage::UnexpectedMessage(Peer& peer, Arrival* arrival, Bytes header)
    : peer_(peer), headerBytes_(header.size()) {
  const Bytes payload = arrival != nullptr ? hold(*arrival) : Bytes();
  bytes_ = Block(peer.core().loop().blocks(), header.size() + payload.size());
  copyBytes(bytes_.data(), header);
  copyBytes(bytes_.data() + header.size(), payload);
}

// Returns the bytes to copy.
Bytes UnexpectedMessage::hold(Arrival& arrival) {
  settled_ = false;
  number_ = arrival.number();
  sizeBytes_ = arrival.payloadBytes;
  ++peer_.core().unexpectedTotals().messages;
  const uint64_t cost = kOverheadBytes + headerBytes_ + arrival.unaskedBytes();
  if (tryCharge(peer_.core(), cost)) {
    chargedBytes_ = cost;
  } else {
    peer_.countOnCredit(1);
  }
  // A whole message whose sender does not wait needs nothing more of the connection.
  if (chargedBytes_ > 0 && arrival.isWhole() && !arrival.sync) return arrival.payload();
  incoming_ = arrival.holdPayload();
  incoming_->setListener(this);
  if (chargedBytes_ > 0) incoming_->holdNoCredit();
  return {};
}

UnexpectedMessage::~UnexpectedMessage() {
  if (settled_) return;
  if (sizeBytes_ == 0) {
    take().discard();
  } else {
    refuse(Error(ErrorCode::Declined, "the receiver dropped the message"));
  }
}

void UnexpectedMessage::settle() {
  settled_ = true;
  if (incoming_) incoming_->setListener(nullptr);
  UnexpectedTotals& totals = peer_.core().unexpectedTotals();
  totals.bytes -= chargedBytes_;
  if (chargedBytes_ == 0) peer_.countOnCredit(-1);
  if (--totals.messages == 0) totals.overflowed = false;
}

Payload UnexpectedMessage::take() {
  settle();
  return {Bytes(bytes_.bytes()).subspan(headerBytes_), std::move(incoming_)};
}

void UnexpectedMessage::refuse(const Error& why) {
  settle();
  if (!incoming_) return peer_.connection().refuseAdmitted(number_, why);
  incoming_->abort(why, Urgency::Now);
}

void UnexpectedMessage::onReceiveEnded(const Status&) {
  if (queue_ != nullptr) queue_->discard(*this);
}

}  // namespace errand::detail
