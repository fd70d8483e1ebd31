// What a MatchingLink sends.
#include <errand/transport/mlx5/matching_link.h>

#include <algorithm>

namespace errand::detail::mlx5 {

std::byte* MatchingLink::claim(size_t sizeBytes) {
  if (!unsent_ || (usable() && trySendTagged())) return RdmaLink::claim(sizeBytes);
  sinkWantsRoom_ = true;
  return nullptr;
}

// The frame lies in the packet as any other would. If the link closes first, that is how it goes.
void MatchingLink::commit(FrameTag tag, size_t sizeBytes) {
  const size_t offset = packetBytes_;
  RdmaLink::commit(tag, sizeBytes);
  if (!framing_) return;
  const auto tagged = framing_->describe(tag, {packet_->data + offset + sizeof(RecordHeader), sizeBytes});
  if (tagged) unsent_ = {*tagged, offset};
}

Link::Outcome MatchingLink::sendZcopy(FrameTag tag, Bytes head, Bytes body, Completion& completion) {
  const size_t sizeBytes = head.size() + body.size();
  std::byte* room = claim(sizeBytes);
  if (room == nullptr) return Outcome::NoRoom;
  const auto tagged = framing_ ? framing_->describe(tag, head) : std::nullopt;
  if (!tagged) return RdmaLink::sendZcopy(tag, head, body, completion);
  copyBytes(room, head);
  copyBytes(room + head.size(), body);
  unsent_ = {{TaggedFrame::Form::Announced, tagged->tag}, packetBytes_};
  RdmaLink::commit(tag, sizeBytes);
  return Outcome::Done;
}

bool MatchingLink::trySeal() {
  return (!unsent_ || trySendTagged()) && (packet_ == nullptr || RdmaLink::trySeal());
}

bool MatchingLink::trySendTagged() {
  if ((unsent_->offset > 0 && !trySplitPacket()) || !mayPush()) return false;
  if (unsent_->frame.form == TaggedFrame::Form::Eager) {
    sendEager(unsent_->frame);
  } else if (Slot* slot = sendQueue_->takeSlot()) {
    sendAhead(unsent_->frame, slot);
  } else {
    return false;
  }
  unsent_.reset();
  loop_.atTurnEnd(flushJob_);
  postIfMany();
  return true;
}

// Sends the frames before the unsent one, which then starts a packet.
bool MatchingLink::trySplitPacket() {
  Slot* slot = mayPush() ? sendQueue_->takeSlot() : nullptr;
  if (slot == nullptr) return false;
  const Bytes record = Bytes(packet_->data, packetBytes_).subspan(unsent_->offset);
  copyBytes(slot->data, record);
  packetBytes_ = std::exchange(unsent_->offset, 0);
  RdmaLink::trySeal();
  packet_ = slot;
  packetBytes_ = record.size();
  return true;
}

void MatchingLink::sendEager(const TaggedFrame& frame) {
  static_assert(sizeof(ibv_tmh) == TaggedFrame::kHeadBytes);
  const size_t frameBytes = ByteReader({packet_->data, packetBytes_}).read<RecordHeader>().frameBytes();
  SendQueue::Entry entry = entryFor(std::exchange(packet_, nullptr), frameBytes);
  packetBytes_ = 0;
  std::byte* head = entry.slot->data + sizeof(RecordHeader);
  ByteWriter(head).write(format_.header(IBV_TMH_EAGER, frame.word, frame.tag));
  entry.work.first.data = head;
  entry.work.kind = Work::Kind::TagSendWithImmediate;
  entry.work.remoteKey =
      static_cast<uint32_t>(frame.word >> format_.contextBits) | (--credits_ == 0 ? kStarvedBit : 0);
  sendQueue_->push(std::move(entry));
}

void MatchingLink::sendAhead(const TaggedFrame& frame, Slot* slot) {
  const auto key = std::bit_cast<RegionKey>(frame.key);
  // A device that hands a request back leaves it in the receive's memory, where the message must cover it.
  const bool fetchable = frame.form == TaggedFrame::Form::Rendezvous && channel_->peerFetches &&
                         key.sizeBytes >= format_.requestBytes() && key.sizeBytes <= maxMessageBytes_;
  ByteWriter out(slot->data);
  // A FIN ends the send, which must not leave its frame waiting for credit.
  if (fetchable && credits_ > 1 && channel_->tryExpectFin()) {
    lastRequestId_ = (lastRequestId_ + 1) & format_.contextMask();
    requests_.push_back({lastRequestId_, frame.word});
    out.write(format_.header(IBV_TMH_RNDV, lastRequestId_, frame.tag));
    out.write(ibv_rvh{htobe64(key.address), htobe32(key.remoteKey), htobe32(key.sizeBytes)});
    if (format_.returnAddress) out.write(*format_.returnAddress);
  } else {
    out.write(format_.header(IBV_TMH_EAGER, 0, frame.tag));
  }
  --credits_;
  SendQueue::Entry entry = entryFor(slot, out.at() - slot->data);
  entry.work.kind = Work::Kind::TagSend;
  sendQueue_->push(std::move(entry));
}

void MatchingLink::onFin(Bytes packet, bool fromDevice) {
  const uint32_t id = format_.contextOf(ByteReader(packet).read<ibv_tmh>());
  const auto request = std::ranges::find(requests_, id, &Request::id);
  if (packet.size() < sizeof(ibv_tmh) || request == requests_.end())
    return onMisbehaviour("the peer sent a FIN for no open rendezvous");
  const uint64_t word = request->word;
  requests_.erase(request);
  channel_->onFin();
  // One from software only says that the device will send none.
  if (!fromDevice) return;
  ++loop_.counters().tagOffloadFins;
  framing_->onFetched(word, *sink_);
}

void MatchingLink::oweFin(const ibv_tmh& request) {
  if (finsOwed_.size() == TagChannel::kMaxOpenRequests)
    return onMisbehaviour("the peer has too many rendezvous requests open");
  finsOwed_.push_back(request);
  sendFins();
}

void MatchingLink::sendFins() {
  for (; !finsOwed_.empty() && usable() && sendQueue_->hasRoom(); finsOwed_.pop_back()) {
    Slot* slot = sendQueue_->takeSlot();
    if (slot == nullptr) return;
    finsOwed_.back().opcode = IBV_TMH_FIN;
    ByteWriter(slot->data).write(finsOwed_.back());
    sendQueue_->push(entryFor(slot, sizeof(ibv_tmh)));
    loop_.atTurnEnd(flushJob_);
  }
}

void MatchingLink::service() {
  sendFins();
  RdmaLink::service();
}

}  // namespace errand::detail::mlx5
