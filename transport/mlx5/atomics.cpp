#include <errand/transport/mlx5/atomics.h>

#include <errand/transport/mlx5/wqe.h>

namespace errand::detail::mlx5 {
namespace {

/// The firmware command QUERY_HCA_CAP, for the atomic capabilities that are in force.
struct AtomicsQuery {
  uint16_t opcode = htobe16(0x100);
  uint16_t reserved[2] = {};
  uint16_t modifier = htobe16(3 << 1 | 1);
  uint64_t unused = 0;
};

/// Its answer, in big-endian fields. A set of widths is their sum, in bytes.
struct AtomicsAnswer {
  static constexpr uint16_t kPlainOperations = 0x3;
  static constexpr uint16_t kAllOperations = 0xf;

  uint8_t status;
  uint8_t reserved0[23];
  uint8_t replyModeOf8Bytes;  ///< In the top two bits: 0 is big-endian, and 1 the host's order.
  uint8_t reserved1[9];
  uint16_t operations;
  uint16_t reserved2;
  uint16_t widthsOnRc;
  uint16_t reserved3;
  uint16_t widthsOnDc;
  uint8_t reserved4[4068];
};
static_assert(sizeof(AtomicsQuery) == 16 && sizeof(AtomicsAnswer) == 16 + 4096);

constexpr uint16_t kEveryOperation = 0x3f;

}  // namespace

AtomicAbilities queryAtomics(const Device& device, bool onDc) {
  const AtomicsQuery query;
  AtomicsAnswer answer{};
  if (mlx5dv_devx_general_cmd(device.context.get(), &query, sizeof query, &answer, sizeof answer) != 0 ||
      answer.status != 0) {
    return AtomicAbilities::ofVerbs(device);
  }
  const auto has = [&](uint16_t operations) {
    return (be16toh(answer.operations) & operations) == operations;
  };
  const uint16_t widths = be16toh(onDc ? answer.widthsOnDc : answer.widthsOnRc);
  AtomicAbilities found;
  if (has(AtomicsAnswer::kPlainOperations) && (widths & 8) != 0) found.updates = AtomicAbilities::kOfVerbs;
  if (has(AtomicsAnswer::kAllOperations)) {
    found.updates |=
        ((widths & 4) != 0 ? kEveryOperation : 0) | ((widths & 8) != 0 ? kEveryOperation << 8 : 0);
  }
  // Only replies of eight bytes have a choice.
  found.bigEndianWidths = answer.replyModeOf8Bytes >> 6 == 0 ? 4 | 8 : 4;
  return found;
}

MaskedAtomic::MaskedAtomic(const AtomicUpdate& update) {
  const uint32_t modifier = update.widthBytes == 8 ? 9 : 8;
  const auto write = [&](uint8_t opcode, std::initializer_list<uint64_t> fields) {
    operation = modifier << 24 | opcode;
    ByteWriter out(segment.data());
    for (const uint64_t field : fields) {
      if (update.widthBytes == 8) {
        out.write(htobe64(field));
      } else {
        out.write(htobe32(static_cast<uint32_t>(field)));
      }
    }
    segmentBytes = roundUp(out.at() - segment.data(), kUnitBytes);
  };
  // No carry leaves a bit that is set in `boundaries`.
  const auto add = [&](uint64_t boundaries) {
    write(MLX5_OPCODE_ATOMIC_MASKED_FA, {update.operand, boundaries});
  };
  const auto replace = [&](uint64_t bits, uint64_t comparedBits) {
    write(MLX5_OPCODE_ATOMIC_MASKED_CS, {update.operand, update.expected & comparedBits, bits, comparedBits});
  };
  switch (update.operation) {
    using enum AtomicUpdate::Operation;
    case Add:
      add(0);
      break;
    case Xor:
      add(UINT64_MAX);
      break;
    case And:
      replace(~update.operand, 0);
      break;
    case Or:
      replace(update.operand, 0);
      break;
    case Swap:
      replace(UINT64_MAX, 0);
      break;
    case CompareSwap:
      replace(UINT64_MAX, UINT64_MAX);
      break;
  }
}

}  // namespace errand::detail::mlx5
