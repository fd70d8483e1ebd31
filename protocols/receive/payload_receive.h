#pragma once

#include <errand/protocols/base/connection_control.h>
#include <errand/protocols/base/cursor.h>
#include <errand/protocols/base/link_writer.h>
#include <errand/protocols/receive/payload_source.h>
#include <errand/transport/base/counted.h>

namespace errand::detail {

class Inbox;

/// A part of a message that a connection brings. It is used the same way whichever protocol carries it. It
/// may outlive its connection, and data that had wholly arrived can then still be received.
class PayloadReceive final : public PayloadSource, Completion, Timer {
 public:
  [[gnu::noinline]] ~PayloadReceive() override;

  /// Its owner accounts for the bytes that wait in it, so the link's credit returns as they come. Only from
  /// the message's handler.
  void holdNoCredit() { holdsCredit_ = false; }

  /// How much of it comes whether or not it is asked for.
  uint64_t unaskedBytes() const { return unaskedBytes_; }

  void receive(const Destination& destination) override;
  std::optional<SharedBuffer> borrow() override;

 private:
  friend class Inbox;
  friend class Arrival;

  PayloadReceive(Inbox& inbox, uint64_t message, uint32_t part, uint64_t sizeBytes);
  void interrupt(const Error& error, Urgency urgency) override;

  // From the inbox.
  /// `frameCredit` is held for as long as the bytes are.
  void onEagerBytes(Bytes bytes, uint32_t frameCredit);
  void keepLentBytes();
  MutableBytes destinationOf(uint64_t offset) const;
  [[nodiscard]] bool onChunk(uint64_t offset, Bytes piece);
  void onWithdrawn();
  void onConnectionLost(const Error& error);

  bool complete() const { return !remote_ && arrivedBytes_ == sizeBytes_; }
  bool awaitsFragments() const { return arrivedBytes_ < unaskedBytes_; }
  uint64_t wantedLeft() const { return wantedBytes_ - cursor_.offset(); }
  void admit();
  bool store(Bytes bytes);
  void advance();
  void readNext();
  uint64_t window() const;
  void pull();
  void onComplete(const Status& status) override;
  void run() override;
  void end(const Status& status);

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
  bool pulling_ = false;
  bool reading_ = false;
  uint8_t idleTicks_ = 0;
  uint64_t heldCredit_ = 0;

  uint64_t unaskedBytes_;  // The first bytes, which come eagerly.
  // Those that came before a destination did.
  Bytes lent_;
  ByteVector kept_;
  uint64_t arrivedBytes_ = 0;

  std::vector<wire::Region> regions_;
  size_t region_ = 0;
  uint64_t regionStart_ = 0;
  size_t readBytes_ = 0;

  DestinationCursor cursor_;
  uint64_t wantedBytes_ = 0;
  uint64_t grantedBytes_ = 0;
  uint64_t offsetAtTick_ = 0;
  // Of the first CTS: when, the number of the next message then, and how long its first bytes took.
  TimePoint pulledAt_;
  uint64_t pulledBefore_ = 0;
  Duration roundTrip_ = kForever;
};

}  // namespace errand::detail
