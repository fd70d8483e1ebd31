#pragma once

#include <errand/transport/link.h>
#include <errand/transport/mlx5/barriers.h>
#include <errand/transport/rdma/handles.h>

#include <endian.h>
#include <infiniband/mlx5dv.h>

namespace errand::detail::mlx5 {

/// A CQE in its ring.
class Cqe {
 public:
  static constexpr size_t kMostScatteredBytes = 64;

  explicit Cqe(const mlx5_cqe64& entry) : entry_(entry) {}

  uint8_t kind() const { return entry_.op_own >> 4; }
  bool failed() const { return kind() == MLX5_CQE_REQ_ERR || kind() == MLX5_CQE_RESP_ERR; }
  uint32_t qpNumber() const { return be32toh(entry_.sop_drop_qpn) & k24Bits; }
  /// The first block of a send WQE, or the entry of the receive queue.
  uint16_t wqeIndex() const { return be16toh(entry_.wqe_counter); }
  uint32_t sizeBytes() const { return be32toh(entry_.byte_cnt); }

  /// Where the message is, if the device put it in the CQE and left its buffer as it was. Otherwise null.
  const std::byte* scattered() const {
    const auto* start = reinterpret_cast<const std::byte*>(&entry_);
    if ((entry_.op_own & MLX5_INLINE_SCATTER_32) != 0) return start;
    return (entry_.op_own & MLX5_INLINE_SCATTER_64) != 0 ? start - sizeof entry_ : nullptr;
  }

  // For one that has failed.
  /// Its queue pair had failed already, for some other cause.
  bool flushed() const;
  Error error() const;

 protected:
  const mlx5_cqe64& entry_;
};

/// A completion queue that is read without libmlx5.
class CompletionQueue : Immovable {
 public:
  /// `entryBytes` is 64 or 128. Half of it can hold a message.
  Status open(ibv_context* context, ibv_comp_channel* channel, uint32_t entries, uint32_t entryBytes,
              int vector = 0);
  ibv_cq* get() const { return queue_.get(); }
  uint32_t number() const { return number_; }

  bool empty() const { return readyAt(next_) == nullptr; }

  /// Passes up to `most` CQEs to `handle`, each lent for the call, and says whether there were any.
  template <class Handler>
  bool poll(uint32_t most, Handler&& handle) {
    const mlx5_cqe64* entry = readyAt(next_);
    if (entry == nullptr) return false;
    do {
      orderLoadsFromDevice();
      __builtin_prefetch(at(++next_));
      handle(Cqe(*entry));
    } while (--most != 0 && (entry = readyAt(next_)) != nullptr);
    // From here on the device may overwrite them.
    orderLoadsFromDevice();
    storeOnce(&records_[kConsumerRecord], htobe32(next_ & k24Bits));
    return true;
  }

  /// Shows `look` the CQEs from `cursor` on, which starts as `position()`, and leaves them to be polled.
  template <class Look>
  void peek(uint32_t& cursor, Look&& look) const {
    for (; const mlx5_cqe64* entry = readyAt(cursor); ++cursor) {
      orderLoadsFromDevice();
      look(Cqe(*entry));
    }
  }
  uint32_t position() const { return next_; }

  /// Asks for one event, for any CQE that has not been polled or only for one that is solicited or has
  /// failed. Events must be acknowledged as they are read, since the device wants them counted.
  void arm(bool solicitedOnly);

  /// Gives the waiting CQEs of a queue pair that has been destroyed the number 0, which no other can have.
  /// They stay in place, since each still has a receive buffer to give back.
  void disown(uint32_t qpNumber);

 private:
  static constexpr size_t kConsumerRecord = 0;
  static constexpr size_t kArmRecord = 1;

  mlx5_cqe64* at(uint32_t index) const {
    return reinterpret_cast<mlx5_cqe64*>(first_ + size_t{index & (entries_ - 1)} * entryBytes_);
  }
  mlx5_cqe64* readyAt(uint32_t index) const {
    mlx5_cqe64* entry = at(index);
    const uint8_t state = __atomic_load_n(&entry->op_own, __ATOMIC_RELAXED);
    const bool oddLap = (index & entries_) != 0;
    return ((state & MLX5_CQE_OWNER_MASK) != 0) == oddLap && state >> 4 != MLX5_CQE_INVALID ? entry : nullptr;
  }

  Owned<ibv_cq> queue_;
  std::byte* first_ = nullptr;
  uint32_t* records_ = nullptr;
  std::byte* armRegister_ = nullptr;
  uint32_t entries_ = 0;
  uint32_t entryBytes_ = 0;
  uint32_t number_ = 0;
  uint32_t next_ = 0;
  std::optional<uint32_t> armCommand_;
};

}  // namespace errand::detail::mlx5
