#include <errand/transport/shm/shm_link.h>

#include <errand/transport/base/text.h>
#include <errand/transport/memory/buffer_pool.h>

namespace errand::detail {
namespace {

constexpr int kMaxFramesPerTurn = 64;
// A turn's first frame shows at once, and the rest in batches. Writing to a line that the peer polls is slow.
constexpr uint32_t kFramesPerBatch = 32;
// After this many empty polls the loop is spinning, and the next frame most likely comes alone.
constexpr uint32_t kPollsOfASpin = 2;
constexpr uint32_t kPollsOfALateAnswer = 64;
// This many frames one way, with none back, are a stream. A reader that kept up with one would contend with
// the writer for every line, so when it has caught up it rests.
constexpr uint32_t kFramesOfAStream = 32;
constexpr Duration kRest = std::chrono::microseconds(4);
// Copying is work that the loop does itself, so these bound a turn. Smaller process reads cost some 6% more,
// and are for transfers that other frames have to wait behind.
constexpr size_t kLoneReadBytes = 4 << 20;
constexpr size_t kSharedReadBytes = 1 << 20;

// Taking a batch's lines ahead gains up to a quarter on an EPYC of family 17h, and loses up to a tenth on a
// Zen 3. That is family 19h without AVX-512.
bool takingLinesPays() {
#if defined(__x86_64__)
  return !__builtin_cpu_is("amdfam19h") || __builtin_cpu_supports("avx512f");
#else
  return true;
#endif
}

}  // namespace

ShmLink::ShmLink(Loop& loop, Poller& poller, Heir heir)
    : loop_(loop), takesLines_(takingLinesPays()), poller_(poller), heir_(std::move(heir)), setup_(loop) {
  limits_.maxShortBytes = 120;
  limits_.maxReadBytes = kLoneReadBytes;
  limits_.trailingBytes = kLargePieceBytes;
  limits_.rendezvousBytes = 32 << 10;
  // Two cores copy through the ring up to twice as fast as one reads another process.
  limits_.unsharedRendezvousBytes = limits_.streamedRendezvousBytes;
  limits_.headStartBelowBytes = 2 << 20;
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
  duplex_.emplace(session_->outgoing(), session_->incoming());
  limits_.maxFrameBytes = duplex_->ring().maxFrameBytes();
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

std::byte* ShmLink::claim(size_t sizeBytes) {
  if (!open_) [[unlikely]]
    return nullptr;
  std::byte* room = duplex_->claim(sizeBytes);
  knownRoom_ = duplex_->knownRoom();
  if (room == nullptr) [[unlikely]]
    awaitRoom();
  return room;
}

void ShmLink::awaitRoom() {
  blocked_ = true;
  disarm();
}

[[gnu::always_inline]] inline void ShmLink::putFrame(FrameTag tag, size_t sizeBytes, bool hold) {
  lullDue_ = duplex_->commit(tag, sizeBytes, hold);
  receivedInRow_ = 0;
  const bool streaming = ++sentInRow_ >= kFramesOfAStream;
  knownRoom_ = duplex_->knownRoom();
  if (takesLines_ && (streaming || hold)) duplex_->ring().expectMore(sizeBytes);
}

[[gnu::hot]] void ShmLink::commit(FrameTag tag, size_t sizeBytes) {
  // Most frames of a busy turn join a batch, whose release is arranged already.
  if (duplex_->holds() && framesInTurn_ % kFramesPerBatch != 0 && sizeBytes < kLargePieceBytes) {
    ++framesInTurn_;
    return putFrame(tag, sizeBytes, true);
  }
  commitOther(tag, sizeBytes);
}

[[gnu::hot]] void ShmLink::commitOther(FrameTag tag, size_t sizeBytes) {
  bool hold = loop_.inTurn() && framesInTurn_++ % kFramesPerBatch != 0;
  if (isUnlikely(sizeBytes >= kLargePieceBytes)) {
    // The peer copies it out while the next is copied in. It may ask for more as fast, so the turn must end.
    hold = false;
    pauseInput();
  }
  putFrame(tag, sizeBytes, hold);
  loop_.atTurnEnd(notifyJob_);
}

void ShmLink::copyLargePiece(std::byte* room, Bytes piece) { copier_.copy(room, piece, loop_); }

void ShmLink::notifyPeer() {
  duplex_->ring().release();
  framesInTurn_ = 0;
  wakePeer(ShmSide::kWakeForFrames);
  // An answer is likely.
  disarm();
}

void ShmLink::wakePeer(uint32_t reason) {
  if (session_->wakePeer(reason)) ++loop_.counters().wakeUpsSent;
}

[[gnu::always_inline]] inline void ShmLink::receive(int maxFrames) {
  FrameTag tag = 0;
  Bytes frame;
  for (framesLeft_ = maxFrames; framesLeft_ > 0 && open_; --framesLeft_) {
    Duplex::Found found = maxFrames > 1 ? duplex_->nextInRing(tag, frame) : Duplex::Found::Nothing;
    if (found == Duplex::Found::Nothing) found = duplex_->next(tag, frame);
    if (found == Duplex::Found::Frame) [[likely]] {
      sentInRow_ = 0;
      ++receivedInRow_;
      // A frame that comes alone is likely to get one answer.
      if (maxFrames == 1) preferBox(true);
      sink_->onFrame(tag, frame);
    } else if (found == Duplex::Found::Corruption) {
      return onCorruption();
    }
    if (duplex_->publish()) wakePeer(ShmSide::kWakeForRoom);
    if (found == Duplex::Found::Nothing) break;
  }
}

void ShmLink::onCorruption() {
  sink_->onLinkFailed(Error(ErrorCode::Protocol, "the peer corrupted the shared ring"));
}

[[gnu::hot]] bool ShmLink::poll() {
  const bool worked = receivedInRow_ < kFramesOfAStream ? pollRing() : pollStream();
  return (open_ && (blocked_ || !reads_.empty() || offers_->hasLoans()) && doChores(worked)) || worked;
}

[[gnu::always_inline]] inline bool ShmLink::lookAfterLull() {
  lullDue_ = false;
  if (!loop_.spinsOnlyFor(*this)) return duplex_->hasRecord();
  emptyPolls_ = kPollsOfASpin;
  lull_.wait();
  // The peer is done with that box by now, and will not look at it until its own lull is over.
  duplex_->takeBoxLines();
  const bool answered = duplex_->hasRecord();
  lull_.record(answered);
  return answered;
}

[[gnu::always_inline]] inline bool ShmLink::pollRing() {
  if (!(lullDue_ ? lookAfterLull() : duplex_->hasRecord())) {
    if (++emptyPolls_ == kPollsOfALateAnswer) lull_.onLateAnswer();
    return false;
  }
  if (std::exchange(emptyPolls_, 0) >= kPollsOfASpin) {
    // Looking for a second frame would delay the answer to the first by a cache miss.
    receive(1);
  } else {
    receiveBatch();
  }
  return true;
}

bool ShmLink::pollStream() {
  // What has arrived is read before a timer judges its sender.
  if (restEnd_ && loop_.now() < *restEnd_ && !loop_.timersMayBeDue()) return false;
  restEnd_.reset();
  if (!duplex_->hasRecord()) return false;
  receiveBatch();
  if (framesLeft_ > 0) restEnd_ = loop_.now() + kRest;
  return true;
}

void ShmLink::receiveBatch() {
  preferBox(false);
  receive(kMaxFramesPerTurn);
}

bool ShmLink::doChores(bool tookFrames) {
  bool worked = false;
  if (offers_->hasReturns()) offers_->collectReturns();
  if (!reads_.empty()) {
    if (tookFrames && transferring_) limits_.maxReadBytes = kSharedReadBytes;
    // Their handlers go first, but not twice in a row.
    readWaited_ = tookFrames && !readWaited_;
    if (!readWaited_) readNext();
    worked = true;
  }
  if (open_ && blocked_ && duplex_->ring().roomGrew()) {
    blocked_ = false;
    sink_->onRoom();
    worked = true;
  }
  return worked;
}

void ShmLink::readNext() {
  const Read read = reads_.front();
  reads_.erase(reads_.begin());
  read.completion->onComplete(peerMemory_->read(read.key, read.offset, read.into));
  transferring_ = !reads_.empty();
  if (!transferring_) limits_.maxReadBytes = kLoneReadBytes;
}

bool ShmLink::arm() {
  lullDue_ = false;
  emptyPolls_ = 0;
  if (!reads_.empty()) return false;
  session_->requestWake(ShmSide::kWakeForFrames | ShmSide::kWakeForReturns |
                        (blocked_ ? ShmSide::kWakeForRoom : 0));
  if (duplex_->hasRecord() || (blocked_ && duplex_->ring().roomGrew()) || offers_->hasReturns()) {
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
  for (size_t i = 0; i < rounds && open_ && duplex_->hasRecord(); ++i) receive(1);
}

std::unique_ptr<MemoryGrant> ShmLink::expose(Bytes bytes, const SharedBuffer* owner) {
  return open_ ? offers_->expose(bytes, owner) : nullptr;
}

void ShmLink::read(const RemoteKey& key, uint64_t offset, MutableBytes into, Completion& completion) {
  reads_.push_back({key, offset, into, &completion});
  disarm();
}

std::optional<SharedBuffer> ShmLink::borrow(const RemoteKey& key, size_t sizeBytes) {
  return peerMemory_->borrow(key, sizeBytes);
}

void ShmLink::abandon(Completion& completion) {
  std::erase_if(reads_, [&](const Read& read) { return read.completion == &completion; });
}

void ShmLink::close() {
  if (notifyJob_.linked()) notifyPeer();
  disarm();
  open_ = false;
  knownRoom_ = {};
  reads_.clear();
  notifyJob_.unlink();
  Polled::unlink();
  unwatch();
}

std::string ShmLink::remark() const {
  std::string remark = peerMemory_ ? peerMemory_->remark() : "";
  if (const Status sharing = loop_.buffers().sharing(); !sharing)
    remark += concat(remark.empty() ? "" : "; ", "Buffers are not shared: ", sharing.error().message());
  return remark;
}

}  // namespace errand::detail
