#include <errand/transport/mlx5/wqe_ring.h>

#include <algorithm>
#include <bit>

namespace errand::detail::mlx5 {

ibv_qp_cap WqeRing::capacityFor(uint32_t blocks) {
  // libmlx5 sizes a ring for the largest WQE that it might write itself, which with one segment is four
  // blocks.
  ibv_qp_cap capacity{};
  capacity.max_send_wr = (blocks + kMaxWqeBlocks - 1) / kMaxWqeBlocks;
  capacity.max_send_sge = 1;
  return capacity;
}

Status WqeRing::open(ibv_qp* pair, uint32_t maxBlocks, Doorbells& doorbells) {
  mlx5dv_qp layout{};
  mlx5dv_obj object{};
  object.qp = {pair, &layout};
  if (const int error = mlx5dv_init_obj(&object, MLX5DV_OBJ_QP)) return systemError("mlx5dv_init_obj", error);
  const uint32_t slots = layout.sq.wqe_cnt;
  if (layout.sq.stride != kBlockBytes || !std::has_single_bit(slots) || slots < kMaxWqeBlocks ||
      slots > 1U << 15) {
    return Error(ErrorCode::Unimplemented, "its send queues have an unknown layout");
  }
  blocks_ = static_cast<std::byte*>(layout.sq.buf);
  record_ = &layout.dbrec[MLX5_SND_DBR];
  doorbell_ = &doorbells.of(layout);
  mask_ = slots - 1;
  lastWholeSlot_ = slots - kMaxWqeBlocks;
  qpNumber_ = pair->qp_num;
  maxUsedBlocks_ = std::min(maxBlocks, slots) - kMaxWqeBlocks;
  numbers_.resize(slots);
  restart();
  return {};
}

void WqeRing::restart() { oldest_ = next_ = be32toh(*record_); }

void WqeRing::add(const WqeCopy& wqe, uint64_t number) {
  spare_ = wqe;
  numbers_[slotOf(next_)] = number;
  commit(spare_.bytes, opcodeOf(wqe.bytes), unitsOf(wqe.bytes));
  copySpareToRing();
}

void WqeRing::signalLast() {
  last_[kFlagsOffset] |= std::byte{MLX5_WQE_CTRL_CQ_UPDATE};
  blockAt(next_ - lastBlocks_)[kFlagsOffset] = last_[kFlagsOffset];
}

void WqeRing::copySpareToRing() {
  for (uint32_t i = 0; i < lastBlocks_; ++i) {
    std::memcpy(blockAt(next_ - lastBlocks_ + i), spare_.bytes + i * kBlockBytes, kBlockBytes);
  }
}

WqeCopy WqeRing::copyAt(uint16_t index) const {
  WqeCopy wqe{};
  for (uint32_t i = 0; i < blocksFor(unitsOf(blockAt(index))); ++i) {
    std::memcpy(wqe.bytes + i * kBlockBytes, blockAt(index + i), kBlockBytes);
  }
  return wqe;
}

}  // namespace errand::detail::mlx5
