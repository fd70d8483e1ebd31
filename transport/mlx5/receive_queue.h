#pragma once

#include <errand/transport/rdma/data_path.h>

#include <infiniband/mlx5dv.h>

#include <vector>

namespace errand::detail::mlx5 {

/// A shared receive queue that is filled without libmlx5. The device follows links from entry to entry, and
/// may finish with them in any order. As a list, an entry is linked in again as soon as it is free. As a
/// cycle, the links never change, so an entry that is still in use holds up those behind it.
class ReceiveQueue : Immovable {
 public:
  /// It will be given at most `capacity` buffers at a time. With `tags` it matches them, and has
  /// `completions`.
  Status open(ibv_pd* domain, uint32_t capacity, Mlx5ReceiveQueue shape, const ibv_tm_cap* tags = nullptr,
              ibv_cq* completions = nullptr);
  ibv_srq* get() const { return queue_.get(); }

  /// Posts them with one update of the doorbell record.
  void post(std::span<Slot* const> slots);

  /// Frees the entry that a CQE names, and returns its buffer.
  Slot* take(uint16_t index) {
    index &= mask_;
    Slot* slot = std::exchange(slots_[index], nullptr);
    if (!cyclic_) {
      link(std::exchange(tail_, index), index);
    } else if (!heldUp_.empty()) [[unlikely]] {
      post({});
    }
    return slot;
  }

 private:
  struct Entry {
    mlx5_wqe_srq_next_seg link;
    mlx5_wqe_data_seg buffer;
  };

  void link(uint16_t from, uint16_t to) { entries_[from].link.next_wqe_index = htobe16(to); }
  bool tryFill(Slot* slot);

  Owned<ibv_srq> queue_;
  Entry* entries_ = nullptr;
  uint32_t* record_ = nullptr;
  std::vector<Slot*> slots_;
  std::vector<Slot*> heldUp_;
  uint16_t mask_ = 0;
  uint16_t head_ = 0;  // The next to fill.
  uint16_t tail_ = 0;  // The end of the list, which is never filled.
  uint16_t posted_ = 0;
  bool cyclic_ = false;
};

}  // namespace errand::detail::mlx5
