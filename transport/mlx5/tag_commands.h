#pragma once

#include <errand/transport/mlx5/direct_path.h>
#include <errand/transport/mlx5/wqe_ring.h>

#include <infiniband/tm_types.h>

namespace errand::detail::mlx5 {

/// A CQE of a receive queue that matches tags.
class TagCqe : public Cqe {
 public:
  enum class Event : uint8_t {
    None = 0x0,
    Matched = 0x1,
    Landed = 0x2,
    Unexpected = 0x3,
    Untagged = 0x4,
    Appended = 0x5,
    Removed = 0x6,
    Synchronised = 0x7,
    // In these three, software must finish a rendezvous.
    MatchedToHandBack = 0x9,
    MatchedAndHandedBack = 0xb,
    HandedBack = 0xc,
    MatchedAndLanded = 0xa,
  };
  using enum Event;

  explicit TagCqe(Cqe cqe) : Cqe(cqe) {}

  Event event() const { return entry_.app == 1 && !failed() ? static_cast<Event>(entry_.app_op) : None; }
  bool endsCommand() const { return is(Appended, Removed, Synchronised); }
  /// Nothing else sends with this completion queue.
  bool failsCommand() const { return kind() == MLX5_CQE_REQ_ERR; }
  bool startsMatch() const { return is(Matched, MatchedToHandBack, MatchedAndHandedBack, MatchedAndLanded); }
  bool endsMatch() const { return is(Landed, HandedBack, MatchedAndHandedBack, MatchedAndLanded); }
  bool handsBack() const { return is(MatchedToHandBack, MatchedAndHandedBack, HandedBack); }

  /// For a command.
  bool succeeded() const { return (be32toh(entry_.tm_cqe.success) & MLX5_TMC_SUCCESS) != 0; }
  /// For a match. The header comes with its start.
  uint16_t listEntry() const { return be16toh(entry_.app_info); }
  const ibv_tmh& header() const { return entry_.tmh; }
  std::optional<uint32_t> immediate() const {
    return kind() == MLX5_CQE_RESP_SEND_IMM ? std::optional(be32toh(entry_.imm_inval_pkey)) : std::nullopt;
  }
  bool isSend() const { return kind() == MLX5_CQE_RESP_SEND || kind() == MLX5_CQE_RESP_SEND_IMM; }

  /// For a stride of a multi-packet queue. A filler is one that the device has skipped.
  uint32_t fragmentBytes() const { return sizeBytes() & 0xffff; }
  bool isFirst() const { return (sizeBytes() >> 29 & 1) != 0; }
  bool isLast() const { return (sizeBytes() >> 30 & 1) != 0; }
  bool isFiller() const { return !failed() && sizeBytes() >> 31 != 0; }
  uint16_t stride() const {
    constexpr size_t kOffset = 20;  // Only some versions of mlx5dv.h name it.
    return be16toh(ByteReader(bytesOf(entry_).subspan(kOffset)).read<uint16_t>());
  }

  /// What the fragments of one message have in common, and no others at the time.
  using Source = std::pair<uint64_t, uint64_t>;
  /// On DC, which has the sender's queue pair and its LID or GID, the CQE must be of 128 bytes.
  Source source(bool onDc) const {
    constexpr uint32_t kHasGlobalHeader = 3 << 28;
    // The second half of a GID that lies 40 bytes before the CQE.
    constexpr size_t kGuidDistance = 32;
    if (!onDc) return {qpNumber(), 0};
    const uint32_t sender = be32toh(entry_.flags_rqpn);
    uint64_t port = entry_.slid;
    if ((sender & kHasGlobalHeader) != 0)
      std::memcpy(&port, reinterpret_cast<const std::byte*>(&entry_) - kGuidDistance, sizeof port);
    return {uint64_t{qpNumber()} << 32 | (sender & (kHasGlobalHeader | k24Bits)), port};
  }

 private:
  template <class... Events>
  bool is(Events... events) const {
    return ((event() == events) || ...);
  }
};

/// The queue pair whose WQEs change a device's tag list. Each gets a CQE, in order, among those of receives.
/// Each also tells the device how many unexpected messages have been handled.
class TagCommands : Immovable {
 public:
  explicit TagCommands(DirectPath& path) : path_(path) {}

  bool isOpen() const { return pair_ != nullptr; }
  /// It will have at most `depth` commands outstanding.
  Status open(const Route& route, uint32_t depth);

  /// The device fills the entry that the last `append` named as `nextEntry`, or at first entry 0.
  void append(uint16_t entry, uint16_t nextEntry, uint64_t tag, const Segment& into, uint16_t handled);
  void remove(uint16_t entry, uint16_t handled);
  /// `entry` only comes back from `retire`.
  void synchronise(uint16_t entry, uint16_t handled);

  size_t outstanding() const { return outstanding_; }
  /// The oldest has ended. Returns its entry.
  uint16_t retire();

 private:
  void post(uint16_t entry, mlx5_wqe_tm_seg command, uint16_t handled, const Segment* into = nullptr);

  DirectPath& path_;
  std::unique_ptr<Qp> pair_;
  WqeRing queue_;
  size_t outstanding_ = 0;
};

}  // namespace errand::detail::mlx5
