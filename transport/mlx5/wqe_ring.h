#pragma once

#include <errand/transport/mlx5/doorbell.h>

#include <vector>

namespace errand::detail::mlx5 {

/// A WQE outside its ring.
struct alignas(kUnitBytes) WqeCopy {
  std::byte bytes[kMaxWqeBytes];
};

/// The send ring of one queue pair. Indices count blocks, modulo 65536. Each WQE has a number, which is the
/// caller's.
class WqeRing : Immovable {
 public:
  /// Takes over a ring, and will keep at most `maxBlocks` of it in use.
  void open(const SendLayout& layout, uint32_t maxBlocks, Doorbells& doorbells);
  /// Forgets all WQEs, after the queue pair has been reset.
  void restart();

  /// Whether a WQE of any size may be added.
  bool hasRoom() const { return static_cast<uint16_t>(next_ - oldest_) <= maxUsedBlocks_; }

  /// Posts `source.work(begin)` and on, as `QueuePair::post` does. If it stops short, a completion is due.
  template <class Source>
  uint64_t post(const Source& source, uint64_t begin, uint64_t end) {
    if (!hasRoom()) return begin;
    for (uint64_t number = begin;;) {
      add(source.work(number), number, endsRunOfSends(source, number, end), {});
      ++number;
      const bool full = !hasRoom();
      if (number != end && !full) continue;
      if (full) signalLast();
      ring(number - begin);
      return number;
    }
  }

  /// Such a send is marked as solicited, so that a receiver can choose to be woken once for the run.
  template <class Source>
  static bool endsRunOfSends(const Source& source, uint64_t number, uint64_t end) {
    return source.work(number).kind == Work::Kind::Send &&
           (number + 1 == end || source.work(number + 1).kind != Work::Kind::Send);
  }

  /// Writes a WQE, which the device sees after `ring`.
  [[gnu::always_inline]] void add(const Work& work, uint64_t number, bool solicited,
                                  const Envelope& envelope) {
    const uint32_t slot = slotOf(next_);
    const bool mayWrap = slot > lastWholeSlot_;
    std::byte* wqe = mayWrap ? spare_.bytes : blocks_ + slot * kBlockBytes;
    WqeWriter::setFlags(wqe, (work.signalled ? MLX5_WQE_CTRL_CQ_UPDATE : 0) |
                                 (work.fenced ? MLX5_WQE_CTRL_FENCE : 0) |
                                 (solicited ? MLX5_WQE_CTRL_SOLICITED : 0));
    numbers_[slot] = number;
    WqeWriter writer(wqe);
    const uint32_t opcode = writer.body(work, envelope);
    commit(wqe, opcode, writer.units());
    if (mayWrap) [[unlikely]]
      copySpareToRing();
  }
  /// The same, for a WQE from this or another ring.
  void add(const WqeCopy& wqe, uint64_t number);
  /// Asks for a completion for the WQE that has just been added.
  void signalLast();

  /// Hands the device the `count` WQEs that have been added.
  void ring(uint64_t count) {
    orderStoresForDevice();
    storeOnce(record_, htobe32(next_));
    if (count == 1 && doorbell_->takesCopies()) {
      doorbell_->copy(last_, lastBlocks_);
    } else {
      doorbell_->ring(last_);
    }
  }

  /// Frees the WQE at `index` and all before it, and returns its number.
  uint64_t retireThrough(uint16_t index) {
    oldest_ = after(index);
    return numberAt(index);
  }

  /// The WQEs in use are those from `oldest()` up to `next()`.
  uint16_t oldest() const { return oldest_; }
  uint16_t next() const { return next_; }
  uint16_t after(uint16_t index) const { return index + blocksFor(unitsOf(blockAt(index))); }
  uint64_t numberAt(uint16_t index) const { return numbers_[slotOf(index)]; }
  WqeCopy copyAt(uint16_t index) const;

  uint32_t slots() const { return mask_ + 1; }
  uint32_t slotOf(uint16_t index) const { return index & mask_; }

 private:
  std::byte* blockAt(uint16_t index) const { return blocks_ + slotOf(index) * kBlockBytes; }
  void commit(std::byte* wqe, uint32_t opcode, uint32_t units) {
    const uint16_t index = next_;
    last_ = wqe;
    lastBlocks_ = blocksFor(units);
    next_ = index + lastBlocks_;
    WqeWriter::place(wqe, index, qpNumber_, opcode, units);
  }
  void copySpareToRing();

  std::byte* blocks_ = nullptr;
  uint32_t* record_ = nullptr;
  Doorbell* doorbell_ = nullptr;
  std::byte* last_ = nullptr;  // In the ring or in `spare_`, and so in one piece.
  uint32_t lastBlocks_ = 0;
  uint32_t mask_ = 0;
  uint32_t lastWholeSlot_ = 0;
  uint32_t qpNumber_ = 0;
  uint16_t next_ = 0;
  uint16_t oldest_ = 0;
  uint16_t maxUsedBlocks_ = 0;
  std::vector<uint64_t> numbers_;
  WqeCopy spare_{};
};

}  // namespace errand::detail::mlx5
