#include <errand/transport/mlx5/receive_queue.h>

#include <errand/transport/mlx5/barriers.h>
#include <errand/transport/rdma/pin_budget.h>

#include <bit>
#include <cerrno>

namespace errand::detail::mlx5 {

Status ReceiveQueue::open(ibv_pd* domain, uint32_t capacity, Mlx5ReceiveQueue shape, const ibv_tm_cap* tags,
                          ibv_cq* completions) {
  ibv_srq_init_attr_ex attributes{};
  attributes.attr = {capacity, 1, 0};
  attributes.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD;
  attributes.pd = domain;
  if (tags != nullptr) {
    attributes.comp_mask |= IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_TM;
    attributes.srq_type = IBV_SRQT_TM;
    attributes.cq = completions;
    attributes.tm_cap = *tags;
  }
  queue_.reset(ibv_create_srq_ex(domain->context, &attributes));
  if (!queue_) return pinningError("creating a shared receive queue", errno);

  mlx5dv_srq layout{};
  mlx5dv_obj object{};
  object.srq = {queue_.get(), &layout};
  if (const int error = mlx5dv_init_obj(&object, MLX5DV_OBJ_SRQ))
    return systemError("mlx5dv_init_obj", error);
  if (layout.stride != sizeof(Entry) || layout.head != 0 || layout.tail < capacity ||
      layout.tail > UINT16_MAX || !std::has_single_bit(layout.tail + 1)) {
    return Error(ErrorCode::Unimplemented, "its shared receive queue has an unknown layout");
  }
  entries_ = static_cast<Entry*>(layout.buf);
  record_ = layout.dbrec;
  mask_ = tail_ = layout.tail;
  posted_ = be32toh(*record_);
  cyclic_ = shape == Mlx5ReceiveQueue::Cyclic;
  slots_.resize(mask_ + 1);
  for (uint32_t index = 0; index <= mask_; ++index) link(index, (index + 1) & mask_);
  return {};
}

void ReceiveQueue::post(std::span<Slot* const> slots) {
  while (!heldUp_.empty() && tryFill(heldUp_.back())) heldUp_.pop_back();
  for (Slot* slot : slots) {
    if (!tryFill(slot)) heldUp_.push_back(slot);
  }
  orderStoresForDevice();
  storeOnce(record_, htobe32(posted_));
}

bool ReceiveQueue::tryFill(Slot* slot) {
  // An entry that is posted must lead to a free one. In a list it does, since there are more than buffers.
  const uint16_t next = cyclic_ ? (head_ + 1) & mask_ : be16toh(entries_[head_].link.next_wqe_index);
  if (slots_[next] != nullptr) return false;
  entries_[head_].buffer = {htobe32(Slot::kBytes), htobe32(slot->localKey),
                            htobe64(reinterpret_cast<uintptr_t>(slot->data))};
  slots_[std::exchange(head_, next)] = slot;
  ++posted_;
  return true;
}

}  // namespace errand::detail::mlx5
