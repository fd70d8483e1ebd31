#include <errand/protocols/base/link_writer.h>

#include <errand/transport/base/text.h>

namespace errand::detail {

void LinkWriter::open(Link& link) {
  link_ = &link;
  blocked_ = false;
}

void LinkWriter::close() {
  link_ = nullptr;
  blocked_ = true;
  queue_ = ByteVector();
  ackJob_.unlink();
}

Link::Outcome LinkWriter::sendZcopy(FrameTag tag, Bytes head, Bytes body, Completion& completion) {
  const Link::Outcome outcome =
      blocked_ ? Link::Outcome::NoRoom : link_->sendZcopy(tag, head, body, completion);
  blocked_ = outcome == Link::Outcome::NoRoom;
  if (blocked_) return outcome;
  ++loop_.counters().framesSent;
  trace_.sent(tag, head, head.size() + body.size());
  return outcome;
}

bool LinkWriter::trySend(FrameTag tag, Bytes frame) {
  std::byte* room = claim(frame.size());
  if (room == nullptr) return false;
  copyBytes(room, frame);
  commit(tag, {room, frame.size()});
  return true;
}

void LinkWriter::sendControl(wire::Kind kind, Bytes frame) {
  if (!isOpen() || trySend(wire::tagOf(kind), frame)) return;
  append(queue_, bytesOf(Queued{static_cast<uint32_t>(frame.size()), wire::tagOf(kind)}));
  append(queue_, frame);
}

void LinkWriter::sendNotice(wire::Kind kind, uint64_t message, uint32_t part, const Status& status) {
  std::byte frame[sizeof(wire::Notice) + wire::kMaxErrorTextBytes];
  ByteWriter out(frame);
  out.write(wire::Notice{message, part, status ? 0 : static_cast<uint32_t>(status.error().code())});
  if (!status)
    out.put(textBytes(std::string_view(status.error().message()).substr(0, wire::kMaxErrorTextBytes)));
  sendControl(kind, {frame, out.at()});
}

void LinkWriter::ping() {
  pingOwed_ = true;
  loop_.atTurnEnd(ackJob_);
}

void LinkWriter::sendAck() {
  if (!pingOwed_ && !receipts_.urgent()) return;
  const wire::Ack ack = receipts_.ack();
  if (!trySend(wire::tagOf(wire::Kind::Ack) | (pingOwed_ ? wire::kPing : 0), bytesOf(ack))) return;
  receipts_.sent(ack.creditUnits);
  pingOwed_ = false;
}

bool LinkWriter::resume() {
  if (!isOpen()) return false;
  blocked_ = false;
  Bytes rest = queue_;
  while (!rest.empty()) {
    ByteReader reader(rest);
    const auto queued = reader.read<Queued>();
    if (!trySend(queued.tag, reader.take(queued.sizeBytes))) break;
    rest = reader.rest();
  }
  dequeuedBytes_ += queue_.size() - rest.size();
  queue_.erase(queue_.begin(), queue_.end() - static_cast<ptrdiff_t>(rest.size()));
  // Now, and not at the end of the turn, when a stream of chunks may have taken the room again.
  sendAck();
  return !blocked_;
}

Status statusOf(const wire::Notice& notice, Bytes text) {
  if (notice.errorCode == 0) return {};
  return Error(errorCodeFromWire(notice.errorCode), printable(asText(text)));
}

}  // namespace errand::detail
