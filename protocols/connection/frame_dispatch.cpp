// What an open connection does with each kind of frame.
#include <errand/protocols/connection/connection.h>
#include <errand/protocols/connection/renewal.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

using wire::Kind;

inline void Connection::dispatch(FrameTag tag, size_t headerBytes, Bytes body) {
  dispatching_ = true;
  const bool sound = inbox_.onMessage(*this, tag, headerBytes, body);
  dispatching_ = false;
  if (!sound) [[unlikely]]
    onViolation(tag);
}

// Flattened, as are the other ways in for a small message: calls would be a third of its cost.
[[gnu::hot, gnu::flatten]] void Connection::onFrame(FrameTag tag, Bytes frame) try {
  ++framesHeard_;
  ++loop_.counters().framesReceived;
  writer_.trace().received(tag, frame, frame.size());
  if (wire::kindOf(tag) != Kind::Message) [[unlikely]] {
    if (!onOtherFrame(tag, frame)) onViolation(tag);
    return;
  }
  ByteReader reader(frame);
  const auto prefix = reader.read<wire::Prefix>();
  if (!reader.ok() || !outbox_.onReceipts(prefix.acked, prefix.creditUnits)) [[unlikely]]
    return onViolation(tag);
  if (diverts_) [[unlikely]]
    return divert(tag, frame);
  dispatch(tag, prefix.headerBytes, reader.rest());
} catch (const std::bad_alloc&) {
  onOutOfMemory();
}

void Connection::divert(FrameTag tag, Bytes frame) {
  // The goodbye told the peer that no later message is delivered.
  if (!saidGoodbye_) renewal_->defer(tag, frame);
}

// A fragment or a withdrawal must not pass the message that it belongs to.
bool Connection::deferBehindOthers(FrameTag tag, Bytes frame) {
  if (isLikely(!diverts_) || saidGoodbye_ || !renewal_->hasDeferred()) return false;
  renewal_->defer(tag, frame);
  return true;
}

// The receipts of a message were taken when it came.
void Connection::onDeferredFrame(FrameTag tag, Bytes frame) try {
  if (state_ == State::Closed) return;
  if (wire::kindOf(tag) != Kind::Message) {
    if (!onOtherFrame(tag, frame)) onViolation(tag);
    return;
  }
  if (diverts_) return divert(tag, frame);
  ByteReader reader(frame);
  const auto prefix = reader.read<wire::Prefix>();
  dispatch(tag, prefix.headerBytes, reader.rest());
} catch (const std::bad_alloc&) {
  onOutOfMemory();
}

void Connection::onOutOfMemory() {
  // The frame is lost, so the next ack would cover a message that was never admitted.
  const Error error = currentExceptionAsError();
  abort(error);
  dispatching_ = false;
  inbox_.abortArriving(error);
}

bool Connection::onOtherFrame(FrameTag tag, Bytes frame) {
  ByteReader reader(frame);
  switch (const Kind kind = wire::kindOf(tag)) {
    case Kind::Fragment:
      return saidGoodbye_ || deferBehindOthers(tag, frame) || inbox_.onFragment(tag >> 16, reader.rest());
    case Kind::Chunk: {
      const auto head = reader.read<wire::ChunkHead>();
      return reader.ok() && inbox_.onChunk(head, 0, reader.rest());
    }
    case Kind::Ack: {
      const auto ack = reader.read<wire::Ack>();
      if ((tag & wire::kPing) != 0) {
        writer_.receipts().oweAck();
        writer_.sendReceiptsIfUrgent();
      }
      return reader.ok() && outbox_.onReceipts(ack.acked, ack.creditUnits);
    }
    case Kind::Parts:
      return saidGoodbye_ || deferBehindOthers(tag, frame) || inbox_.onParts(frame);
    case Kind::Cts: {
      const auto cts = reader.read<wire::Cts>();
      return reader.ok() && outbox_.onCts(cts);
    }
    case Kind::Keys:
      return inbox_.onKeys(frame);
    case Kind::Window: {
      const auto window = reader.read<wire::Window>();
      // A quick receiver has sent the next by the time this one is used up, which would keep jobs waiting.
      if (writer_.isOpen()) writer_.link().pauseInput();
      return reader.ok() && outbox_.onWindow(window);
    }
    case Kind::Reject:
      // A dialler that stays on the stream is open before the listener has finished its handshake.
      if (dialled_) finish(Handshake::rejection(reader.rest()), true);
      return dialled_;
    case Kind::Switch:
      return renewal_ && !agreement_.upgrade && renewal_->streams().onSwitch(frame);
    case Kind::Resume:
      // The end of the old stream has already said as much.
      return renewal_ && !dialled_;
    default: {
      if (kind == Kind::Withdraw && deferBehindOthers(tag, frame)) return true;
      const auto notice = reader.read<wire::Notice>();
      return reader.ok() && onNotice(kind, notice, statusOf(notice, reader.rest()));
    }
  }
}

bool Connection::onNotice(Kind kind, const wire::Notice& notice, const Status& status) {
  switch (kind) {
    case Kind::Hold:
      return outbox_.onHold(notice.message);
    case Kind::Admit:
      outbox_.onAdmit(notice.message);
      return true;
    case Kind::Refuse: {
      bool unclaimed = false;
      if (status || !outbox_.onRefuse(notice.message, status.error(), unclaimed)) return false;
      for (Observer* observer : observers_) {
        if (unclaimed && observer != nullptr)
          unclaimed = !observer->onRefused(status.error(), notice.message, notice.part);
      }
      return true;
    }
    case Kind::Withdraw:
      inbox_.onWithdraw(notice.message, status);
      return true;
    case Kind::Fin:
      outbox_.onFin(notice.message, notice.part, status);
      return true;
    case Kind::Goodbye:
      if (status || !outbox_.onReceipts(static_cast<uint32_t>(notice.message), 0)) return false;
      if (renewal_) renewal_->onPeerGone();
      finish(status.error(), true);
      return true;
    case Kind::Redial:
      if (!renewal_ || !dialled_) return false;
      renewal_->onRedial(notice.message);
      return true;
    case Kind::Distrust:
      if (!renewal_ || status) return false;
      renewal_->onDistrust(notice.message, status.error());
      return true;
    default:
      return false;
  }
}

MutableBytes Connection::destinationOf(Bytes head, size_t offset) {
  return inbox_.destinationOf(ByteReader(head).read<wire::ChunkHead>(), offset);
}

void Connection::onChunk(Bytes head, size_t offset, Bytes piece) {
  ++framesHeard_;
  if (offset == 0) {
    ++loop_.counters().framesReceived;
    writer_.trace().received(kChunkBit, head, head.size() + piece.size());
  }
  if (!inbox_.onChunk(ByteReader(head).read<wire::ChunkHead>(), offset, piece)) onViolation(kChunkBit);
}

void Connection::onViolation(FrameTag tag) {
  abort(Error(ErrorCode::Protocol, concat("a frame of kind 0x", formatHex(tag, 2), " broke the protocol")));
}

}  // namespace errand::detail
