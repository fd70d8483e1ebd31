// Memory that one side of a shared-memory link offers to the other. A read on one host cannot be stopped, so
// each offer has a word in shared memory, and the reader checks after copying that it still stands.
#pragma once

#include <errand/transport/link.h>
#include <errand/transport/loop.h>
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
  ShmOffers(Loop& loop, std::shared_ptr<ShmSession> session) : loop_(loop), session_(std::move(session)) {}
  /// What is still on loan is never reused.
  ~ShmOffers();

  const ShmSession& session() const { return *session_; }
  std::unique_ptr<MemoryGrant> expose(const Exposure& exposure, std::vector<RemoteRegion>& regions);

  /// Whether anything is on offer or on loan.
  bool inUse() const { return slotsUsed_ != vacantSlots_.size(); }
  bool hasLoans() const { return !loans_.empty(); }
  bool hasReturns() const { return hasLoans() && session_->own().returns.load() != returnsSeen_; }
  /// Lets go of the buffers that the peer has returned.
  void collectReturns();
  /// The peer is gone.
  void forgetLoans() { loans_.clear(); }

 private:
  class Offer;
  struct Loan {
    OfferToken token;
    SharedBuffer buffer;
  };
  void withdraw(OfferToken token, SharedBuffer buffer);

  Loop& loop_;
  const std::shared_ptr<ShmSession> session_;
  std::vector<uint16_t> vacantSlots_;
  size_t slotsUsed_ = 0;
  uint64_t generation_ = 0;
  std::vector<Loan> loans_;
  uint64_t returnsSeen_ = 0;
};

}  // namespace errand::detail
