#pragma once

#include <errand/protocols/base/connection_control.h>
#include <errand/protocols/base/link_writer.h>
#include <errand/protocols/payload/payload_source.h>
#include <errand/protocols/receive/region_table.h>
#include <errand/transport/base/counted.h>

namespace errand::detail {

class Inbox;

/// A part of a message that a connection brings. It is used the same way whichever protocol carries it. It
/// may outlive its connection, and data that had wholly arrived can then still be received. How it fetches a
/// part that is on offer is in payload_fetching.cpp.
class PayloadReceive final : public PayloadSource, Completion, Timer {
 public:
  [[gnu::noinline]] ~PayloadReceive() override;

  /// Its owner accounts for the bytes that wait in it, so the link's credit returns as they come. Only from
  /// the message's handler.
  void holdNoCredit() { holdsCredit_ = false; }

  /// How much of it comes whether or not it is asked for.
  uint64_t unaskedBytes() const { return unaskedBytes_; }

  std::optional<SharedBuffer> borrow() override;

 private:
  friend class Inbox;
  friend class Arrival;

  PayloadReceive(Inbox& inbox, uint64_t message, uint32_t part, uint64_t sizeBytes);
  void onFetch(bool first) override;
  void interrupt(const Error& error, Urgency urgency) override;

  // From the inbox. Those that give false have found that the peer broke the protocol.
  /// `frameCredit` is held for as long as the bytes are.
  void onEagerBytes(Bytes bytes, uint32_t frameCredit);
  void keepLentBytes();
  [[nodiscard]] bool onKeys(const wire::KeysHead& head, Bytes regions);
  MutableBytes destinationOf(uint64_t offset) const;
  [[nodiscard]] bool onChunk(uint64_t offset, Bytes piece);
  void onWithdrawn(const Status& cause);
  void onConnectionLost(const Error& error);

  bool complete() const { return !remote_ && arrivedBytes_ == sizeBytes_; }
  bool awaitsFragments() const { return arrivedBytes_ < unaskedBytes_; }
  void admit();
  void advance();
  void watchProgress();
  void run() override;
  void end(const Status& status);

  bool mayReadIntoDevice() const;
  void fetchOffered();
  void report();
  void startRound(bool withKeys);
  void askForRanges();
  void sendCts(uint64_t from, uint64_t upTo);
  void startReads();
  void onComplete(const Status& status) override;
  void recoverFromRead(const Error& error);

  Inbox& inbox_;
  LinkWriter& writer_;
  const Rc<Counted> connection_;
  const uint64_t message_;
  const uint32_t part_;

  bool remote_ = false;    // The sender has it on offer, and awaits a FIN.
  bool held_ = false;      // The message has had no ack.
  bool sync_ = false;      // It was held, and the sender waits for that ack.
  bool holdSent_ = false;  // The sender knows that, and awaits an Admit.
  bool holdsCredit_ = true;
  uint8_t idleTicks_ = 0;
  uint64_t heldCredit_ = 0;
  uint64_t doneAtTick_ = 0;
  uint64_t crowdedAtTick_ = 0;

  uint64_t unaskedBytes_;  // The first bytes, which come eagerly.
  uint64_t arrivedBytes_ = 0;
  // The last of those, which have had nowhere to go. They are in the message's frame at first, and then kept.
  Bytes unplaced_;
  ByteVector kept_;

  bool readable_ = false;  // It is read by keys, and not pulled in chunks.
  bool keysRefused_ = false;
  bool pulling_ = false;
  uint16_t round_ = 0;
  uint64_t askedUpTo_ = 0;
  Fifo<uint64_t> askedEnds_;  // Of the ranges that have not wholly come.
  TimePoint reportedAt_;
  uint64_t firstWaitingReport_ = 0;  // Where it ends, among the control frames that wait for room.
  size_t waitingReports_ = 0;
  RegionTable regions_;
  Fifo<uint64_t> reads_;  // The sizes of those under way.
  uint64_t readingBytes_ = 0;
  uint64_t readUpTo_ = 0;
  Status readStatus_;  // The first failure among them.
};

}  // namespace errand::detail
