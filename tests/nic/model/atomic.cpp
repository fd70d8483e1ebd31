#include "atomic.h"

#include <infiniband/mlx5dv.h>

#include <algorithm>

namespace nic {
namespace {

constexpr uint8_t kFourBytes = 8;
constexpr uint8_t kEightBytes = 9;

uint64_t resultOf(const Atomic& atomic, uint64_t old) {
  if (atomic.adds) {
    uint64_t tops = atomic.boundaries;
    return ((old & ~tops) + (atomic.operand & ~tops)) ^ ((old ^ atomic.operand) & tops);
  }
  if (((old ^ atomic.compare) & atomic.compareMask) != 0) return old;
  return (old & ~atomic.swapMask) | (atomic.operand & atomic.swapMask);
}

template <typename Word>
Word update(const Atomic& atomic, uint8_t* target) {
  auto* word = reinterpret_cast<Word*>(target);
  Word old = __atomic_load_n(word, __ATOMIC_SEQ_CST);
  while (!__atomic_compare_exchange_n(word, &old, static_cast<Word>(resultOf(atomic, old)), false,
                                      __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {
  }
  return old;
}

}  // namespace

const char* Atomic::decode(uint8_t opcode, uint8_t modifier, Bytes& rest) {
  adds = opcode == MLX5_OPCODE_ATOMIC_FA || opcode == MLX5_OPCODE_ATOMIC_MASKED_FA;
  masked = opcode == MLX5_OPCODE_ATOMIC_MASKED_CS || opcode == MLX5_OPCODE_ATOMIC_MASKED_FA;
  if (masked ? modifier != kFourBytes && modifier != kEightBytes : modifier != 0) {
    return "its modifier is not a size that this atomic has";
  }
  if (modifier == kFourBytes) bytes = sizeof(uint32_t);
  size_t size = std::max<size_t>(sizeof(mlx5_wqe_atomic_seg), (masked && !adds ? 4 : 2) * bytes);
  if (rest.size() < size) return "it is too short for its operands";
  auto field = [&](size_t nth) -> uint64_t {
    const uint8_t* at = &rest[nth * bytes];
    return bytes == sizeof(uint32_t) ? be32toh(load<uint32_t>(at)) : be64toh(load<uint64_t>(at));
  };
  operand = field(0);
  if (!adds) compare = field(1);
  if (masked && adds) boundaries = field(1);
  if (masked && !adds) {
    swapMask = field(2);
    compareMask = field(3);
  }
  rest = rest.subspan(size);
  return nullptr;
}

void Atomic::apply(uint8_t* target, uint8_t* old) const {
  uint64_t value = bytes == sizeof(uint32_t) ? uint64_t{update<uint32_t>(*this, target)} << 32
                                             : update<uint64_t>(*this, target);
  value = htobe64(value);
  std::memcpy(old, &value, bytes);
}

}  // namespace nic
