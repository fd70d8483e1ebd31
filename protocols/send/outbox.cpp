#include <errand/protocols/send/outbox.h>

#include <errand/protocols/payload/checks.h>
#include <errand/protocols/send/transfer.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

// A turn of the message queue is about as much as one chunk.
constexpr size_t kTurnBytes = 256 << 10;

// A message that never left has no number, so it goes under one that no message will reach.
uint64_t indexKey(const Send& send, uint64_t number) {
  return number != 0 ? number : ~uint64_t{reinterpret_cast<uintptr_t>(&send)};
}

}  // namespace

void Outbox::open(uint64_t creditBytes, uint64_t maxPayloadBytes) {
  thresholds_ = Thresholds(writer_.link().limits(), writer_.loop().options());
  thresholds_.singleFrameBytes = std::min(thresholds_.singleFrameBytes, maxPayloadBytes + 1);
  singleFrameBytes_ = paused_ ? 0 : thresholds_.singleFrameBytes;
  credit_.open(creditBytes);
  maxPayloadBytes_ = std::min(maxPayloadBytes, wire::kMaxPartBytes);
  enter(*this);
}

void Outbox::close(const Error& error, bool peerSaidGoodbye) {
  closed_ = error;
  peerSaidGoodbye_ = peerSaidGoodbye;
  singleFrameBytes_ = thresholds_.singleFrameBytes = 0;
  Contender::unlink();
  chunks_.close();
  const auto next = [&] {
    return !unacked_.empty() ? unacked_.front() : !index_.empty() ? index_.begin()->second : queue_.front();
  };
  while (Send* send = next()) {
    if (peerSaidGoodbye && send->number_ > acked_) send->delivery_ = Delivery::NotDelivered;
    send->awaitsAck_ = false;
    abort(*send, error, Urgency::Now);
  }
}

Delivery Outbox::deliveryOf(uint64_t message) const {
  if (message == heldSmallMessage_) return Delivery::Unknown;
  if (message <= acked_) return Delivery::Delivered;
  return peerSaidGoodbye_ ? Delivery::NotDelivered : Delivery::Unknown;
}

void Outbox::awaitAck(Send& send, uint64_t message) {
  send.active_ = send.awaitsAck_ = true;
  send.number_ = message;
  send.delivery_ = Delivery::Unknown;
  if (message == heldSmallMessage_) return index(send);
  Send* later = nullptr;
  for (Send* other = unacked_.back(); other != nullptr && other->number_ > message;
       other = unacked_.previous(*other))
    later = other;
  unacked_.insertBefore(later, send);
  control_.watchPeer();
}

void Outbox::send(Send& send) {
  send.active_ = send.usesMemory_ = true;
  send.delivery_ = Delivery::NotDelivered;
  send.number_ = 0;
  if (isUnlikely(send.payload.kind() != nullptr)) {
    prepareDevicePayload(send);
    if (!send.status_) return settle(send);
  }
  if (queue_.empty() && fitsOneFrame(send) && emitSingleFrame(send) == Emitted::All) [[likely]]
    return settle(send);
  if (!closed_) return abort(send, closed_.error(), Urgency::Now);
  queue_.pushBack(send);
  ++queuedMessages_;
  queuedBytes_ += send.header.size() + send.payload.size();
  control_.watchPeer();
  enter(*this);
}

// An eager send could only copy it while the loop waits.
void Outbox::prepareDevicePayload(Send& send) try {
  if (send.payload.kind()->asDevice() == nullptr || send.protocol == Protocol::Eager ||
      send.payload.size() == 0)
    return;
  BulkData data(send.payload);
  prepareSource(writer_.loop(), data);
  send.status_ = data.status;
  send.protocol = Protocol::Rendezvous;
  send.devicePayload_ = std::make_shared<const BulkData>(std::move(data));
} catch (const std::bad_alloc&) {
  send.status_ = currentExceptionAsError();
}

bool Outbox::fitsOneFrame(const Send& send) const {
  return send.payload.size() < singleFrameBytes_ && send.attachments.empty() &&
         send.protocol != Protocol::Rendezvous && send.header.size() <= wire::kMaxHeaderBytes &&
         frameBytesFor(send.header.size(), send.payload.size()) <= thresholds_.maxFrameBytes;
}

Status Outbox::check(const Source& payload, std::span<const Attachment> attachments) const {
  if (attachments.size() > wire::kMaxAttachments) {
    return Error(ErrorCode::TooLarge, concat("a message can carry ", wire::kMaxAttachments,
                                             " bulk fields, not ", attachments.size()));
  }
  uint64_t largest = payload.size();
  for (const Attachment& attachment : attachments) largest = std::max(largest, attachment.size());
  return largest > maxPayloadBytes_ ? tooLarge(largest, "the peer's maxBulkBytes", maxPayloadBytes_)
                                    : Status();
}

void Outbox::enter(Contender& contender) {
  arbiter_.enter(contender);
  pump();
}

void Outbox::pump() {
  if (pumping_ || writer_.blocked()) return;
  struct Scope {
    bool& pumping;
    ~Scope() { pumping = false; }
  } scope{pumping_ = true};
  arbiter_.dispatch();
}

void Outbox::onRoom() {
  if (writer_.resume()) pump();
}

Contender::Turn Outbox::takeTurn() {
  for (size_t turnBytes = 0; !queue_.empty();) {
    if (turnBytes >= kTurnBytes) return Turn::Again;
    Send& send = *queue_.front();
    if (paused_ && send.number_ == 0) break;
    turnBytes += 256 + std::min<uint64_t>(send.payload.size(), thresholds_.maxFrameBytes);
    const Emitted emitted = emit(send);
    if (emitted == Emitted::NoRoom) return Turn::Blocked;
    if (emitted == Emitted::NoCredit) break;
    if (emitted == Emitted::Some) continue;
    dequeue(send);
    if (send.status_) {
      settle(send);
    } else {
      withdraw(send, Urgency::Agreed);
    }
  }
  return Turn::Done;
}

// A message that cannot be sent counts as wholly emitted, with its status set.
Outbox::Emitted Outbox::emit(Send& send) {
  if (fitsOneFrame(send)) return emitSingleFrame(send);
  if (send.transfer_ == nullptr) {
    send.status_ = send.header.size() > wire::kMaxHeaderBytes
                       ? tooLarge(send.header.size(), "the limit on a header", wire::kMaxHeaderBytes)
                       : check(send.payload, send.attachments);
    if (!send.status_) return Emitted::All;
    try {
      send.transfer_ = new Transfer(*this, send);
    } catch (const std::bad_alloc&) {
      // It may be a reply, for which the peer would wait in vain if it alone failed.
      writer_.loop().atTurnEnd(shortageJob_);
      return Emitted::NoCredit;
    }
  }
  return send.transfer_->emitFrame();
}

void Outbox::failForShortage() { control_.fail(Error(ErrorCode::Overloaded, "out of memory")); }

Outbox::Emitted Outbox::emitSingleFrame(Send& send) {
  const FrameTag tag = wire::messageTag(send.handler) | (send.sync ? wire::kSync : 0);
  const auto writeHeader = [&](ByteWriter out) { out.putPadded(send.header); };
  const bool written =
      writeFrame(tag, send.header.size(), writeHeader, send.payload.size(), [&](std::byte* to) {
        if (!send.payload.isContiguous()) [[unlikely]]
          return (send.status_ = SourceCursor(send.payload).copy({to, send.payload.size()})).ok();
        copyBytes(to, send.payload.bytes());
        return true;
      });
  if (written) markStarted(send, send.sync);
  if (written || !send.status_) return Emitted::All;
  return writer_.blocked() ? Emitted::NoRoom : Emitted::NoCredit;
}

void Outbox::markStarted(Send& send, bool awaitsAck) {
  send.number_ = sent_;
  send.delivery_ = Delivery::Unknown;
  send.awaitsAck_ = awaitsAck;
  if (awaitsAck) {
    if (unacked_.empty()) control_.watchPeer();
    unacked_.pushBack(send);
  }
  send.onStarted();
}

void Outbox::dequeue(Send& send) {
  if (!send.queued()) return;
  send.Listed<QueuedTag>::unlink();
  --queuedMessages_;
  queuedBytes_ -= send.header.size() + send.payload.size();
}

void Outbox::index(Send& send) {
  if (!std::exchange(send.indexed_, true)) index_.emplace(indexKey(send, send.number_), &send);
}

Send* Outbox::find(uint64_t message) const {
  const auto found = index_.find(message);
  return found == index_.end() || found->second->number_ == 0 ? nullptr : found->second;
}

void Outbox::withdraw(Send& send, Urgency urgency) {
  if (!send.active_) return;
  // A small message that has left is past recall, unless the receiver turns out to hold it.
  const bool unfinished = send.queued() || (send.transfer_ != nullptr && send.transfer_->hasOpenOffers());
  if (send.number_ != 0 && (unfinished || send.awaitsAck_ || !send.status_)) {
    writer_.sendNotice(wire::Kind::Withdraw, send.number_, 0, send.sourceFailed_ ? send.status_ : Status());
  }
  if (unfinished || !send.status_) return abort(send, Error(ErrorCode::Cancelled, "cancelled"), urgency);
  if (send.transfer_ != nullptr) send.transfer_->stop(urgency);
  settle(send);
}

// The receiver hears why an attachment failed. What a payload's Packer says is for its own side.
void Outbox::failSource(Send& send, uint32_t part, const Error& error) {
  if (send.status_) {
    send.status_ = error;
    send.sourceFailed_ = part != 0;
  }
  withdraw(send, Urgency::Agreed);
}

void Outbox::limitUnfetchedTime(Duration limit) {
  unfetchedLimit_ = std::min(unfetchedLimit_, limit);
  for (const auto& [number, send] : index_) {
    if (send->transfer_ != nullptr) send->transfer_->watchForIdleness();
  }
}

void Outbox::setPaused(bool paused) {
  if (std::exchange(paused_, paused) == paused) return;
  singleFrameBytes_ = paused ? 0 : thresholds_.singleFrameBytes;
  if (!paused && !queue_.empty() && closed_) enter(*this);
}

void Outbox::failNewWork(const Error& error) {
  // They are set apart first, since the hooks of one may withdraw another.
  List<Send, QueuedTag> failing;
  for (Send *send = queue_.front(), *next = nullptr; send != nullptr; send = next) {
    next = queue_.next(*send);
    if (send->number_ != 0 || !wire::startsWork(send->handler)) continue;
    send->Listed<QueuedTag>::unlink();
    failing.pushBack(*send);
  }
  while (Send* send = failing.front()) abort(*send, error, Urgency::Now);
  // The next may need less credit. There is none before `open`.
  if (!queue_.empty() && closed_ && credit_.sizeUnits() > 0) enter(*this);
}

void Outbox::abort(Send& send, const Error& error, Urgency urgency) {
  if (send.status_) send.status_ = error;
  const bool wasFirst = queue_.front() == &send;
  dequeue(send);
  if (send.transfer_ != nullptr) send.transfer_->stop(urgency);
  settle(send);
  // The next may need less credit.
  if (wasFirst && !queue_.empty() && closed_) enter(*this);
}

// Calls the hooks that the state of `send` now allows.
void Outbox::settle(Send& send) {
  if (send.usesMemory_) {
    if (send.queued() || (send.transfer_ != nullptr && send.transfer_->usesMemory())) return;
    delete std::exchange(send.transfer_, nullptr);
    send.devicePayload_.reset();
    send.usesMemory_ = false;
    send.onReleased();
  }
  if (send.awaitsAck_) return;
  send.Listed<UnackedTag>::unlink();
  if (std::exchange(send.indexed_, false)) index_.erase(indexKey(send, send.number_));
  if (send.status_) [[likely]]
    return finish(send, {});
  finish(send, std::exchange(send.status_, {}).error().withDelivery(send.delivery_));
}

void Outbox::finish(Send& send, const Status& status) {
  send.active_ = false;
  send.onFinished(status);
  if (idle()) control_.onQuieter();
}

void Outbox::actOnReceipts(bool moreCredit) {
  while (!unacked_.empty() && unacked_.front()->number_ <= acked_) admit(*unacked_.popFront());
  if (moreCredit && !queue_.empty()) enter(*this);
}

void Outbox::admit(Send& send) {
  send.awaitsAck_ = false;
  send.delivery_ = Delivery::Delivered;
  send.onAdmitted();
  if (send.usesMemory_ || send.indexed_ || !send.status_) return settle(send);
  finish(send, {});
}

// A notice about a message also says that those before it have had their acks.
Send* Outbox::takeUnacked(uint64_t message) {
  if (message > acked_) (void)onReceipts(static_cast<uint32_t>(message - 1), 0);
  return !unacked_.empty() && unacked_.front()->number_ == message ? unacked_.popFront() : find(message);
}

bool Outbox::onHold(uint64_t message) {
  if (message > sent_) return false;
  if (Send* send = takeUnacked(message)) {
    index(*send);
  } else {
    heldSmallMessage_ = message;
  }
  return true;
}

void Outbox::onAdmit(uint64_t message) {
  if (message == heldSmallMessage_) heldSmallMessage_ = 0;
  Send* send = find(message);
  if (send == nullptr || !send->awaitsAck_) return;
  send->Listed<UnackedTag>::unlink();
  admit(*send);
}

bool Outbox::onRefuse(uint64_t message, const Error& error, bool& unclaimed) {
  if (message > sent_) return false;
  Send* send = takeUnacked(message);
  unclaimed = send == nullptr;
  // These cost the peer no credit, so it may have one for each message at most.
  if (unclaimed) return ++unclaimedRefusals_ <= sent_;
  if (send->delivery_ == Delivery::Delivered) return false;
  send->awaitsAck_ = false;
  send->delivery_ = Delivery::NotDelivered;
  if (send->transfer_ != nullptr) send->transfer_->closeOffers();
  abort(*send, error, Urgency::Agreed);
  return true;
}

bool Outbox::onCts(const wire::Cts& cts) {
  const Send* send = find(cts.message);
  return send == nullptr || send->transfer_ == nullptr || send->transfer_->onCts(cts);
}

void Outbox::onFin(uint64_t message, uint32_t part, const Status& status) {
  Send* send = find(message);
  if (send == nullptr || send->transfer_ == nullptr) return;
  if (part == 0 && send->status_) send->status_ = status;
  send->transfer_->closeOffer(part);
  settle(*send);
}

}  // namespace errand::detail
