#include <errand/transport/shm/feed.h>

#include <errand/transport/base/codec.h>

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace errand::detail {
namespace {

// A pipe is locked while it is filled or read, so two take turns, with a piece each.
constexpr size_t kPipes = std::tuple_size_v<PassedFiles>;
constexpr size_t kFeedPieceBytes = 256 << 10;
// A pipe's room is counted in pages, so pieces are cut where pages of any size end.
constexpr size_t kLargestPageBytes = 64 << 10;
constexpr int kFilledCountBits = 16;
// A reader that gets nothing during this many pieces of its own reads the rest in one call.
constexpr int kMostMisses = 2;

/// Where a piece starts in the memory. They are numbered from its end.
size_t pieceOffset(uint64_t address, size_t sizeBytes, uint64_t piece) {
  const uint64_t spanBytes = roundUp(address + sizeBytes, kLargestPageBytes) - address;
  return spanBytes - std::min(spanBytes, (piece + 1) * kFeedPieceBytes);
}

Bytes findOffered(std::span<const Bytes> offered, uint64_t address, uint64_t sizeBytes) {
  for (const Bytes bytes : offered) {
    const uint64_t offset = address - reinterpret_cast<uintptr_t>(bytes.data());
    if (offset <= bytes.size() && sizeBytes <= bytes.size() - offset) return bytes.subspan(offset, sizeBytes);
  }
  return {};
}

}  // namespace

Result<bool> Feeder::step(const ShmSession& session, std::span<const Bytes> offered) {
  if (session_ != nullptr && session_ != &session) return false;
  ShmFeed& feed = session.peer().feed;
  const uint64_t request = feed.request.load(std::memory_order_acquire);
  if (request != request_) leave(session);
  if (session_ == nullptr) {
    if (request == 0 || feed.filled.load(std::memory_order_relaxed) >> kFilledCountBits == request)
      return false;
    // Each request gets one try.
    feed.filled.store(request << kFilledCountBits, std::memory_order_relaxed);
    bytes_ = findOffered(offered, feed.address.load(std::memory_order_relaxed),
                         feed.sizeBytes.load(std::memory_order_relaxed));
    if (bytes_.empty()) return false;
    session_ = &session;
    request_ = request;
    filled_ = 0;
  } else if (filled_ - feed.emptied.load(std::memory_order_acquire) >= kPipes) {
    return false;
  }
  if (pieceOffset(reinterpret_cast<uintptr_t>(bytes_.data()), bytes_.size(), filled_) == 0) return false;
  Status status = filled_ == 0 ? open() : Status();
  if (status) status = fill();
  // Not before, or each read would be sent pipes in vain where vmsplice is refused.
  if (status && filled_ == 0 &&
      sendWithFiles(session.socket, bytesOf(request), readEnds_[0], readEnds_[1]) < 0)
    status = systemError("passing descriptors", errno);
  if (!status) {
    leave(session);
    return status.error();
  }
  feed.filled.store(request << kFilledCountBits | ++filled_, std::memory_order_release);
  return true;
}

Status Feeder::open() {
  for (size_t i = 0; i < kPipes; ++i) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) return systemError("making a pipe", errno);
    readEnds_[i] = Fd(ends[0]);
    writeEnds_[i] = Fd(ends[1]);
    if (fcntl(ends[1], F_SETPIPE_SZ, static_cast<int>(kFeedPieceBytes)) < 0)
      return systemError("enlarging a pipe", errno);
  }
  return {};
}

Status Feeder::fill() {
  const auto address = reinterpret_cast<uintptr_t>(bytes_.data());
  const size_t start = pieceOffset(address, bytes_.size(), filled_);
  const size_t end = filled_ == 0 ? bytes_.size() : start + kFeedPieceBytes;
  const iovec piece{const_cast<std::byte*>(bytes_.data()) + start, end - start};
  const ssize_t put = vmsplice(writeEnds_[filled_ % kPipes].get(), &piece, 1, SPLICE_F_NONBLOCK);
  if (put != static_cast<ssize_t>(piece.iov_len)) return systemError("vmsplice", put < 0 ? errno : EFAULT);
  return {};
}

void Feeder::leave(const ShmSession& session) {
  if (session_ != &session) return;
  session_ = nullptr;
  writeEnds_ = {};
  readEnds_ = {};
}

FedRead::FedRead(const ShmSession& session, uint64_t request, uint64_t address, MutableBytes into)
    : session_(session),
      request_(request),
      address_(address),
      into_(into),
      back_(into.size()),
      missesLeft_(kMostMisses) {
  ShmFeed& feed = session_.own().feed;
  // Pipes that came too late for the last read count against the user's quota while they lie in the socket.
  if (feed.emptied.load(std::memory_order_relaxed) == 0) session_.clearDoorbell();
  feed.address.store(address, std::memory_order_relaxed);
  feed.sizeBytes.store(into.size(), std::memory_order_relaxed);
  feed.emptied.store(0, std::memory_order_relaxed);
  feed.request.store(request, std::memory_order_release);
}

FedRead::~FedRead() { session_.own().feed.request.store(0, std::memory_order_release); }

MutableBytes FedRead::next() {
  while (front_ > 0 && front_ < back_ && takePiece()) missesLeft_ = kMostMisses;
  size_t end = back_;
  if (front_ < back_ && missesLeft_-- > 0) {
    // Up to where a piece starts, and far enough to give the owner time.
    for (uint64_t piece = taken_;; ++piece) {
      const size_t start = pieceOffset(address_, into_.size(), piece);
      if (start < front_ + kFeedPieceBytes / 2) break;
      end = start;
    }
  }
  const size_t start = std::exchange(front_, end);
  return into_.subspan(start, end - start);
}

bool FedRead::takePiece() {
  ShmFeed& feed = session_.own().feed;
  const uint64_t filled = feed.filled.load(std::memory_order_acquire);
  if (filled >> kFilledCountBits != request_ || filled % (1 << kFilledCountBits) <= taken_) return false;
  const size_t start = pieceOffset(address_, into_.size(), taken_);
  const MutableBytes piece = into_.subspan(start, back_ - start);
  if ((taken_ == 0 && !receivePipes()) ||
      read(pipes_[taken_ % kPipes].get(), piece.data(), piece.size()) != std::ssize(piece)) {
    missesLeft_ = 0;
    return false;
  }
  back_ = start;
  feed.emptied.store(++taken_, std::memory_order_release);
  return true;
}

bool FedRead::receivePipes() {
  // Before them may lie rings of the doorbell, and pipes that came too late for an earlier read.
  constexpr int kMostMessages = 8;
  std::byte bytes[64];
  for (int i = 0; i < kMostMessages; ++i) {
    const ssize_t got = receiveWithFiles(session_.socket, bytes, pipes_);
    if (got <= 0) break;
    const Bytes last = Bytes(bytes, got).last(std::min<size_t>(got, sizeof request_));
    if (pipes_.back() && std::ranges::equal(last, bytesOf(request_))) {
      return std::ranges::all_of(pipes_,
                                 [](const Fd& end) { return fcntl(end.get(), F_SETFL, O_NONBLOCK) == 0; });
    }
  }
  return false;
}

}  // namespace errand::detail
