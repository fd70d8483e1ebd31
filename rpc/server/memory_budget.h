#pragma once

#include <errand/transport/loop.h>

namespace errand::detail {

/// Bounds the memory that peers can make a node hold, by `Options::maxMemoryBytes`. A quarter is for calls
/// that come unasked, which can only be refused. The rest is for what is fetched, which can wait at its
/// sender, and for replies that have not been taken. So large transfers never keep small calls out.
class MemoryBudget final : Job, Immovable {
 public:
  /// What the node keeps about a call or a reply, beside its message.
  static constexpr uint64_t kOverheadBytes = 1024;

  /// A connection that holds nothing may send a call of this size, however full the budget is.
  static constexpr uint64_t kAlwaysFitsBytes = 1 << 20;

  /// A wish to fetch something. It waits behind the earlier ones of its connection.
  class Claim : public Listed<Claim> {
   public:
    uint64_t sizeBytes = 0;
    /// If not, some other claim that has been granted must be given back first.
    virtual bool fitsItsActor() const = 0;
    /// For one that has waited.
    virtual void onGranted() = 0;

   protected:
    ~Claim() = default;
  };

  /// One connection's part.
  class Share : public Listed<Share> {
   public:
    explicit Share(MemoryBudget& budget) : budget_(budget) {}

    /// One small call always fits, so that a health check does.
    bool hasEagerRoom(uint64_t sizeBytes) const {
      const auto wanted = static_cast<int64_t>(sizeBytes);
      if (isLikely(wanted <= eagerLeft_) && isLikely(wanted <= budget_.eagerLeft_)) return true;
      return eagerLeft_ == budget_.maxEagerBytes() / 2 &&
             (sizeBytes <= kAlwaysFitsBytes || wanted <= budget_.eagerLeft_);
    }
    [[gnu::cold, gnu::noinline]] Error noEagerRoom() const;
    void takeEager(uint64_t sizeBytes) {
      eagerLeft_ -= static_cast<int64_t>(sizeBytes);
      budget_.eagerLeft_ -= static_cast<int64_t>(sizeBytes);
    }
    void giveEager(uint64_t sizeBytes) {
      eagerLeft_ += static_cast<int64_t>(sizeBytes);
      budget_.eagerLeft_ += static_cast<int64_t>(sizeBytes);
    }

    /// Fails for a claim that could never be granted.
    Status check(const Claim& claim) const;
    bool canGrantNow(const Claim& claim) const { return claims_.empty() && fits(claim); }
    void grant(const Claim& claim);
    void wait(Claim& claim);
    /// For a claim that was granted, and for one that waits.
    void giveBack(const Claim& claim);
    void withdraw(Claim& claim);

    /// While its handlers are held back, what it has fetched will not be given back.
    void setHeldBack(bool heldBack);

    /// A reply exists before it can be counted, so this always succeeds.
    void takeForReply(uint64_t sizeBytes);
    void giveForReply(uint64_t sizeBytes);
    /// Whether it should make no more replies for now. If so, `onRoom` is posted when that may have changed.
    bool repliesMustWait(Job& onRoom);
    /// Whether handlers that had started already have gone far past that.
    bool repliesOverflow() const { return replyBytes_ / 2 >= budget_.shareBytes_; }

   private:
    friend class MemoryBudget;

    bool fits(const Claim& claim) const;
    void retry();

    MemoryBudget& budget_;
    int64_t eagerLeft_ = budget_.maxEagerBytes() / 2;
    uint64_t fetchedBytes_ = 0;
    uint64_t replyBytes_ = 0;
    List<Claim> claims_;
    Job* onRoom_ = nullptr;
    bool heldBack_ = false;
  };

  MemoryBudget(Loop& loop, uint64_t limitBytes)
      : loop_(loop), limitBytes_(limitBytes), shareBytes_(limitBytes / 4) {}

  uint64_t usedBytes() const { return maxEagerBytes() - eagerLeft_ + fetchedBytes_ + replyBytes_; }

 private:
  int64_t maxEagerBytes() const { return static_cast<int64_t>(limitBytes_ / 4); }
  uint64_t maxTransferBytes() const { return limitBytes_ - maxEagerBytes(); }
  void onReturned();
  void run() override;

  Loop& loop_;
  const uint64_t limitBytes_;
  const uint64_t shareBytes_;
  int64_t eagerLeft_ = maxEagerBytes();
  uint64_t fetchedBytes_ = 0;
  uint64_t heldBackBytes_ = 0;  // Of those.
  uint64_t replyBytes_ = 0;
  List<Share> waiting_;
};

}  // namespace errand::detail
