#include <errand/transport/mlx5/receive_queue.h>

namespace errand::detail::mlx5 {

void ReceiveQueue::open(const ReceiveLayout& layout, Mlx5ReceiveQueue shape) {
  entries_ = layout.entries;
  entryBytes_ = layout.entryBytes;
  record_ = layout.record;
  mask_ = tail_ = layout.entryCount - 1;
  posted_ = be32toh(*record_);
  // Such a queue goes by the count, and any other by the links from its first entry.
  head_ = shape == Mlx5ReceiveQueue::TrueCyclic ? posted_ & mask_ : 0;
  cyclic_ = shape != Mlx5ReceiveQueue::List;
  slots_.resize(layout.entryCount);
  for (uint32_t index = 0; index <= mask_; ++index) link(index, (index + 1) & mask_);
}

void ReceiveQueue::post(std::span<Slot* const> slots) {
  while (!heldUp_.empty() && tryFill(heldUp_.back())) heldUp_.pop_back();
  for (Slot* slot : slots) {
    if (!tryFill(slot)) heldUp_.push_back(slot);
  }
  publish();
}

mlx5_wqe_data_seg* ReceiveQueue::claim(Slot* slot) {
  mlx5_wqe_srq_next_seg* header = headerOf(head_);
  // An entry that is posted must lead to a free one. In a list it does, since there are more than buffers.
  const uint16_t next = cyclic_ ? (head_ + 1) & mask_ : be16toh(header->next_wqe_index);
  if (slots_[next] != nullptr) return nullptr;
  slots_[std::exchange(head_, next)] = slot;
  ++posted_;
  return reinterpret_cast<mlx5_wqe_data_seg*>(header + 1);
}

bool ReceiveQueue::tryFill(Slot* slot) {
  mlx5_wqe_data_seg* segment = claim(slot);
  if (segment == nullptr) return false;
  *segment = {htobe32(Slot::kBytes), htobe32(slot->localKey),
              htobe64(reinterpret_cast<uintptr_t>(slot->data))};
  return true;
}

}  // namespace errand::detail::mlx5
