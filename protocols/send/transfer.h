#pragma once

#include <errand/protocols/base/cursor.h>
#include <errand/protocols/send/outbox.h>

#include <bitset>
#include <list>

namespace errand::detail {

/// The sender's state for a message that is more than one copied frame: it is sent from the caller's memory,
/// or in fragments, or has parts on offer for the receiver to fetch.
class Transfer final : Completion, Timer, Immovable {
 public:
  /// Chooses the protocol of each part, and exposes those that can be read remotely.
  Transfer(Outbox& outbox, Send& send);

  /// Sends the first frame, or the next fragment.
  Outbox::Emitted emitFrame();

  /// False if the peer broke the protocol.
  bool onCts(const wire::Cts& pull);
  /// The receiver has finished with one part, or with all.
  void closeOffer(uint32_t part);
  void closeOffers();
  /// Sends nothing more, and starts to take the memory back.
  void stop(Urgency urgency);

  bool hasOpenOffers() const { return !offers_.empty(); }
  bool usesMemory() const { return hasOpenOffers() || lentFrames_ > 0; }

 private:
  struct Offer final : Contender {
    Offer(Transfer& owner, uint32_t index, const Source& source)
        : transfer(owner), part(index), cursor(source) {}
    Turn takeTurn() override { return transfer.sendChunk(*this); }

    Transfer& transfer;
    const uint32_t part;
    SourceCursor cursor;
    uint64_t granted = 0;
    std::vector<std::unique_ptr<MemoryGrant>> exposures;
  };
  enum class Written { Yes, NoRoom, PackingFailed };

  bool wantsRendezvous(const Source& source) const;
  bool touchesBuffer(const Source& source) const;
  void addAttachment(uint32_t part, const Attachment& attachment, size_t& spareBytes);
  void addRts(uint32_t part, const Source& source, const SharedBuffer* owner, size_t& spareBytes);
  void addInlineRts(Bytes bytes, size_t& spareBytes);
  bool mayFragment(uint64_t sizeBytes) const;
  void addFragmented(uint32_t part, uint64_t sizeBytes);
  void startNextFragmented();
  bool lends(const SourceCursor& cursor) const;
  size_t bytesToCopy(SourceCursor ahead, size_t mostBytes) const;
  Written writeFrame(FrameTag tag, Bytes head, SourceCursor& cursor, size_t sizeBytes, bool lend);
  void countMessage(size_t frameBytes, bool lent) const;
  Contender::Turn sendChunk(Offer& offer);
  void onComplete(const Status& status) override;
  void run() override;

  Outbox& outbox_;
  LinkWriter& writer_;
  Send& send_;
  ByteVector head_;
  SourceCursor eager_;
  uint32_t eagerPart_ = 0;
  std::bitset<wire::kMaxAttachments + 1> fragmentedParts_;  // By part; those that have not been started.
  uint64_t fragmentedBytes_ = 0;
  size_t rtsCount_ = 0;
  std::list<Offer> offers_;
  size_t lentFrames_ = 0;
  bool stopped_ = false;
};

}  // namespace errand::detail
