#pragma once

#include <errand/transport/mlx5/queue_plan.h>
#include <errand/transport/mlx5/receive_queue.h>

#include <algorithm>
#include <array>
#include <vector>

namespace errand::detail::mlx5 {

/// The entries of a multi-packet receive queue. Each packet on the wire takes one stride and one CQE, and an
/// entry is free once all its strides have been reported. A buffer has the strides for the longest message,
/// so credit is counted as for any other queue.
class StridedQueue : Immovable {
 public:
  /// Those that an entry does not have are null.
  using Slots = std::array<Slot*, Strides::kMostSlotsPerEntry>;

  struct Taken {
    /// Null if the entry is not posted.
    std::byte* data = nullptr;
    /// If not, the entry has no such stride, and `data` is the one that was due.
    bool exists = false;
  };

  StridedQueue(ReceiveQueue& queue, const ReceiveLayout& layout, Strides strides)
      : queue_(queue), strides_(strides), entries_(layout.entryCount) {}

  uint32_t strideBytes() const { return strides_.sizeBytes; }

  /// Buffers wait here until they fill an entry.
  void post(std::span<Slot* const> slots) {
    waiting_.insert(waiting_.end(), slots.begin(), slots.end());
    for (const uint32_t count = strides_.slotsPerEntry(); waiting_.size() >= count;) {
      Entry& entry = entries_[queue_.next()];
      mlx5_wqe_data_seg* segments = queue_.claim(waiting_.back());
      if (segments == nullptr) break;
      std::copy_n(waiting_.end() - count, count, entry.slots.begin());
      waiting_.resize(waiting_.size() - count);
      for (uint32_t stride = 0; stride < strides_.perEntry(); ++stride) {
        segments[stride] = {htobe32(strides_.sizeBytes), htobe32(slotOf(entry, stride).localKey),
                            htobe64(reinterpret_cast<uintptr_t>(dataOf(entry, stride)))};
      }
    }
    queue_.publish();
  }

  /// Counts the stride that a CQE names. If it is its entry's last, the caller gets the buffers in `spent`.
  Taken take(uint16_t index, uint16_t stride, Slots& spent) {
    Entry& entry = entries_[queue_.entryOf(index)];
    if (entry.slots[0] == nullptr) return {};
    const bool exists = stride < strides_.perEntry();
    const Taken taken{dataOf(entry, exists ? stride : entry.used), exists};
    if (++entry.used == strides_.perEntry()) {
      spent = std::exchange(entry, {}).slots;
      queue_.take(index);
      if (waiting_.size() >= strides_.slotsPerEntry()) post({});
    }
    return taken;
  }

 private:
  struct Entry {
    Slots slots{};
    uint32_t used = 0;
  };

  const Slot& slotOf(const Entry& entry, uint32_t stride) const {
    return *entry.slots[stride / strides_.perSlot()];
  }
  std::byte* dataOf(const Entry& entry, uint32_t stride) const {
    return slotOf(entry, stride).data + size_t{stride % strides_.perSlot()} * strides_.sizeBytes;
  }

  ReceiveQueue& queue_;
  const Strides strides_;
  std::vector<Entry> entries_;
  std::vector<Slot*> waiting_;
};

}  // namespace errand::detail::mlx5
