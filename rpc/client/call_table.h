#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace errand::detail {

class OutgoingCall;

/// The calls that await a reply on one connection. An id is a slot and a generation, so a stale one finds
/// nothing.
class CallTable {
 public:
  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }
  bool full() const { return size_ > kSlotMask; }

  uint32_t add(OutgoingCall& call) {
    if (firstVacant_ == kNone) [[unlikely]]
      grow();
    Slot& slot = slots_[firstVacant_];
    firstVacant_ = slot.nextVacant;
    ++size_;
    slot.call = &call;
    return slot.id += kSlotMask + 1;
  }

  OutgoingCall* find(uint32_t id) const {
    const uint32_t index = id & kSlotMask;
    return index < slots_.size() && slots_[index].id == id ? slots_[index].call : nullptr;
  }

  /// A guess at the call that is answered `places` after this one, or null. Slots are reused oldest first, so
  /// they are mostly answered in turn.
  const OutgoingCall* likelyAfter(uint32_t id, uint32_t places) const {
    const size_t index = (id & kSlotMask) + places;
    return index < slots_.size() ? slots_[index].call : nullptr;
  }

  void remove(uint32_t id) {
    Slot& slot = slots_[id & kSlotMask];
    slot.call = nullptr;
    slot.nextVacant = kNone;
    (firstVacant_ == kNone ? firstVacant_ : slots_[lastVacant_].nextVacant) = id & kSlotMask;
    lastVacant_ = id & kSlotMask;
    --size_;
  }

  /// `visit` may remove calls.
  template <class Visit>
  void forEach(Visit visit) {
    for (const Slot& slot : slots_) {
      if (slot.call != nullptr) visit(*slot.call);
    }
  }

 private:
  static constexpr uint32_t kSlotMask = (1U << 24) - 1;
  static constexpr uint32_t kNone = UINT32_MAX;
  struct Slot {
    OutgoingCall* call;
    uint32_t id;
    uint32_t nextVacant;
  };

  [[gnu::noinline]] void grow() {
    slots_.push_back({nullptr, static_cast<uint32_t>(slots_.size()), kNone});
    firstVacant_ = lastVacant_ = slots_.back().id;
  }

  std::vector<Slot> slots_;
  uint32_t firstVacant_ = kNone;
  uint32_t lastVacant_ = kNone;
  uint32_t size_ = 0;
};

}  // namespace errand::detail
