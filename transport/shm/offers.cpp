#include <errand/transport/shm/offers.h>

#include <errand/transport/base/text.h>
#include <errand/transport/memory/buffer_pool.h>

#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>

namespace errand::detail {
namespace {

/// Returns as one process_vm_readv of both would. An id that has left the peer never returns to it, so a mark
/// that is right vouches for the bytes that were read before it.
ssize_t readThenMark(const ShmSession& session, uint64_t address, MutableBytes into, uint64_t& mark) {
  // Linux fills a lone destination some 4% faster than the first of two. From here on, that pays for a call.
  constexpr size_t kApartBytes = 1 << 20;
  const iovec local[] = {{into.data(), into.size()}, {&mark, sizeof mark}};
  const iovec remote[] = {{reinterpret_cast<void*>(address), into.size()},
                          {reinterpret_cast<void*>(session.peerMarkAddress), sizeof mark}};
  const pid_t peer = session.peerProcess;
  if (into.size() < kApartBytes) return process_vm_readv(peer, local, 2, remote, 2, 0);
  const ssize_t got = process_vm_readv(peer, local, 1, remote, 1, 0);
  if (got != std::ssize(into)) return got;
  const ssize_t more = process_vm_readv(peer, &local[1], 1, &remote[1], 1, 0);
  return more < 0 ? more : got + more;
}

}  // namespace

class ShmOffers::Offer final : public Exposure {
 public:
  Offer(ShmOffers& offers, SharedBuffer buffer) : offers_(offers), buffer_(std::move(buffer)) {}
  ~Offer() override {
    if (!feedable.empty()) offers_.forgetFeedable(feedable);
    offers_.withdraw(OfferToken::unpack(key.token), std::move(buffer_));
  }

  Bytes feedable;

 private:
  ShmOffers& offers_;
  SharedBuffer buffer_;
};

ShmOffers::~ShmOffers() {
  collectReturns();
  for (const Loan& loan : loans_) loop_.buffers().retire(loan.buffer.data());
}

std::unique_ptr<Exposure> ShmOffers::expose(Bytes bytes, const SharedBuffer* owner) {
  if (vacantSlots_.empty()) {
    if (slotsUsed_ == kShmOfferSlots) return nullptr;
    vacantSlots_.push_back(static_cast<uint16_t>(slotsUsed_++));
  }
  const auto offset = session_->sameUser ? loop_.buffers().arenaOffset(bytes) : std::nullopt;
  // Loans can last for ever, so they get only half of the slots.
  const bool lendable = owner != nullptr && offset && slotsUsed_ - vacantSlots_.size() < kShmOfferSlots / 2;
  const OfferToken token{++generation_ & (UINT64_MAX >> 16), vacantSlots_.back(), lendable};
  auto offer = std::make_unique<Offer>(*this, lendable ? *owner : SharedBuffer());
  vacantSlots_.pop_back();
  offer->key = {reinterpret_cast<uintptr_t>(bytes.data()), token.pack(), offset ? *offset + 1 : 0};
  session_->own().offers[token.slot].store(token.word(OfferToken::kOffered), std::memory_order_release);
  if (!offset && suitsFeeding(*session_, bytes.size()) && loop_.options().shmProcessRead)
    offer->feedable = feedable_.emplace_back(bytes);
  return offer;
}

bool ShmOffers::feed() {
  const Result<bool> fed = feeder_.step(*session_, feedable_);
  if (!fed && std::exchange(feedFailure_, fed.error().message()) != feedFailure_)
    loop_.log(LogLevel::Info, concat("leaving a peer to read large payloads unaided: ", feedFailure_));
  return fed && *fed;
}

void ShmOffers::forgetFeedable(Bytes bytes) {
  stopFeeding();
  feedable_.erase(std::ranges::find_if(
      feedable_, [&](Bytes other) { return other.data() == bytes.data() && other.size() == bytes.size(); }));
}

void ShmOffers::withdraw(OfferToken token, SharedBuffer buffer) {
  uint64_t word = token.word(OfferToken::kOffered);
  session_->own().offers[token.slot].compare_exchange_strong(word, token.word(OfferToken::kVacant));
  // Whatever the owner writes to the memory next comes after the withdrawal.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (token.lendable && word == token.word(OfferToken::kBorrowed)) {
    loans_.push_back({token, std::move(buffer)});
  } else {
    vacantSlots_.push_back(static_cast<uint16_t>(token.slot));
  }
}

void ShmOffers::collectReturns() {
  returnsSeen_ = session_->own().returns.load();
  std::erase_if(loans_, [&](const Loan& loan) {
    if (session_->own().offers[loan.token.slot].load() == loan.token.word(OfferToken::kBorrowed))
      return false;
    vacantSlots_.push_back(static_cast<uint16_t>(loan.token.slot));
    return true;
  });
}

ShmPeerMemory::ShmPeerMemory(Loop& loop, std::shared_ptr<ShmSession> session)
    : loop_(loop), session_(std::move(session)) {
  if (!loop.options().shmProcessRead) {
    refusal_ = "shmProcessRead is off";
  } else if (session_->peerProcess == 0) {
    refusal_ = "the peer is in another PID namespace";
  }
}

const std::byte* ShmPeerMemory::mapped(const RemoteKey& key, uint64_t offset, size_t sizeBytes) {
  if (key.detail == 0) return nullptr;
  if (const Fd file = std::move(session_->peerArenaFile)) {
    const auto fileBytes = sealedFileSize(file);
    auto mapping = fileBytes ? Mapping::shared(file, *fileBytes, false) : fileBytes.error();
    if (mapping) {
      session_->peerArena = *std::move(mapping);
    } else {
      loop_.log(LogLevel::Warning, mapping.error().withContext("cannot map a peer's buffers").message());
    }
  }
  const size_t arenaBytes = session_->peerArena.size();
  const uint64_t start = key.detail - 1;
  if (start >= arenaBytes || offset > arenaBytes - start || sizeBytes > arenaBytes - start - offset)
    return nullptr;
  return session_->peerArena.data() + start + offset;
}

void ShmPeerMemory::readMapped(const std::byte* from, uint64_t offset, MutableBytes into) {
  // Anything smaller fits the cache, where its receiver will want it.
  constexpr size_t kLargeBytes = 1 << 20;
  constexpr uint64_t kTailOffsetBytes = 16 << 20;
  if (into.size() >= kLargeBytes) {
    (offset < kTailOffsetBytes ? copier_ : tailCopier_).copy(into.data(), {from, into.size()}, loop_);
  } else {
    std::memcpy(into.data(), from, into.size());
  }
  loop_.counters().bytesMapped += into.size();
}

Status ShmPeerMemory::readOrdinary(uint64_t address, MutableBytes into) {
  // Waking the owner would cost more than it could save.
  if (!suitsFeeding(*session_, into.size()) || !refusal_.empty() || session_->peerSleeps())
    return readProcess(address, into);
  FedRead fed(*session_, ++feedRequests_, address, into);
  for (MutableBytes part = fed.next(); !part.empty(); part = fed.next()) {
    if (Status status = readProcess(address + (part.data() - into.data()), part); !status) return status;
  }
  loop_.counters().bytesProcessRead += fed.fedBytes();
  loop_.counters().bytesFed += fed.fedBytes();
  return {};
}

Status ShmPeerMemory::readProcess(uint64_t address, MutableBytes into) {
  if (refusal_.empty()) {
    uint64_t mark = 0;
    const ssize_t got = readThenMark(*session_, address, into, mark);
    const bool whole = got == static_cast<ssize_t>(into.size() + sizeof mark);
    if (whole && mark == session_->peerMark) {
      loop_.counters().bytesProcessRead += into.size();
      return {};
    }
    // A fault says something of this memory only.
    if (whole || (got < 0 && errno != EFAULT && errno != ENOMEM)) {
      refusal_ = whole ? "the peer's process id names another process"
                       : systemError("process_vm_readv", errno).message();
      loop_.log(LogLevel::Info, concat("copying large payloads through the ring: ", refusal_));
    }
  }
  return Error(ErrorCode::Unimplemented, "the peer's memory cannot be read");
}

Status ShmPeerMemory::read(const RemoteKey& key, uint64_t offset, MutableBytes into) {
  const OfferToken token = OfferToken::unpack(key.token);
  const auto stands = [&] {
    return session_->peer().offers[token.slot].load() == token.word(OfferToken::kOffered);
  };
  if (stands()) {
    Status status;
    if (const std::byte* from = mapped(key, offset, into.size())) {
      readMapped(from, offset, into);
    } else {
      status = readOrdinary(key.address + offset, into);
    }
    // A full fence, since a large memcpy is not ordered as plain loads are.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (stands()) return status;
  }
  return Error(ErrorCode::Cancelled, "the sender withdrew the data");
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
