#pragma once

#include <errand/protocols/send/outbox.h>

namespace errand::detail {

/// A right that the peer has been given, and the staging buffer that it is to, if any.
struct HeldGrant {
  SharedBuffer holder;
  std::unique_ptr<MemoryGrant> grant;
  /// Of its bytes, in the part.
  uint64_t end = 0;
};

/// One part of a message that stays with its sender until the receiver asks for it. It serves each range that
/// is asked for with keys or with chunks, as its bytes become ready.
class Offer final : public Listed<ChunkScheduler>, Contender, Job, Immovable {
 public:
  struct Sent {
    uint64_t sizeBytes = 0;
    /// If not, the offer may be gone.
    bool hasMore = false;
    bool noRoom = false;
  };

  Offer(Transfer& transfer, Outbox& outbox, uint32_t part, const Source& memory,
        std::shared_ptr<const BulkData> data);

  uint64_t size() const { return supply_.size(); }
  /// As the wire has it.
  uint64_t sizeWord() const { return size() | (relayed_ ? wire::kRelayedPart : 0); }
  /// Whether the receiver may ask for keys.
  bool readable() const { return readable_; }
  /// Exposes its first bytes, if they are ready. Given `owner`, which holds them all, they may be borrowed.
  void exposeFirst(const SharedBuffer* owner, size_t maxRegions, std::vector<RemoteRegion>& regions);

  /// Its message has left, so a failure of its bytes has someone to tell.
  void onAnnounced();
  /// False if the peer broke the protocol. The offer may be gone afterwards.
  [[nodiscard]] bool onCts(const wire::Cts& cts);
  Sent sendChunk(uint64_t mostBytes, uint64_t flags);
  /// It sends nothing more.
  void stop();
  /// Hands the transfer the grants whose bytes end at or before `offset`, to be revoked.
  void dropGrants(uint64_t offset = UINT64_MAX);

 private:
  Turn takeTurn() override;
  void run() override;
  void serve();
  /// Of the first range that is asked for.
  Supply::Ready nextBytes();
  void markServed(uint64_t sizeBytes);
  /// The bytes that the new regions cover.
  uint64_t expose(uint64_t offset, Supply::Ready ready, Exposure exposure,
                  std::vector<RemoteRegion>& regions);

  Transfer& transfer_;
  Outbox& outbox_;
  const uint32_t part_;
  const bool relayed_;
  Supply supply_;
  const bool readable_;
  Fifo<ByteRange> asked_;
  Fifo<HeldGrant> grants_;
  uint64_t askedUpTo_ = 0;
  uint64_t doneUpTo_ = 0;
  uint16_t round_ = 0;
  bool sendsChunks_ = false;
  bool refusedKeys_ = false;
  bool stopped_ = false;
};

}  // namespace errand::detail
