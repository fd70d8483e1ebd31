#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include <errand/transport/base/types.h>

namespace errand::detail {

/// The calls that one carrier has under way, each in a Slot. An id is an index and a generation, so a stale
/// one finds nothing. Adding a slot may move the others.
template <class Slot>
class CallTable {
 public:
  // A power of two in size makes indexing a shift.
  struct alignas(kLineBytes) Entry : Slot {
    uint32_t id = 0;

   private:
    friend class CallTable;
    uint32_t nextFree_ = kInUse;
  };

  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }
  bool full() const { return size_ > kIndexMask; }

  /// The slot is as its last user left it.
  Entry& add() {
    if (firstFree_ == kNone) [[unlikely]]
      grow();
    Entry& entry = entries_[firstFree_];
    firstFree_ = std::exchange(entry.nextFree_, kInUse);
    entry.id += kIndexMask + 1;
    ++size_;
    return entry;
  }

  Entry* find(uint32_t id) {
    const uint32_t index = id & kIndexMask;
    if (index >= count_) return nullptr;
    Entry& entry = entries_[index];
    return entry.id == id && entry.nextFree_ == kInUse ? &entry : nullptr;
  }

  void remove(Entry& entry) {
    entry.nextFree_ = std::exchange(firstFree_, entry.id & kIndexMask);
    --size_;
  }

  /// `visit` may add and remove slots.
  template <class Visit>
  void forEach(Visit visit) {
    for (uint32_t index = 0; index < count_; ++index) {
      if (entries_[index].nextFree_ == kInUse) visit(entries_[index]);
    }
  }

 private:
  static constexpr uint32_t kIndexMask = (1U << 24) - 1;
  static constexpr uint32_t kNone = UINT32_MAX, kInUse = kNone - 1;

  [[gnu::noinline]] void grow() {
    Entry& entry = entries_.emplace_back();
    entry.nextFree_ = kNone;
    firstFree_ = entry.id = count_++;
  }

  std::vector<Entry> entries_;
  uint32_t count_ = 0;
  uint32_t firstFree_ = kNone;
  uint32_t size_ = 0;
};

}  // namespace errand::detail
