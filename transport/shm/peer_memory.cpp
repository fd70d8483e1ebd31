#include <errand/transport/shm/peer_memory.h>

#include <errand/transport/base/text.h>

#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace errand::detail {
namespace {

// A spinning peer polls many times in this while, and a host's loop takes less between two slices.
constexpr Duration kSpinProbeTime = std::chrono::microseconds(3);

/// An id that has left the peer never returns to it, so a mark that is right vouches for the bytes that were
/// read before it.
ssize_t readThenMark(const ShmSession& session, iovec* local, iovec* remote, size_t count, uint64_t& mark) {
  local[count] = {&mark, sizeof mark};
  remote[count] = {reinterpret_cast<void*>(session.peerMarkAddress), sizeof mark};
  return process_vm_readv(session.peerProcess, local, count + 1, remote, count + 1, 0);
}

Error mustComeThroughRing() { return {ErrorCode::Unimplemented, "the bytes must come through the ring"}; }

/// Why this process must not look into the peer at all, if so.
Status checkReachable(const ShmSession& session) {
  const auto refuse = [](const char* why) { return Error(ErrorCode::PermissionDenied, why); };
  if (!session.sameUser) return refuse("the peer is another user");
  if (session.peerProcess == 0) return refuse("the peer is in another PID namespace");
  // The socket's maker may since have run another program, such as this one, and left the socket to a child.
  if (session.greeter != session.peerProcess) return refuse("the peer's process id names another process");
  return {};
}

}  // namespace

ShmPeerMemory::ShmPeerMemory(Loop& loop, std::shared_ptr<ShmSession> session)
    : loop_(loop), session_(std::move(session)), reach_(checkReachable(*session_)), processReads_(reach_) {
  if (!reach_) return;
  if (!loop.options().shmProcessRead)
    processReads_ = Error(ErrorCode::PermissionDenied, "shmProcessRead is off");
  if (session_->peerArenaLocation.descriptor != 0) openArena();
}

std::string ShmPeerMemory::remark() const {
  if (!reach_) return concat("all memory is copied through the ring: ", reach_.error().message());
  std::string remark;
  if (!processReads_)
    remark = concat("ordinary memory is copied through the ring: ", processReads_.error().message());
  if (!arenaStatus_) {
    remark += concat(remark.empty() ? "" : "; ",
                     "the peer's Buffers count as ordinary memory: ", arenaStatus_.error().message());
  }
  return remark;
}

void ShmPeerMemory::openArena() {
  auto file = openPeerArena(session_->socket, session_->peerProcess, session_->peerArenaLocation,
                            session_->memfdDevice);
  arenaStatus_ = file.status();
  if (file) arenaFile_ = *std::move(file);
}

bool ShmPeerMemory::mapArena() {
  // Only a shortage can pass.
  if (!arenaStatus_ && arenaStatus_.error().code() == ErrorCode::Overloaded) openArena();
  const Fd file = std::move(arenaFile_);
  if (!file) return false;
  const auto fileBytes = sealedFileSize(file);
  auto view = fileBytes ? SparseView::map(file, *fileBytes, false) : fileBytes.error();
  arenaStatus_ = view.status();
  if (view) session_->peerArena = *std::move(view);
  return arenaStatus_.ok();
}

const std::byte* ShmPeerMemory::mapped(const RemoteKey& key, uint64_t offset, size_t sizeBytes) {
  SparseView& arena = session_->peerArena;
  if (key.detail == 0 || (arena.size() == 0 && !mapArena())) return nullptr;
  const uint64_t start = key.detail - 1;
  if (start >= arena.size() || offset > arena.size() - start || sizeBytes > arena.size() - start - offset)
    return nullptr;
  arenaStatus_ = arena.enable(start + offset, sizeBytes);
  return arenaStatus_ ? arena.data() + start + offset : nullptr;
}

bool ShmPeerMemory::peerIsSpinning() const {
  const ShmSide& peer = session_->peer();
  if (peer.wakeFor.load(std::memory_order_relaxed) != 0) return false;
  const uint64_t polls = peer.polls.load(std::memory_order_relaxed);
  for (const TimePoint end = loop_.now() + kSpinProbeTime; loop_.now() < end;) {
    if (peer.polls.load(std::memory_order_relaxed) != polls) return true;
  }
  return false;
}

Status ShmPeerMemory::readProcess(iovec* local, iovec* remote, size_t count) {
  if (processReads_ && !liveness_) {
    if (auto liveness = PeerLiveness::of(session_->socket)) liveness_ = *std::move(liveness);
  }
  // Two cores copy through the ring faster than one reads another process, so a peer with time to spare
  // helps.
  if (processReads_ && liveness_ && !peerIsSpinning()) {
    uint64_t mark = 0;
    size_t sizeBytes = 0;
    for (size_t i = 0; i < count; ++i) sizeBytes += local[i].iov_len;
    const ssize_t got = readThenMark(*session_, local, remote, count, mark);
    const bool whole = got == static_cast<ssize_t>(sizeBytes + sizeof mark);
    // The peer chose the mark, and could have chosen a word that its successor has too.
    if (whole && mark == session_->peerMark && !liveness_->hasExited()) {
      loop_.counters().bytesProcessRead += sizeBytes;
      return {};
    }
    // A fault says something of this memory only.
    if (whole || (got < 0 && errno != EFAULT && errno != ENOMEM)) {
      processReads_ = whole
                          ? Error(ErrorCode::PermissionDenied, "the peer's process id names another process")
                          : systemError("process_vm_readv", errno);
      loop_.log(LogLevel::Info,
                concat("copying large payloads through the ring: ", processReads_.error().message()));
    }
  }
  return mustComeThroughRing();
}

bool ShmPeerMemory::stands(const RemoteKey& key) const {
  const OfferToken token = OfferToken::unpack(key.token);
  // A full fence, since a large memcpy is not ordered as plain loads are.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return session_->peer().offers[token.slot].load() == token.word(OfferToken::kOffered);
}

Status ShmPeerMemory::read(std::span<const ShmRead> reads) {
  if (!stands(reads[0].key)) return withdrawn();
  iovec local[kMaxReadsAtOnce + 1], remote[kMaxReadsAtOnce + 1];
  size_t unmapped = 0;
  for (const ShmRead& read : reads) {
    const MutableBytes into = read.into;
    if ((read.key.detail & kDeviceKey) != 0) return mustComeThroughRing();
    if (const std::byte* from = mapped(read.key, read.offset, into.size())) {
      std::memcpy(into.data(), from, into.size());
      loop_.counters().bytesMapped += into.size();
    } else {
      local[unmapped] = {into.data(), into.size()};
      remote[unmapped++] = {reinterpret_cast<void*>(read.key.address + read.offset), into.size()};
    }
  }
  const Status status = unmapped > 0 ? readProcess(local, remote, unmapped) : Status();
  return stands(reads[0].key) ? status : withdrawn();
}

std::optional<DeviceExport> ShmPeerMemory::deviceExport(const RemoteKey& key) {
  if ((key.detail & kDeviceKey) == 0) return std::nullopt;
  const std::byte* entry = mapped({0, 0, key.detail & ~kDeviceKey}, 0, sizeof(DeviceExport));
  if (entry == nullptr) return std::nullopt;
  const auto exported = ByteReader({entry, sizeof(DeviceExport)}).read<DeviceExport>();
  return stands(key) ? std::optional(exported) : std::nullopt;
}

std::optional<SharedBuffer> ShmPeerMemory::borrow(const RemoteKey& key, size_t sizeBytes) {
  const OfferToken token = OfferToken::unpack(key.token);
  const std::byte* data = token.lendable ? mapped(key, 0, sizeBytes) : nullptr;
  uint64_t word = token.word(OfferToken::kOffered);
  if (data == nullptr ||
      !session_->peer().offers[token.slot].compare_exchange_strong(word, token.word(OfferToken::kBorrowed))) {
    return std::nullopt;
  }
  loop_.counters().bytesBorrowed += sizeBytes;
  const auto giveBack = [session = session_, token](const void*) {
    if (getpid() != session->ownProcess) return;
    session->peer().offers[token.slot].store(token.word(OfferToken::kVacant));
    session->peer().returns.fetch_add(1);
    session->wakePeer(ShmSide::kWakeForReturns);
  };
  return SharedBuffer({data, sizeBytes}, std::shared_ptr<const void>(data, giveBack));
}

}  // namespace errand::detail
