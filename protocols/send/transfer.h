#pragma once

#include <errand/protocols/send/offer.h>

#include <bitset>

namespace errand::detail {

/// The sender's state for a message that is more than one copied frame: it is sent from the caller's memory,
/// or in fragments, or has parts on offer for the receiver to fetch.
class Transfer final : Completion, Timer, Immovable {
 public:
  /// Chooses the protocol of each part, and exposes those that can be read remotely.
  Transfer(Outbox& outbox, Send& send);

  /// Sends the next frame that goes unasked.
  Outbox::Emitted emitFrame();

  /// False if the peer broke the protocol.
  bool onCts(const wire::Cts& cts);
  /// The receiver has finished with one part, or with all.
  void closeOffer(uint32_t part);
  void closeOffers();
  /// Sends nothing more, and starts to take the memory back.
  void stop(Urgency urgency);
  /// For a message that `expires`: sets the time at which it will.
  void watchForIdleness();

  bool hasOpenOffers() const { return openOffers_ > 0; }
  bool usesMemory() const { return hasOpenOffers() || !lent_.empty() || !revoking_.grants.empty(); }

  // For its offers.
  uint64_t message() const { return send_.number_; }
  /// The bytes sent, which are 0 if the link has no room.
  Result<uint64_t> writeChunk(const wire::ChunkHead& head, Supply::Ready& ready, uint64_t mostBytes);
  void revoke(HeldGrant grant);
  void noteActivity();
  /// This may destroy the transfer.
  void failSource(uint32_t part, const Error& error) { outbox_.failSource(send_, part, error); }

 private:
  /// The grants that the link has yet to end.
  struct Revocations final : Completion {
    explicit Revocations(Transfer& owner) : transfer(owner) {}
    void onComplete(const Status& status) override;

    Transfer& transfer;
    Fifo<HeldGrant> grants;
  };

  bool wantsRendezvous(const Source& source) const;
  bool touchesBuffer(const Source& source) const;
  void addAttachment(uint32_t part, const Attachment& attachment, size_t& spareBytes);
  Offer& addOffer(uint32_t part, const Source& source, std::shared_ptr<const BulkData> data);
  void addRts(Offer& offer, const SharedBuffer* owner, size_t& spareBytes);
  void addInlineRts(const Source& source, size_t& spareBytes);
  bool mayFragment(uint64_t sizeBytes) const;
  void addFragmented(uint32_t part, uint64_t sizeBytes);
  void startNextFragmented();
  Outbox::Emitted emitParts();
  bool lends(const SourceCursor& cursor) const;
  size_t bytesToCopy(SourceCursor ahead, size_t mostBytes) const;
  /// False if the link has no room. With `holder`, the bytes are lent to the link, and it is kept meanwhile.
  Result<bool> writeFrame(FrameTag tag, Bytes head, SourceCursor& cursor, size_t sizeBytes,
                          const SharedBuffer* holder);
  void countMessage(size_t frameBytes, bool lent) const;
  Duration idleLimit() const;
  void onComplete(const Status& status) override;
  void run() override;

  Outbox& outbox_;
  LinkWriter& writer_;
  Send& send_;
  ByteVector head_;
  SourceCursor eager_;
  uint32_t eagerPart_ = 0;
  std::bitset<wire::kMaxFramedAttachments + 1> fragmentedParts_;  // Those that have not been started.
  uint64_t fragmentedBytes_ = 0;
  size_t rtsCount_ = 0;
  size_t announcedParts_ = 0;
  std::vector<std::unique_ptr<Offer>> offers_;  // By part, and null for one that is not open.
  size_t openOffers_ = 0;
  Fifo<SharedBuffer> lent_;  // One for each frame that the link may still read.
  Revocations revoking_{*this};
  TimePoint activeAt_;
  bool isBatch_ = false;
  bool stopped_ = false;
};

}  // namespace errand::detail
