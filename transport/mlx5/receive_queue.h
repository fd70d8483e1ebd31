#pragma once

#include <errand/transport/mlx5/barriers.h>
#include <errand/transport/mlx5/queue_factory.h>

#include <endian.h>
#include <infiniband/mlx5dv.h>

#include <bit>
#include <vector>

namespace errand::detail::mlx5 {

/// A shared receive queue that is filled without libmlx5. The device may finish with its entries in any
/// order. As a list, an entry is linked in again as soon as it is free. As a cycle, the order never changes,
/// so an entry that is still in use holds up those behind it.
class ReceiveQueue : Immovable {
 public:
  static constexpr uint32_t entryBytesFor(uint32_t segments) {
    return std::bit_ceil(sizeof(mlx5_wqe_srq_next_seg) + segments * sizeof(mlx5_wqe_data_seg));
  }

  /// It must have more entries than it will be given at a time.
  void open(const ReceiveLayout& layout, Mlx5ReceiveQueue shape);
  bool isCyclic() const { return cyclic_; }

  /// Posts each in an entry of its own, with one update of the doorbell record.
  void post(std::span<Slot* const> slots);

  /// The segments of the next entry, for the caller to fill, or null if it is still in use. The entry then
  /// holds `slot`, and the device sees it after `publish`.
  mlx5_wqe_data_seg* claim(Slot* slot);
  void publish() {
    orderStoresForDevice();
    storeOnce(record_, htobe32(posted_));
  }
  /// The entry that `claim` fills next, and the one that a CQE names. A true cyclic queue counts past its
  /// end.
  uint16_t next() const { return head_; }
  uint16_t entryOf(uint16_t index) const { return index & mask_; }

  /// Frees the entry that a CQE names, and returns its buffer. Null if that entry is not posted.
  Slot* take(uint16_t index) {
    index &= mask_;
    Slot* slot = std::exchange(slots_[index], nullptr);
    if (slot == nullptr) [[unlikely]]
      return nullptr;
    if (!cyclic_) {
      link(std::exchange(tail_, index), index);
    } else if (!heldUp_.empty()) [[unlikely]] {
      post({});
    }
    return slot;
  }

 private:
  mlx5_wqe_srq_next_seg* headerOf(uint16_t index) const {
    return reinterpret_cast<mlx5_wqe_srq_next_seg*>(entries_ + size_t{index} * entryBytes_);
  }
  void link(uint16_t from, uint16_t to) { headerOf(from)->next_wqe_index = htobe16(to); }
  bool tryFill(Slot* slot);

  std::byte* entries_ = nullptr;
  uint32_t* record_ = nullptr;
  std::vector<Slot*> slots_;
  std::vector<Slot*> heldUp_;
  uint32_t entryBytes_ = 0;
  uint16_t mask_ = 0;
  uint16_t head_ = 0;  // The next to fill.
  uint16_t tail_ = 0;  // The end of the list, which is never filled.
  uint16_t posted_ = 0;
  bool cyclic_ = false;
};

}  // namespace errand::detail::mlx5
