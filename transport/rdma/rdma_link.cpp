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

// Where a rendezvous overtakes copying: if its key takes a work request, and if it takes a registration.
constexpr size_t kBindingPaysBytes = 64 << 10;
constexpr size_t kRegisteringPaysBytes = 256 << 10;

RegionKey keyOf(const RemoteKey& key) { return std::bit_cast<RegionKey>(key); }

}  // namespace

std::unique_ptr<Link> DataPath::createLink(LinkParts parts) {
  return std::make_unique<RdmaLink>(std::move(parts));
}

RdmaLink::RdmaLink(LinkParts parts)
    : context_(std::move(parts.context)),
      loop_(context_->loop()),
      sendQueue_(std::move(parts.sendQueue)),
      terms_{parts.path.route.maxMessageBytes, sendQueue_->queuePair().atomics().updates,
             sendQueue_->window().grant()},
      operations_(loop_),
      grants_(*sendQueue_),
      trial_(*sendQueue_, parts.path,
             parts.request.dialling && !parts.request.ports.empty() ? &parts.cards.failures() : nullptr) {
  if (!parts.request.ports.empty())
    rails_ = std::make_unique<Rails>(parts.cards, parts.request, trial_.path(), *sendQueue_, grants_);
  sendQueue_->setOwner(*this);
  limits_.maxShortBytes =
      std::max<size_t>(sendQueue_->queuePair().maxInlineBytes(), 8) - sizeof(RecordHeader);
  limits_.maxFrameBytes = kMaxPacketBytes - sizeof(RecordHeader);
  limits_.maxChunkBytes = limits_.maxFrameBytes - kChunkHeadBytes;
  // A cancellation that is agreed waits for one read.
  limits_.maxReadBytes = limits_.maxDeviceReadBytes = 8 << 20;
  limits_.maxWriteBytes = SIZE_MAX;
  limits_.revokesFreely = false;
  limits_.zeroCopyBytes = 16 << 10;
  limits_.unsharedRendezvousBytes = kRegisteringPaysBytes;
  const bool binds = loop_.options().rdmaWindows && context_->path().hasWindows();
  limits_.rendezvousBytes = binds ? kBindingPaysBytes : kRegisteringPaysBytes;
}

ByteVector RdmaLink::address() {
  ByteVector address;
  append(address, bytesOf(terms_));
  append(address, sendQueue_->queuePair().address());
  return address;
}

bool RdmaLink::readyToConnect(Bytes peerAddress) {
  return trial_.readyToConnect(peerAddress.subspan(std::min(sizeof(Terms), peerAddress.size())));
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
  if (Status status = trial_.connect(reader.rest()); !status) return status;
  limits_.atomics = terms_.atomics & peer.atomics;
  limits_.device = &*context_;
  operations_.open(maxMessageBytes_, limits_.atomics);
  credits_ = peer.credits;
  connected_ = true;
  return {};
}

void RdmaLink::activate() {
  lingers_ = true;
  trial_.end();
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
  auto region = mayPush() ? context_->memory().cachedRegistration(body, false) : nullptr;
  if (!region) {
    // Pinning one frame costs more than copying it.
    copyBytes(room + head.size(), body);
    RdmaLink::commit(tag, head.size() + body.size());
    return Outcome::Done;
  }
  ByteWriter(packet_->data + packetBytes_).write(RecordHeader::of(tag, head.size() + body.size()));
  packetBytes_ += sizeof(RecordHeader) + head.size();
  SendQueue::Entry entry = seal(--credits_ == 0 ? RecordHeader::kStarved : 0);
  entry.work.inlined = false;
  entry.work.second = {body.data(), static_cast<uint32_t>(body.size()), region->localKey()};
  entry.region = std::move(region);
  entry.operation = &completion;
  sendQueue_->push(std::move(entry));
  operations_.expect(*sendQueue_, completion);
  loop_.atTurnEnd(flushJob_);
  return Outcome::Started;
}

bool RdmaLink::openPacket() {
  if (packet_ != nullptr && !trySeal()) return false;
  postIfMany();
  packet_ = sendQueue_->takeSlot();
  return packet_ != nullptr;
}

void RdmaLink::postIfMany() {
  if (sendQueue_->unposted() >= kMaxUnposted) sendQueue_->post();
}

bool RdmaLink::mayPush() {
  if (credits_ > 0) [[likely]]
    return !grants_.holdsFrames() && sendQueue_->hasRoom();
  sendQueue_->setStalled(true);
  return false;
}

bool RdmaLink::trySeal() {
  if (!mayPush()) return false;
  sendQueue_->push(seal(--credits_ == 0 ? RecordHeader::kStarved : 0));
  loop_.atTurnEnd(flushJob_);
  return true;
}

SendQueue::Entry RdmaLink::seal(uint8_t flags) {
  auto first = ByteReader({packet_->data, packetBytes_}).read<RecordHeader>();
  first.setTerms(sendQueue_->window().grant(), flags);
  ByteWriter(packet_->data).write(first);
  return entryFor(std::exchange(packet_, nullptr), std::exchange(packetBytes_, 0));
}

SendQueue::Entry RdmaLink::entryFor(Slot* slot, size_t sizeBytes) {
  return {.work = {.inlined = sizeBytes <= sendQueue_->queuePair().maxInlineBytes(),
                   .first = {slot->data, static_cast<uint32_t>(sizeBytes), slot->localKey}},
          .slot = slot};
}

void RdmaLink::grantIfDue() {
  if (!sendQueue_->window().wantsOwnPacket() || !sendQueue_->hasRoom()) return;
  Slot* slot = sendQueue_->takeSlot();
  if (slot == nullptr) return;
  RecordHeader grant{};
  grant.setTerms(sendQueue_->window().grantInOwnPacket(), RecordHeader::kGrant);
  ByteWriter(slot->data).write(grant);
  sendQueue_->push(entryFor(slot, sizeof(RecordHeader)));
}

void RdmaLink::flush() {
  if (!usable()) return;
  if (packetBytes_ > 0) {
    // A sink that found the packet full has nothing else to tell it that it has gone.
    if (trySeal() && sinkWantsRoom_) sendQueue_->wake();
  } else if (packet_ != nullptr) {
    sendQueue_->giveBack(std::exchange(packet_, nullptr));
  }
  grantIfDue();
  operations_.issue(*sendQueue_);
  sendQueue_->post();
  flushJob_.unlink();
}

void RdmaLink::onPacket(Bytes packet) {
  if (peerMisbehaved_ || deliver(packet)) [[likely]]
    return;
  onMisbehaviour("the peer sent an RDMA packet that is malformed or has no credit");
}

void RdmaLink::onMisbehaviour(std::string_view what) {
  peerMisbehaved_ = true;
  sendQueue_->fail(Error(ErrorCode::Protocol, std::string(what)));
}

// False if the peer broke the protocol.
bool RdmaLink::deliver(Bytes packet) {
  const auto first = ByteReader(packet).read<RecordHeader>();
  const bool onCredit = (first.flags() & (RecordHeader::kGrant | RecordHeader::kParting)) == 0;
  if (packet.size() < sizeof first || first.zero != 0 || peerParted_ ||
      (onCredit && !sendQueue_->window().expectsPacket()) ||
      credits_ + first.credits > ReceivePool::kMaxWindow) {
    return false;
  }
  if (first.credits > 0 && credits_ == 0) {
    sendQueue_->setStalled(false);
    sendQueue_->wake();
  }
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
    } else if (record.tag == Rails::kTag && rails_) [[unlikely]] {
      if (!rails_->onFrame(frame)) return false;
    } else {
      sink_->onFrame(record.tag, frame);
    }
    if (!sendQueue_) return true;
  }
  if (onCredit) onConsumed((first.flags() & RecordHeader::kStarved) != 0);
  return true;
}

void RdmaLink::onConsumed(bool peerStarved) {
  sendQueue_->window().onConsumed(peerStarved);
  if (sendQueue_->window().wantsOwnPacket()) loop_.atTurnEnd(flushJob_);
}

bool RdmaLink::finishOne() {
  return grants_.finishOne() ||
         (rails_ ? rails_->finishOne(operations_) : operations_.finishOne(sendQueue_.get()));
}

void RdmaLink::service() {
  if (!sendQueue_->status()) return reportFailure();
  // The peer should hear that a rail is down before it is asked for other keys.
  if (rails_) rails_->sendFrames(*this);
  // The sink may close the link in any call.
  while (usable() && finishOne()) {
  }
  if (!usable()) return;
  const bool packetLeft = packetBytes_ == 0 || trySeal();
  // Before the sink takes all the room again.
  grantIfDue();
  operations_.issue(*sendQueue_);
  loop_.atTurnEnd(flushJob_);
  if (packetLeft && std::exchange(sinkWantsRoom_, false)) sink_->onRoom();
}

void RdmaLink::reportFailure() {
  if (std::exchange(failureReported_, true)) return;
  // The peer's last words may say why.
  context_->drainReceives();
  if (!sendQueue_) return;
  const Status port = context_->checkPort(sendQueue_->port());
  sink_->onLinkFailed(Error((port ? sendQueue_->status() : port).error()));
}

std::unique_ptr<MemoryGrant> RdmaLink::noteIfFailed(Result<std::unique_ptr<MemoryGrant>> grant) {
  if (grant) return *std::move(grant);
  operations_.notePinFailure(grant.error());
  return nullptr;
}

std::unique_ptr<MemoryGrant> RdmaLink::exposeRegion(MutableBytes bytes, Rights rights) {
  return usable() && !bytes.empty() ? noteIfFailed(grants_.exposeRegion(bytes, rights)) : nullptr;
}

std::unique_ptr<MemoryGrant> RdmaLink::expose(const Exposure& exposure, std::vector<RemoteRegion>& regions) {
  if (!usable()) return nullptr;
  const RailView alone{sendQueue_.get()};
  return noteIfFailed(
      grants_.expose(exposure, rails_ ? rails_->choose(exposure) : std::span(&alone, 1), regions));
}

void RdmaLink::start(RemoteOperations::Operation operation) {
  if (!usable()) return;
  if (operation.kind == Work::Kind::Read) operation.ticket = ++lastTicket_;
  if (operation.key.rail == 0) {
    operations_.add(operation);
  } else if (operation.kind != Work::Kind::Read || !rails_ || !rails_->tryRead(operation)) {
    operations_.refuse(operation, Error(ErrorCode::Stale, "its rail is not open"));
  }
  loop_.atTurnEnd(flushJob_);
}

void RdmaLink::read(const RemoteKey& key, uint64_t offset, MutableBytes into, Completion& completion) {
  start({Work::Kind::Read, keyOf(key), offset, into, &completion});
}

void RdmaLink::readIntoDevice(const RemoteKey& key, uint64_t offset, MutableBytes into, DeviceKind& device,
                              Completion& completion) {
  start({Work::Kind::Read, keyOf(key), offset, into, &completion, {}, &device});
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
  if (!sendQueue_) return;
  operations_.forget(&completion);
  grants_.forget(completion);
  const Duration patience = std::min<Duration>(kAbandonPatience, loop_.options().graceTime);
  const TimePoint deadline = loop_.now() + patience;
  sendQueue_->disown(&completion, patience);
  if (rails_) rails_->abandon(completion, deadline);
  // Operations behind it may now go, or end.
  sendQueue_->wake();
}

void RdmaLink::drain() {
  lingers_ = false;
  if (sendQueue_) context_->drainReceives();
}

void RdmaLink::takeControlSocket(std::unique_ptr<Link>& controlSocket, std::optional<FrameTag> notice) {
  if (!controlSocket) lingers_ = false;
  if (lingers_ && usable()) controlSocket_ = {std::move(controlSocket), notice};
}

void RdmaLink::close() {
  if (!sendQueue_) return;
  trial_.end();
  if (rails_) rails_->close();
  grants_.endAll(loop_.now() + (lingers_ && usable() ? kClosePatience : Duration::zero()));
  sendQueue_->setStalled(false);
  const bool linger = lingers_ && usable();
  if (linger && packetBytes_ > 0) sendQueue_->push(seal(RecordHeader::kParting));
  if (packet_ != nullptr) sendQueue_->giveBack(std::exchange(packet_, nullptr));
  // Its completion says that all before it has arrived.
  if (linger && sendQueue_->retired() < sendQueue_->pushed())
    sendQueue_->push({.work = {.kind = Work::Kind::Write}});
  operations_.forget(nullptr);
  sendQueue_->disown(nullptr, linger ? kClosePatience : Duration::zero());
  connected_ = false;
  packetBytes_ = 0;
  flushJob_.unlink();
  context_->inherit(std::move(sendQueue_), std::move(controlSocket_), linger);
}

std::string RdmaLink::path() const {
  if (!rails_) return {};
  return concat(trial_.path().describe(), rails_->ready() > 1 ? concat(", ", rails_->ready(), " rails") : "");
}

std::string RdmaLink::remark() const {
  std::string ofPath = context_->path().remark();
  if (operations_.pinFailure().empty()) return ofPath;
  return concat(ofPath, ofPath.empty() ? "" : "; ", "some transfers are copied: ", operations_.pinFailure());
}

}  // namespace errand::detail
