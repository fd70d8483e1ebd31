// Memory that one side of a shared-memory link offers to the other. A read on one host cannot be stopped, so
// each offer has a word in shared memory, and the reader checks after copying that it still stands.
#pragma once

#include <errand/transport/link.h>
#include <errand/transport/loop.h>
#include <errand/transport/shm/feed.h>
#include <errand/transport/shm/large_copy.h>
#include <errand/transport/shm/session.h>

#include <vector>

namespace errand::detail {

/// A RemoteKey as this transport fills it: `address` is in the owner's address space, and `detail` is one
/// more than the offset in its arena, or 0.
struct OfferToken {
  /// A slot's word is its generation times four, plus one of these.
  static constexpr uint64_t kVacant = 0, kOffered = 1, kBorrowed = 2;

  uint64_t generation;
  size_t slot;
  bool lendable;

  static OfferToken unpack(uint64_t token) {
    return {token >> 16, token % kShmOfferSlots, (token & 0x8000) != 0};
  }
  uint64_t pack() const { return generation << 16 | (lendable ? 0x8000 : 0) | slot; }
  uint64_t word(uint64_t state) const { return generation << 2 | state; }
};

/// The owner's side.
class ShmOffers : Immovable {
 public:
  ShmOffers(Loop& loop, Feeder& feeder, std::shared_ptr<ShmSession> session)
      : loop_(loop), feeder_(feeder), session_(std::move(session)) {}
  /// What is still on loan is never reused.
  ~ShmOffers();

  const ShmSession& session() const { return *session_; }
  std::unique_ptr<Exposure> expose(Bytes bytes, const SharedBuffer* owner);

  bool hasLoans() const { return !loans_.empty(); }
  bool hasReturns() const { return hasLoans() && session_->own().returns.load() != returnsSeen_; }
  /// Lets go of the buffers that the peer has returned.
  void collectReturns();
  /// The peer is gone.
  void forgetLoans() { loans_.clear(); }

  bool mayFeed() const { return !feedable_.empty(); }
  /// Takes a step in feeding the peer's read, if there is one, and says if it did.
  bool feed();
  void stopFeeding() { feeder_.leave(*session_); }

 private:
  class Offer;
  struct Loan {
    OfferToken token;
    SharedBuffer buffer;
  };
  void withdraw(OfferToken token, SharedBuffer buffer);
  void forgetFeedable(Bytes bytes);

  Loop& loop_;
  Feeder& feeder_;
  const std::shared_ptr<ShmSession> session_;
  std::vector<uint16_t> vacantSlots_;
  size_t slotsUsed_ = 0;
  uint64_t generation_ = 0;
  std::vector<Loan> loans_;
  std::vector<Bytes> feedable_;
  uint64_t returnsSeen_ = 0;
  std::string feedFailure_;
};

/// The reader's side.
class ShmPeerMemory {
 public:
  ShmPeerMemory(Loop& loop, std::shared_ptr<ShmSession> session);

  /// Unimplemented means that the bytes must come as messages.
  Status read(const RemoteKey& key, uint64_t offset, MutableBytes into);
  std::optional<SharedBuffer> borrow(const RemoteKey& key, size_t sizeBytes);

  /// Why process_vm_readv is not in use, if it is not.
  const std::string& remark() const { return refusal_; }

 private:
  const std::byte* mapped(const RemoteKey& key, uint64_t offset, size_t sizeBytes);
  void readMapped(const std::byte* from, uint64_t offset, MutableBytes into);
  Status readOrdinary(uint64_t address, MutableBytes into);
  Status readProcess(uint64_t address, MutableBytes into);

  Loop& loop_;
  const std::shared_ptr<ShmSession> session_;
  LargeCopier copier_;
  // For the rest of a region that has outgrown the cache, and so has no place there to lose.
  LargeCopier tailCopier_{1.1};
  std::string refusal_;
  uint64_t feedRequests_ = 0;
};

}  // namespace errand::detail
