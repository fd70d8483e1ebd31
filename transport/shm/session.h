#pragma once

#include <errand/transport/memory/sparse_view.h>
#include <errand/transport/shm/peer_process.h>
#include <errand/transport/shm/ring.h>

#include <sys/types.h>

#include <atomic>

namespace errand::detail {

inline constexpr size_t kShmOfferSlots = 1024;

/// The words that belong to one side of a link. The other side can write anything to them.
struct ShmSide {
  static constexpr uint32_t kWakeForFrames = 1, kWakeForRoom = 2, kWakeForReturns = 4;

  /// Why this side wants its doorbell rung. Whoever rings clears it.
  alignas(128) std::atomic<uint32_t> wakeFor;
  /// How much of its incoming ring this side has finished with.
  alignas(128) std::atomic<uint64_t> consumed;
  /// Goes up each time the peer returns a buffer that it borrowed from this side.
  alignas(128) std::atomic<uint64_t> returns;
  /// Keeps going up while this side has memory on offer and its loop is spinning.
  alignas(128) std::atomic<uint64_t> polls;
  /// The state of each piece of memory that this side offers.
  alignas(128) std::atomic<uint64_t> offers[kShmOfferSlots];
};
static_assert(offsetof(ShmSide, consumed) == 128 && offsetof(ShmSide, returns) == 256 &&
              offsetof(ShmSide, polls) == 384 && offsetof(ShmSide, offers) == 512);
static_assert(sizeof(ShmSide) == 8704 && std::atomic<uint64_t>::is_always_lock_free);

/// What the two processes of a link share: a file of two ShmSides and two rings, and a socket for doorbells.
/// Borrowed buffers keep it alive after the link, so the socket's end tells a lender that all are back.
struct ShmSession {
  static constexpr size_t kControlBytes = 64 << 10;
  static size_t fileBytes(size_t ringBytes) { return kControlBytes + 2 * ringBytes; }

  Fd socket;
  Mapping memory;
  dev_t memfdDevice = 0;
  bool dialler = false;
  bool sameUser = false;
  pid_t ownProcess = 0;

  /// 0 if the peer is in a PID namespace that this process cannot see into.
  pid_t peerProcess = 0;
  /// The process that greeted, which must be the same for the id to mean anything.
  pid_t greeter = 0;
  /// A word in the peer's private memory that no other process has.
  uint64_t peerMarkAddress = 0;
  uint64_t peerMark = 0;
  ArenaLocation peerArenaLocation;
  /// The peer's Buffers, from their first use.
  SparseView peerArena;

  ShmSide& own() const { return side(dialler); }
  ShmSide& peer() const { return side(!dialler); }
  RingReader reader() const { return {ring(dialler), own().consumed}; }
  RingWriter writer() const { return {ring(!dialler), peer().consumed}; }

  /// Rings the doorbell if the peer sleeps for `reason`, and says if it did. Call it after making the change
  /// that the peer waits for. Safe from any thread.
  bool wakePeer(uint32_t reason) const {
    // Pairs with the fence after `wakeFor` is set: one side or the other sees the other's store.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return (peer().wakeFor.load(std::memory_order_relaxed) & reason) != 0 && ringDoorbell();
  }
  void requestWake(uint32_t reasons) const {
    own().wakeFor.store(reasons, std::memory_order_relaxed);
    std::atomic_thread_fence(std::memory_order_seq_cst);
  }
  /// Empties the doorbell. False once the peer has closed its end.
  bool clearDoorbell() const;

 private:
  ShmSide& side(bool first) const { return reinterpret_cast<ShmSide*>(memory.data())[first ? 0 : 1]; }
  MutableBytes ring(bool first) const {
    const size_t ringBytes = (memory.size() - kControlBytes) / 2;
    return {memory.data() + kControlBytes + (first ? 0 : ringBytes), ringBytes};
  }
  bool ringDoorbell() const;
};

}  // namespace errand::detail
