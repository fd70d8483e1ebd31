#include <errand/transport/mlx5/wqe_ring.h>

#include <algorithm>

namespace errand::detail::mlx5 {

void WqeRing::open(const SendLayout& layout, uint32_t maxBlocks, Doorbells& doorbells) {
  const uint32_t slots = layout.blockCount;
  blocks_ = layout.blocks;
  record_ = layout.record;
  doorbell_ = &doorbells.of(layout);
  mask_ = slots - 1;
  lastWholeSlot_ = slots - kMaxWqeBlocks;
  qpNumber_ = layout.qpNumber;
  maxUsedBlocks_ = std::min(maxBlocks, slots) - kMaxWqeBlocks;
  numbers_.resize(slots);
  restart();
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
