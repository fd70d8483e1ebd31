// What an RDMA send carries, and the credit that it needs.
#pragma once

#include <errand/transport/rdma/pools.h>

namespace errand::detail {

/// A packet is one or more records, each 8-byte aligned: this header and then a frame. Frames that are sent
/// in one turn share a packet while they fit.
struct RecordHeader {
  /// The sender has no credit left, and would like a wider window.
  static constexpr uint8_t kStarved = 1;
  /// It only grants credit, has no frame and needs no credit.
  static constexpr uint8_t kGrant = 2;
  /// The last packet, which needs no credit.
  static constexpr uint8_t kParting = 4;

  static constexpr int kSizeBits = 13;

  static RecordHeader of(FrameTag tag, size_t frameBytes) {
    return {0, 0, static_cast<uint16_t>(frameBytes), tag};
  }
  size_t frameBytes() const { return sizeAndFlags & ((1 << kSizeBits) - 1); }
  uint8_t flags() const { return sizeAndFlags >> kSizeBits; }
  /// These two speak for the packet in its first record, and are 0 in the others.
  void setTerms(uint8_t granted, uint8_t flags) {
    credits = granted;
    sizeAndFlags |= flags << kSizeBits;
  }

  /// To a device that matches tags, a packet that starts with 0 has none.
  uint8_t zero;
  uint8_t credits;
  uint16_t sizeAndFlags;
  FrameTag tag;
};
static_assert(sizeof(RecordHeader) == 8 && kMaxPacketBytes < 1 << RecordHeader::kSizeBits);

/// The receiver's account of the packets that one peer may send, each of which has a buffer waiting.
class ReceiveWindow : Immovable {
 public:
  /// `pool.join()` has succeeded.
  explicit ReceiveWindow(ReceivePool& pool) : pool_(pool), size_(pool.widen(pool.minWindow(), kFirstSize)) {}
  ~ReceiveWindow() { pool_.leave(size_); }

  bool expectsPacket() const { return unspent_ > 0; }
  void onConsumed(bool peerStarved) {
    --unspent_;
    if (untilGrantSeen_ > 0) --untilGrantSeen_;
    if (pool_.narrow(size_)) {
      --size_;
    } else if (peerStarved) {
      size_ = pool_.widen(size_, size_ * 4);
    }
  }

  /// Credit that goes with a packet.
  uint8_t grant() { return static_cast<uint8_t>(size_ - std::exchange(unspent_, size_)); }

  /// A grant on its own uses a buffer at the peer, which keeps one for it. So there is no second until the
  /// peer has spent credit from the first, and has thereby shown that it took that packet in.
  bool wantsOwnPacket() const { return untilGrantSeen_ == 0 && unspent_ <= size_ / 2; }
  uint8_t grantInOwnPacket() {
    untilGrantSeen_ = unspent_ + 1;
    return grant();
  }

 private:
  static constexpr uint32_t kFirstSize = 8;

  ReceivePool& pool_;
  uint32_t size_;
  uint32_t unspent_ = 0;
  uint32_t untilGrantSeen_ = 0;
};

}  // namespace errand::detail
