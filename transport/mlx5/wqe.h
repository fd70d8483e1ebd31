// The layout of send WQEs: a control segment, a DC address if there is one, and what the operation needs.
#pragma once

#include <errand/transport/mlx5/atomics.h>

#include <endian.h>
#include <infiniband/mlx5dv.h>

#include <cstring>

namespace errand::detail::mlx5 {

/// A WQE's size is counted in units, and it takes whole blocks of its ring.
inline constexpr size_t kUnitBytes = 16;
inline constexpr size_t kBlockBytes = MLX5_SEND_WQE_BB;
/// No WQE is larger, so that any can go by BlueFlame.
inline constexpr uint32_t kMaxWqeBlocks = 4;
inline constexpr size_t kMaxWqeBytes = kMaxWqeBlocks * kBlockBytes;

/// What a transport puts around a Work. Both are empty on RC.
struct Envelope {
  /// Whole units.
  Bytes address{};
  /// Goes inline, ahead of the bytes of a send that has no tag header.
  Bytes head{};
};

/// The most that any Work can have inline, if a head is no longer than a unit.
constexpr uint32_t maxInlineBytesWith(size_t addressBytes) {
  return (kMaxWqeBytes - sizeof(mlx5_wqe_ctrl_seg) - addressBytes - sizeof(mlx5_wqe_raddr_seg) -
          sizeof(mlx5_wqe_inl_data_seg)) /
         8 * 8;
}

inline constexpr size_t kUnitsOffset = 7;
inline constexpr size_t kFlagsOffset = offsetof(mlx5_wqe_ctrl_seg, fm_ce_se);

constexpr uint32_t blocksFor(uint32_t units) { return (units + 3) / 4; }
/// Here and below, an opcode has its modifier in the top byte.
inline uint32_t opcodeOf(const std::byte* wqe) {
  return std::to_integer<uint32_t>(wqe[0]) << 24 | std::to_integer<uint32_t>(wqe[3]);
}
inline uint32_t unitsOf(const std::byte* wqe) { return std::to_integer<uint32_t>(wqe[kUnitsOffset]); }

/// Writes the segments that follow the control segment, in memory that does not wrap.
class WqeWriter {
 public:
  explicit WqeWriter(std::byte* wqe) : wqe_(wqe) {}

  /// Returns the opcode.
  [[gnu::always_inline]] uint32_t body(const Work& work, const Envelope& envelope) {
    if (!envelope.address.empty())
      std::memcpy(wqe_ + size_, envelope.address.data(), envelope.address.size());
    size_ += envelope.address.size();
    if (work.kind == Work::Kind::Send) [[likely]] {
      payload(work, envelope.head);
      return MLX5_OPCODE_SEND;
    }
    // The other kinds share one copy of `payload`, which leaves more registers to a plain send.
    if (work.kind == Work::Kind::TagSendWithImmediate) {
      store(wqe_ + offsetof(mlx5_wqe_ctrl_seg, imm), htobe32(work.remoteKey));
    } else if (work.kind != Work::Kind::TagSend) {
      unit(work.remoteAddress, uint64_t{work.remoteKey} << 32);
      if (work.kind == Work::Kind::Atomic) {
        const Written written = withAtomic(*this, work);
        size_ = written.sizeBytes;
        return written.opcode;
      }
    }
    payload(work, {});
    return kOpcodes[static_cast<size_t>(work.kind)];
  }

  uint32_t units() const { return size_ / kUnitBytes; }

  /// The half of the control segment that says where the WQE is, and that also rings the doorbell.
  static void place(std::byte* wqe, uint16_t index, uint32_t qpNumber, uint32_t opcode, uint32_t units) {
    store(wqe, htobe64(uint64_t{index} << 40 | uint64_t{opcode} << 32 | qpNumber << 8 | units));
  }
  static void setFlags(std::byte* wqe, uint8_t flags) { store(wqe + 8, htobe64(uint64_t{flags} << 32)); }

 private:
  /// By `Work::Kind`.
  static constexpr uint8_t kOpcodes[] = {MLX5_OPCODE_SEND, MLX5_OPCODE_SEND, MLX5_OPCODE_SEND_IMM,
                                         MLX5_OPCODE_RDMA_READ, MLX5_OPCODE_RDMA_WRITE};
  static_assert(kOpcodes[static_cast<size_t>(Work::Kind::Write)] == MLX5_OPCODE_RDMA_WRITE);

  struct Written {
    uint32_t opcode;
    uint32_t sizeBytes;
  };

  template <class T>
  static void store(std::byte* to, T value) {
    std::memcpy(to, &value, sizeof value);
  }

  void unit(uint64_t first, uint64_t second) {
    store(wqe_ + size_, htobe64(first));
    store(wqe_ + size_ + 8, htobe64(second));
    size_ += kUnitBytes;
  }

  // To the device a length of 0 means 2 GiB.
  void pointer(const Segment& segment) {
    if (segment.sizeBytes == 0) return;
    unit(uint64_t{segment.sizeBytes} << 32 | segment.localKey, reinterpret_cast<uintptr_t>(segment.data));
  }

  [[gnu::always_inline]] void inlineData(Bytes head, Bytes rest) {
    const uint32_t count = head.size() + rest.size();
    if (count == 0) return;
    std::byte* data = wqe_ + size_ + sizeof count;
    store(wqe_ + size_, htobe32(count | MLX5_INLINE_SEG));
    size_ += (sizeof count + count + kUnitBytes - 1) & ~(kUnitBytes - 1);
    if (!head.empty()) std::memcpy(data, head.data(), head.size());
    if (!rest.empty()) std::memcpy(data + head.size(), rest.data(), rest.size());
  }

  [[gnu::always_inline]] void payload(const Work& work, Bytes head) {
    if (work.inlined) return inlineData(head, {work.first.data, work.first.sizeBytes});
    inlineData(head, {});
    pointer(work.first);
    pointer(work.second);
  }

  // Out of line and on a copy, so that sends neither set up its stack frame nor keep the writer in memory.
  [[gnu::noinline]] static Written withAtomic(WqeWriter writer, const Work& work) {
    const uint32_t opcode = writer.atomic(work);
    return {opcode, writer.size_};
  }

  uint32_t atomic(const Work& work) {
    if ((work.update.ability() & AtomicAbilities::kOfVerbs) == 0) {
      const MaskedAtomic masked(work.update);
      std::memcpy(wqe_ + size_, masked.segment.data(), masked.segmentBytes);
      size_ += masked.segmentBytes;
      pointer(work.first);
      return masked.operation;
    }
    const bool adds = work.update.operation == AtomicUpdate::Operation::Add;
    unit(work.update.operand, adds ? 0 : work.update.expected);
    pointer(work.first);
    return adds ? MLX5_OPCODE_ATOMIC_FA : MLX5_OPCODE_ATOMIC_CS;
  }

  std::byte* const wqe_;
  uint32_t size_ = sizeof(mlx5_wqe_ctrl_seg);
};

}  // namespace errand::detail::mlx5
