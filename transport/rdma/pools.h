// The registered buffers that a device's links share.
#pragma once

#include <errand/transport/memory/mapping.h>
#include <errand/transport/rdma/data_path.h>
#include <errand/transport/rdma/memory_domain.h>

#include <list>

namespace errand::detail {

/// Slots, which are pinned a slab at a time and kept.
class SlotPool : Immovable {
 public:
  static constexpr size_t kSlabSlots = 16;

  explicit SlotPool(MemoryDomain& memory) : memory_(memory) {}

  size_t size() const { return slabs_.size() * kSlabSlots; }
  Status growTo(size_t slots);

  /// Null if none is free.
  Slot* take() {
    if (free_.empty()) return nullptr;
    Slot* slot = free_.back();
    free_.pop_back();
    return slot;
  }
  void giveBack(Slot* slot) { free_.push_back(slot); }
  std::vector<Slot*>& free() { return free_; }

 private:
  struct Slab {
    Mapping pages;
    std::shared_ptr<Region> region;
    Slot slots[kSlabSlots];
  };

  MemoryDomain& memory_;
  std::list<Slab> slabs_;
  std::vector<Slot*> free_;
};

/// The receive buffers of a device. Every credit that a peer holds stands for one that is posted, so no queue
/// runs dry, however long this side leaves it alone. Only an oversubscribed one may.
class ReceivePool : Immovable {
 public:
  enum class Mode : uint8_t {
    Shared,
    /// Shared, and it stops growing at a number of links. Senders then wait in their cards when it is empty.
    Oversubscribed,
    /// For a device with no shared receive queue. Each queue pair takes its buffers, and posts them itself.
    PerLink,
  };

  static constexpr uint32_t kMaxWindow = 128;
  /// Buffers are posted again in batches of this many, which are promised to nobody.
  static constexpr uint32_t kBatch = 16;

  ReceivePool(MemoryDomain& memory, uint32_t capacity, Mode mode);
  void attach(DataPath& path) { path_ = &path; }

  Mode mode() const { return mode_; }
  /// Every link has this window, and can widen it while there are buffers to spare.
  uint32_t minWindow() const { return minWindow_; }
  /// The window, and the two packets that need no credit: one grant, and the last.
  uint32_t buffersPerLink() const { return minWindow_ + 2; }
  /// The most links that have buffers set aside.
  uint32_t maxLinks() const { return maxLinks_; }
  /// Where a link that has joined takes its own buffers from, and gives them back to.
  SlotPool& slots() { return slots_; }

  /// Sets aside the buffers of a link with the least window.
  Status join();
  void leave(uint32_t window);
  /// Returns the new window, which is as near to `wanted` as is fair and possible.
  uint32_t widen(uint32_t window, uint32_t wanted);
  /// Takes one buffer back from a window that has more than its share, and says whether it did.
  bool narrow(uint32_t window) {
    if (window <= fairWindow_) return false;
    --extra_;
    return true;
  }

  /// Has that many more buffers posted, from the first link on, than are ever promised to a peer.
  void keepPosted(uint32_t buffers) { spare_ += buffers; }
  /// Posts a buffer for one packet that will come without credit.
  bool trySetAside();
  void endSetAside() { --setAside_; }

  /// Takes back a buffer that has been used.
  Status release(Slot* slot) {
    slots_.giveBack(slot);
    return slots_.free().size() < kBatch ? Status() : refill();
  }

 private:
  uint32_t promised() const {
    return spare_ + std::min(links_, maxLinks_) * buffersPerLink() + extra_ + setAside_;
  }
  Status provide(uint32_t more);
  Status refill();
  void share();

  SlotPool slots_;
  DataPath* path_ = nullptr;
  const Mode mode_;
  const uint32_t capacity_;
  const uint32_t minWindow_;
  const uint32_t maxExtra_;
  uint32_t spare_;
  const uint32_t maxLinks_;
  uint32_t links_ = 0;
  uint32_t extra_ = 0;

  uint32_t setAside_ = 0;
  uint32_t fairWindow_ = kMaxWindow;
};

}  // namespace errand::detail
