#include <errand/transport/rdma/rdma_link.h>

#include <errand/transport/base/text.h>

#include <algorithm>

namespace errand::detail {
namespace {

using namespace std::chrono_literals;

// A long turn does not keep the device waiting for more than this.
constexpr uint64_t kMaxUnposted = 16;
// As kAbandonPatience, but this saves only a connection's last words.
constexpr Duration kClosePatience = 10ms;

RegionKey keyOf(const RemoteKey& key) { return std::bit_cast<RegionKey>(key); }

}  // namespace

std::unique_ptr<Link> DataPath::createLink(std::shared_ptr<Hub> hub, std::unique_ptr<Lane> lane,
                                           const Route& route) {
  return std::make_unique<RdmaLink>(std::move(hub), std::move(lane), route);
}

RdmaLink::RdmaLink(std::shared_ptr<Hub> hub, std::unique_ptr<Lane> lane, const Route& route)
    : hub_(std::move(hub)),
      loop_(hub_->loop()),
      lane_(std::move(lane)),
      terms_{route.maxMessageBytes, lane_->pipe().atomics().updates, lane_->window().grant()},
      operations_(*hub_) {
  lane_->setOwner(*this);
  limits_.maxShortBytes = std::max<size_t>(lane_->pipe().maxInlineBytes(), 8) - sizeof(RecordHeader);
  limits_.maxFrameBytes = kMaxPacketBytes - sizeof(RecordHeader);
  limits_.maxChunkBytes = limits_.maxFrameBytes - kChunkHeadBytes;
  // A cancellation that is agreed waits for one read.
  limits_.maxReadBytes = 8 << 20;
  limits_.maxWriteBytes = SIZE_MAX;
  limits_.revokesFreely = false;
  limits_.zeroCopyBytes = 16 << 10;
  // Every offer is registered afresh, since its rights are exact.
  limits_.rendezvousBytes = 64 << 10;
}

ByteVector RdmaLink::address() {
  ByteVector address;
  append(address, bytesOf(terms_));
  append(address, lane_->pipe().address());
  return address;
}

Status RdmaLink::connect(Bytes peerAddress) {
  ByteReader reader(peerAddress);
  const auto peer = reader.read<Terms>();
  if (peer.credits == 0 || peer.credits > ReceivePool::kMaxWindow) {
    return Error(ErrorCode::Protocol, "the peer's RDMA address is malformed");
  }
  maxMessageBytes_ = std::min(terms_.maxMessageBytes, peer.maxMessageBytes);
  if (maxMessageBytes_ < Slot::kBytes)
    return tooLarge(Slot::kBytes, "the port's largest message", maxMessageBytes_);
  if (!lane_->status()) return lane_->status();
  if (Status status = lane_->pipe().connect(reader.rest()); !status) return status;
  limits_.atomics = terms_.atomics & peer.atomics;
  limits_.device = &*hub_;
  operations_.open(maxMessageBytes_, limits_.atomics);
  credits_ = peer.credits;
  connected_ = true;
  return {};
}

std::byte* RdmaLink::claim(size_t sizeBytes) {
  const bool fits = packet_ != nullptr && packetBytes_ + sizeof(RecordHeader) + sizeBytes <= kMaxPacketBytes;
  if (usable() && (fits || openPacket())) [[likely]]
    return packet_->data + packetBytes_ + sizeof(RecordHeader);
  sinkWantsRoom_ = true;
  return nullptr;
}

void RdmaLink::commit(FrameTag tag, size_t sizeBytes) {
  ByteWriter(packet_->data + packetBytes_).write(RecordHeader::of(tag, sizeBytes));
  packetBytes_ += sizeof(RecordHeader) + sizeBytes;
  // The slot's last use may have been for another peer.
  for (; packetBytes_ % 8 != 0; ++packetBytes_) packet_->data[packetBytes_] = {};
  loop_.atTurnEnd(flushJob_);
}

Link::Outcome RdmaLink::sendZcopy(FrameTag tag, Bytes head, Bytes body, Completion& completion) {
  std::byte* room = claim(head.size() + body.size());
  if (room == nullptr) return Outcome::NoRoom;
  copyBytes(room, head);
  auto region = credits_ > 0 && lane_->hasRoom() ? hub_->memory().lasting(body, false) : nullptr;
  if (!region) {
    // Pinning one frame costs more than copying it.
    copyBytes(room + head.size(), body);
    RdmaLink::commit(tag, head.size() + body.size());
    return Outcome::Done;
  }
  ByteWriter(packet_->data + packetBytes_).write(RecordHeader::of(tag, head.size() + body.size()));
  packetBytes_ += sizeof(RecordHeader) + head.size();
  Lane::Entry entry = seal(--credits_ == 0 ? RecordHeader::kStarved : 0);
  entry.work.inlined = false;
  entry.work.second = {body.data(), static_cast<uint32_t>(body.size()), region->localKey()};
  entry.region = std::move(region);
  entry.operation = &completion;
  lane_->push(std::move(entry));
  operations_.expect(*lane_, completion);
  loop_.atTurnEnd(flushJob_);
  return Outcome::Started;
}

bool RdmaLink::openPacket() {
  if (packet_ != nullptr && !trySeal()) return false;
  postIfMany();
  packet_ = lane_->takeSlot();
  return packet_ != nullptr;
}

void RdmaLink::postIfMany() {
  if (lane_->unposted() >= kMaxUnposted) lane_->post();
}

bool RdmaLink::trySeal() {
  if (credits_ == 0 || !lane_->hasRoom()) return false;
  lane_->push(seal(--credits_ == 0 ? RecordHeader::kStarved : 0));
  loop_.atTurnEnd(flushJob_);
  return true;
}

Lane::Entry RdmaLink::seal(uint8_t flags) {
  auto first = ByteReader({packet_->data, packetBytes_}).read<RecordHeader>();
  first.setTerms(lane_->window().grant(), flags);
  ByteWriter(packet_->data).write(first);
  return entryFor(std::exchange(packet_, nullptr), std::exchange(packetBytes_, 0));
}

Lane::Entry RdmaLink::entryFor(Slot* slot, size_t sizeBytes) {
  return {.work = {.inlined = sizeBytes <= lane_->pipe().maxInlineBytes(),
                   .first = {slot->data, static_cast<uint32_t>(sizeBytes), slot->localKey}},
          .slot = slot};
}

void RdmaLink::grantIfDue() {
  if (!lane_->window().wantsOwnPacket() || !lane_->hasRoom()) return;
  Slot* slot = lane_->takeSlot();
  if (slot == nullptr) return;
  RecordHeader grant{};
  grant.setTerms(lane_->window().grantInOwnPacket(), RecordHeader::kGrant);
  ByteWriter(slot->data).write(grant);
  lane_->push(entryFor(slot, sizeof(RecordHeader)));
}

void RdmaLink::flush() {
  if (!usable()) return;
  if (packetBytes_ > 0) {
    // A sink that found the packet full has nothing else to tell it that it has gone.
    if (trySeal() && sinkWantsRoom_) lane_->wake();
  } else if (packet_ != nullptr) {
    lane_->giveBack(std::exchange(packet_, nullptr));
  }
  grantIfDue();
  operations_.issue(*lane_);
  lane_->post();
  flushJob_.unlink();
}

void RdmaLink::onPacket(Bytes packet) {
  if (peerMisbehaved_ || deliver(packet)) [[likely]]
    return;
  onMisbehaviour("the peer sent an RDMA packet that is malformed or has no credit");
}

void RdmaLink::onMisbehaviour(std::string_view what) {
  peerMisbehaved_ = true;
  lane_->fail(Error(ErrorCode::Protocol, std::string(what)));
}

// False if the peer broke the protocol.
bool RdmaLink::deliver(Bytes packet) {
  const auto first = ByteReader(packet).read<RecordHeader>();
  const bool onCredit = (first.flags() & (RecordHeader::kGrant | RecordHeader::kParting)) == 0;
  if (packet.size() < sizeof first || first.zero != 0 || peerParted_ ||
      (onCredit && !lane_->window().expectsPacket()) || credits_ + first.credits > ReceivePool::kMaxWindow) {
    return false;
  }
  if (first.credits > 0 && credits_ == 0) lane_->wake();
  credits_ += first.credits;
  if ((first.flags() & RecordHeader::kGrant) != 0) return true;
  peerParted_ = !onCredit;

  for (ByteReader reader(packet); !reader.rest().empty();) {
    const auto record = reader.read<RecordHeader>();
    const Bytes frame = reader.take(record.frameBytes());
    if (!reader.ok()) return false;
    // The last record need not be padded.
    reader.take(std::min(roundUp(frame.size(), 8) - frame.size(), reader.rest().size()));
    if (awaitsFrame_) [[unlikely]] {
      onAwaitedFrame(record.tag, frame);
    } else {
      sink_->onFrame(record.tag, frame);
    }
    if (!lane_) return true;
  }
  if (onCredit) onConsumed((first.flags() & RecordHeader::kStarved) != 0);
  return true;
}

void RdmaLink::onConsumed(bool peerStarved) {
  lane_->window().onConsumed(peerStarved);
  if (lane_->window().wantsOwnPacket()) loop_.atTurnEnd(flushJob_);
}

void RdmaLink::service() {
  if (!lane_->status()) return reportFailure();
  // The sink may close the link in any call.
  while (usable() && operations_.finishOne(*lane_)) {
  }
  if (!usable()) return;
  const bool packetLeft = packetBytes_ == 0 || trySeal();
  // Before the sink takes all the room again.
  grantIfDue();
  operations_.issue(*lane_);
  loop_.atTurnEnd(flushJob_);
  if (packetLeft && std::exchange(sinkWantsRoom_, false)) sink_->onRoom();
}

void RdmaLink::reportFailure() {
  if (std::exchange(failureReported_, true)) return;
  // The peer's last words may say why.
  hub_->drainReceives();
  if (lane_) sink_->onLinkFailed(Error(lane_->status().error()));
}

std::unique_ptr<MemoryGrant> RdmaLink::expose(Bytes bytes, Rights rights) {
  if (!usable() || bytes.empty()) return nullptr;
  auto exposure = hub_->memory().expose(bytes, rights);
  if (exposure) return *std::move(exposure);
  operations_.notePinFailure(exposure.error());
  return nullptr;
}

void RdmaLink::start(const RemoteOperations::Operation& operation) {
  if (!usable()) return;
  operations_.add(operation);
  loop_.atTurnEnd(flushJob_);
}

void RdmaLink::read(const RemoteKey& key, uint64_t offset, MutableBytes into, Completion& completion) {
  start({Work::Kind::Read, keyOf(key), offset, into, &completion});
}

void RdmaLink::write(const RemoteKey& key, uint64_t offset, Bytes from, Completion& completion) {
  start({Work::Kind::Write,
         keyOf(key),
         offset,
         {const_cast<std::byte*>(from.data()), from.size()},
         &completion});
}

void RdmaLink::atomic(const RemoteKey& key, uint64_t offset, const AtomicUpdate& update, uint64_t& previous,
                      Completion& completion) {
  previous = 0;
  const MutableBytes word =
      std::as_writable_bytes(std::span(&previous, 1)).first(update.widthBytes == 8 ? 8 : 4);
  start({Work::Kind::Atomic, keyOf(key), offset, word, &completion, update});
}

void RdmaLink::abandon(Completion& completion) {
  if (!lane_) return;
  operations_.forget(&completion);
  lane_->disown(&completion, std::min<Duration>(kAbandonPatience, loop_.options().graceTime));
  // Operations behind it may now go, or end.
  lane_->wake();
}

void RdmaLink::drain() {
  lingers_ = false;
  if (lane_) hub_->drainReceives();
}

void RdmaLink::takeControlSocket(std::unique_ptr<Link>& controlSocket, std::optional<FrameTag> notice) {
  if (!controlSocket) lingers_ = false;
  if (lingers_ && usable()) controlSocket_ = {std::move(controlSocket), notice};
}

void RdmaLink::close() {
  if (!lane_) return;
  const bool linger = lingers_ && usable();
  if (linger && packetBytes_ > 0) lane_->push(seal(RecordHeader::kParting));
  if (packet_ != nullptr) lane_->giveBack(std::exchange(packet_, nullptr));
  // Its completion says that all before it has arrived.
  if (linger && lane_->retired() < lane_->pushed()) lane_->push({.work = {.kind = Work::Kind::Write}});
  operations_.forget(nullptr);
  lane_->disown(nullptr, linger ? kClosePatience : Duration::zero());
  connected_ = false;
  packetBytes_ = 0;
  flushJob_.unlink();
  hub_->inherit(std::move(lane_), std::move(controlSocket_), linger);
}

std::string RdmaLink::remark() const {
  if (operations_.pinFailure().empty()) return {};
  return concat("some transfers are copied: ", operations_.pinFailure());
}

}  // namespace errand::detail
