#include <errand/transport/shm/shm_link.h>

#include <errand/transport/base/text.h>
#include <errand/transport/memory/buffer_pool.h>

namespace errand::detail {
namespace {

constexpr int kMaxFramesPerPoll = 64;

}  // namespace

ShmLink::ShmLink(Loop& loop, Poller& poller, Heir heir)
    : loop_(loop), poller_(poller), heir_(std::move(heir)), setup_(loop) {
  limits_.maxShortBytes = 120;
  // The loop does this copy itself, so it must be a small part of a turn.
  limits_.maxReadBytes = 1 << 20;
  limits_.maxDeviceReadBytes = ShmDeviceReads::kMaxBatchBytes;
  limits_.fragmentedBytes = 8 << 10;
  limits_.rendezvousBytes = 32 << 10;
  // Two cores copy through the ring up to twice as fast as one reads another process.
  limits_.unsharedRendezvousBytes = limits_.streamedRendezvousBytes;
}

ShmLink::~ShmLink() {
  close();
  if (offers_ && offers_->hasLoans()) heir_(std::move(offers_));
}

Status ShmLink::invite() {
  auto invitation = setup_.invite();
  if (invitation) invitation_ = *invitation;
  return invitation.status();
}

Status ShmLink::connect(Bytes peerAddress) {
  const bool dialling = !invitation_.empty();
  if (Status status = dialling ? setup_.admit(*session_) : setup_.join(peerAddress, *session_); !status)
    return status;
  if (Status status = watch(poller_, session_->socket.get(), EPOLLIN); !status) return status;
  writer_ = session_->writer();
  reader_ = session_->reader();
  limits_.maxFrameBytes = writer_->maxFrameBytes();
  // The acceptor opens when the dialler's greeting comes.
  if (dialling) open();
  return {};
}

void ShmLink::open() {
  offers_ = std::make_unique<ShmOffers>(loop_, session_);
  peerMemory_.emplace(loop_, session_);
  open_ = true;
  loop_.startPolling(*this);
}

[[gnu::hot]] std::byte* ShmLink::claim(size_t sizeBytes) {
  if (!open_) [[unlikely]]
    return nullptr;
  std::byte* room = writer_->claim(sizeBytes);
  knownRoom_ = writer_->knownRoom();
  if (room == nullptr) [[unlikely]]
    awaitRoom();
  return room;
}

void ShmLink::awaitRoom() {
  blocked_ = true;
  disarm();
}

[[gnu::hot]] void ShmLink::commit(FrameTag tag, size_t sizeBytes) {
  writer_->commit(tag, sizeBytes);
  knownRoom_ = writer_->knownRoom();
  loop_.atTurnEnd(notifyJob_);
}

[[gnu::hot]] void ShmLink::notifyPeer() {
  wakePeer(ShmSide::kWakeForFrames);
  // An answer is likely.
  disarm();
}

void ShmLink::wakePeer(uint32_t reason) {
  if (session_->wakePeer(reason)) ++loop_.counters().wakeUpsSent;
}

[[gnu::hot]] void ShmLink::receive(int maxFrames) {
  framesLeft_ = maxFrames;
  do {
    FrameTag tag = 0;
    Bytes frame;
    const RingReader::Found found = reader_->next(tag, frame);
    if (found == RingReader::Found::Frame) [[likely]] {
      sink_->onFrame(tag, frame);
    } else {
      if (found == RingReader::Found::Corruption) return onCorruption();
      framesLeft_ = 0;
    }
    if (reader_->publish()) wakePeer(ShmSide::kWakeForRoom);
  } while (--framesLeft_ > 0);
}

void ShmLink::onCorruption() {
  sink_->onLinkFailed(Error(ErrorCode::Protocol, "the peer corrupted the shared ring"));
}

[[gnu::hot]] bool ShmLink::poll() {
  const bool arrived = reader_->hasRecord();
  if (arrived) receive(kMaxFramesPerPoll);
  return (open_ && (blocked_ || !reads_.empty() || offers_->inUse()) && serveTransfers()) || arrived;
}

bool ShmLink::serveTransfers() {
  if (loop_.spinning()) {
    std::atomic<uint64_t>& polls = session_->own().polls;
    polls.store(polls.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }
  if (offers_->hasReturns()) offers_->collectReturns();
  bool worked = !reads_.empty();
  if (worked) readNext();
  if (open_ && blocked_ && writer_->roomGrew()) {
    blocked_ = false;
    sink_->onRoom();
    worked = true;
  }
  return worked;
}

// The pieces of one offer are read together, since a system call for each would cost as much as its copy.
void ShmLink::readNext() {
  const std::span<const ShmRead> waiting = reads_.items();
  size_t count = 1;
  for (size_t sizeBytes = waiting[0].into.size();
       count < std::min(waiting.size(), ShmPeerMemory::kMaxReadsAtOnce); ++count) {
    sizeBytes += waiting[count].into.size();
    if (sizeBytes > limits_.maxReadBytes || waiting[count].completion != waiting[0].completion ||
        waiting[count].key.token != waiting[0].key.token)
      break;
  }
  const Status status = peerMemory_->read(waiting.first(count));
  for (readsDone_ = count; readsDone_ > 0;) {
    --readsDone_;
    reads_.pop().completion->onComplete(status);
  }
}

bool ShmLink::arm() {
  if (!reads_.empty()) return false;
  session_->requestWake(ShmSide::kWakeForFrames | ShmSide::kWakeForReturns |
                        (blocked_ ? ShmSide::kWakeForRoom : 0));
  if (reader_->hasRecord() || (blocked_ && writer_->roomGrew()) || offers_->hasReturns()) {
    session_->own().wakeFor.store(0, std::memory_order_relaxed);
    return false;
  }
  loop_.countLinksOnDescriptors(1);
  return armed_ = true;
}

void ShmLink::disarm() {
  if (!armed_) return;
  armed_ = false;
  session_->own().wakeFor.store(0, std::memory_order_relaxed);
  loop_.countLinksOnDescriptors(-1);
  loop_.startPolling(*this);
}

void ShmLink::onEvents(uint32_t) {
  if (!open_) {
    const auto greeted = setup_.finishJoining(*session_);
    if (!greeted) return sink_->onLinkFailed(greeted.error());
    if (!*greeted) return;
    open();
  } else if (!session_->clearDoorbell()) {
    drain();
    if (open_) sink_->onLinkFailed(Error(ErrorCode::Disconnected, "the peer closed the connection"));
    return;
  }
  disarm();
  poll();
}

void ShmLink::pauseInput() {
  // What has arrived is read before a timer judges its sender.
  if (!loop_.timersMayBeDue()) framesLeft_ = 0;
}

void ShmLink::drain() {
  // Bounded by what the ring can hold, in case the peer is still writing.
  const size_t rounds = session_->memory.size() / kLineBytes;
  for (size_t i = 0; i < rounds && open_ && reader_->hasRecord(); ++i) receive(1);
}

std::unique_ptr<MemoryGrant> ShmLink::expose(const Exposure& exposure, std::vector<RemoteRegion>& regions) {
  return open_ ? offers_->expose(exposure, regions) : nullptr;
}

void ShmLink::read(const RemoteKey& key, uint64_t offset, MutableBytes into, Completion& completion) {
  reads_.push({key, offset, into, &completion});
  disarm();
}

void ShmLink::readIntoDevice(const RemoteKey& key, uint64_t offset, MutableBytes into, DeviceKind& device,
                             Completion& completion) {
  if (!deviceReads_) deviceReads_ = std::make_unique<ShmDeviceReads>(loop_, *peerMemory_);
  deviceReads_->add({key, offset, into, &completion}, device);
}

std::optional<SharedBuffer> ShmLink::borrow(const RemoteKey& key, size_t sizeBytes) {
  return peerMemory_->borrow(key, sizeBytes);
}

void ShmLink::abandon(Completion& completion) {
  if (readsDone_ > 0 && reads_.front().completion == &completion) readsDone_ = 0;
  reads_.eraseIf([&](const ShmRead& read) { return read.completion == &completion; });
  if (deviceReads_) deviceReads_->abandon(completion);
}

void ShmLink::close() {
  if (notifyJob_.linked()) notifyPeer();
  disarm();
  open_ = false;
  framesLeft_ = 0;
  knownRoom_ = {};
  reads_.clear();
  readsDone_ = 0;
  if (deviceReads_) deviceReads_->close();
  notifyJob_.unlink();
  Polled::unlink();
  unwatch();
}

std::string ShmLink::remark() const {
  std::string remark = peerMemory_ ? peerMemory_->remark() : "";
  if (const Status sharing = loop_.buffers().sharing(); !sharing)
    remark += concat(remark.empty() ? "" : "; ", "Buffers are not shared: ", sharing.error().message());
  if (deviceReads_ && !deviceReads_->refusal()) {
    remark += concat(remark.empty() ? "" : "; ",
                     "the peer's device memory is staged: ", deviceReads_->refusal().error().message());
  }
  return remark;
}

}  // namespace errand::detail
