#pragma once

#include <errand/protocols/base/wire.h>

#include <algorithm>

namespace errand::detail {

/// Send credit that the peer has granted. Control frames and chunks need none.
class CreditWindow {
 public:
  void open(uint64_t windowBytes) { available_ = size_ = windowBytes / wire::kCreditUnitBytes; }

  uint64_t availableUnits() const { return available_; }
  uint64_t sizeUnits() const { return size_; }
  bool covers(uint32_t units) const { return units <= available_; }
  void take(uint32_t units) { available_ -= units; }

  /// False if the peer returns more than is outstanding.
  [[nodiscard]] bool restore(uint32_t units) { return (available_ += units) <= size_; }

 private:
  uint64_t size_ = 0;
  uint64_t available_ = 0;
};

/// What the peer is owed for its messages: acks and credit. Both ride on any message that goes its way.
class Receipts {
 public:
  explicit Receipts(uint64_t windowBytes) : window_(windowBytes / wire::kCreditUnitBytes) {}

  /// Counts a frame that has arrived. False if the peer had no credit for it.
  [[nodiscard]] bool charge(uint32_t units) { return (outstanding_ += units) <= window_; }
  void repay(uint64_t units) { repayable_ += units; }
  /// The next message has been admitted, or its Hold or Refuse has been queued.
  void countAcked(bool senderWaits) {
    ++acked_;
    ackOwed_ |= senderWaits;
  }
  void oweAck() { ackOwed_ = true; }

  uint64_t acked() const { return acked_; }
  uint64_t outstandingUnits() const { return outstanding_; }
  /// Those of the above that cannot be returned yet.
  uint64_t heldUnits() const { return outstanding_ - repayable_; }
  /// Whether a frame must go for their sake alone. With half its window left, the peer can send any frame.
  bool urgent() const { return ackOwed_ || (isUnlikely(outstanding_ > window_ / 2) && repayable_ > 0); }

  wire::Prefix prefix(size_t headerBytes) const {
    return {static_cast<uint16_t>(headerBytes),
            static_cast<uint16_t>(std::min<uint64_t>(repayable_, UINT16_MAX)), static_cast<uint32_t>(acked_)};
  }
  wire::Ack ack() const { return {static_cast<uint32_t>(acked_), static_cast<uint32_t>(repayable_)}; }
  /// A frame made from `prefix` or `ack` has gone.
  void sent(uint32_t creditUnits) {
    repayable_ -= creditUnits;
    outstanding_ -= creditUnits;
    ackOwed_ = false;
  }

 private:
  const uint64_t window_;
  uint64_t outstanding_ = 0;
  uint64_t repayable_ = 0;
  uint64_t acked_ = 0;
  bool ackOwed_ = false;
};

}  // namespace errand::detail
