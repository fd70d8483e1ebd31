#pragma once

#include <bit>
#include <cstdint>
#include <map>
#include <vector>

namespace nic {

/// Hands out memory keys, each an index and a variant byte, and is as quick to reuse them as the mlx5 driver.
class Keys {
 public:
  explicit Keys(uint32_t node) : node_(node) {}

  /// The driver keeps a stack of free keys for each card and class of sizes, and pops them unchanged.
  uint32_t takeForRegion(uint8_t card, uint64_t sizeBytes) { return take(card, classOf(sizeBytes)); }
  void giveBackOfRegion(uint8_t card, uint64_t sizeBytes, uint32_t key) {
    free_[{card, classOf(sizeBytes)}].push_back(key);
  }

  /// Firmware may reuse the index of a window or an indirect key at once. So that a test need not go round
  /// the 256 variants to meet an old key, the variant comes back too.
  uint32_t takeIndirect(uint8_t card) { return take(card, kIndirect); }
  void giveBackIndirect(uint8_t card, uint32_t key) { free_[{card, kIndirect}].push_back(key); }

 private:
  static constexpr int kIndirect = -1;

  static int classOf(uint64_t sizeBytes) { return std::bit_width((sizeBytes - 1) >> 14); }

  uint32_t take(uint8_t card, int sizeClass) {
    if (std::vector<uint32_t>& stack = free_[{card, sizeClass}]; !stack.empty()) {
      uint32_t key = stack.back();
      stack.pop_back();
      return key;
    }
    // Nodes start apart, so that a peer's key is not valid here by accident, and the odd variant and the
    // index keep clear of MLX5_INVALID_LKEY. rdma-core's tests need the top four bits to be 0: in a FIN that
    // is scattered to a CQE, libmlx5 reads them as flags.
    ++made_;
    uint32_t index = ((node_ << 10) + made_) % 0xffffe + 2;
    return index << 8 | (((made_ + node_) * 2 + 1) & 0xff);
  }

  uint32_t node_;
  uint32_t made_ = 0;
  std::map<std::pair<uint8_t, int>, std::vector<uint32_t>> free_;
};

}  // namespace nic
