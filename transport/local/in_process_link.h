#pragma once

#include <errand/transport/link.h>
#include <errand/transport/loop.h>

#include <deque>
#include <mutex>
#include <unordered_map>

namespace errand::detail {

/// A link whose peer is in the same address space, and so reads what it is offered where that lies.
class InProcessLink : public Link, public RemoteReads {
 public:
  /// What one end has exposed.
  struct Offers {
    /// The peer holds this while it copies, so memory whose offer is withdrawn is no longer being read.
    std::mutex mutex;
    /// What the peer may borrow, which is often nothing.
    std::unordered_map<uint64_t, SharedBuffer> byToken;
  };

  RemoteReads* remoteReads() override { return this; }
  std::unique_ptr<MemoryGrant> expose(const Exposure& exposure, std::vector<RemoteRegion>& regions) final;
  void read(const RemoteKey& key, uint64_t offset, MutableBytes into, Completion& completion) override;
  std::optional<SharedBuffer> borrow(const RemoteKey& key, size_t sizeBytes) final;
  void abandon(Completion& completion) final;
  void close() override;

 protected:
  InProcessLink(Loop& loop, Offers& own, Offers& peers);

  bool hasReads() const { return !reads_.empty(); }
  void finishOneRead();

  Loop& loop_;
  bool closed_ = false;

 private:
  struct Read {
    uint64_t token;
    const std::byte* from;
    MutableBytes into;
    Completion* completion;
  };
  class OfferGrant;

  Status copy(const Read& read);

  Offers& ownOffers_;
  Offers& peersOffers_;
  uint64_t lastToken_ = 0;
  std::deque<Read> reads_;
};

}  // namespace errand::detail
