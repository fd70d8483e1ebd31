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

/// The buffers of a shared receive queue. Every credit that a peer holds stands for one that is posted, so
/// the queue never runs dry, however long this side leaves it alone.
class ReceivePool : Immovable {
 public:
  /// Every link has this window, and can widen it while there are buffers to spare.
  static constexpr uint32_t kMinWindow = 2;
  static constexpr uint32_t kMaxWindow = 128;
  /// The window, and the two packets that need no credit: one grant, and the last.
  static constexpr uint32_t kBuffersPerLink = kMinWindow + 2;
  /// Buffers are posted again in batches of this many, which are promised to nobody.
  static constexpr uint32_t kBatch = 16;

  ReceivePool(MemoryDomain& memory, uint32_t capacity);
  void attach(DataPath& path) { path_ = &path; }

  uint32_t maxLinks() const { return (capacity_ - kBatch) / kBuffersPerLink; }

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
  uint32_t promised() const { return spare_ + links_ * kBuffersPerLink + extra_ + setAside_; }
  Status provide(uint32_t more);
  Status refill();
  void share();

  SlotPool slots_;
  DataPath* path_ = nullptr;
  const uint32_t capacity_;
  const uint32_t maxExtra_;
  uint32_t links_ = 0;
  uint32_t extra_ = 0;
  uint32_t spare_ = kBatch;
  uint32_t setAside_ = 0;
  uint32_t fairWindow_ = kMaxWindow;
};

}  // namespace errand::detail
