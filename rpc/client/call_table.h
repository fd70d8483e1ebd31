#pragma once

#include <cstdint>
#include <vector>

namespace errand::detail {

class OutgoingCall;

/// The calls that await a reply on one connection. An id is a slot and a generation, so a stale one finds
/// nothing.
class CallTable {
 public:
  bool empty() const { return size() == 0; }
  size_t size() const { return slots_.size() - vacant_.size(); }
  bool full() const { return size() > kSlotMask; }

  uint32_t add(OutgoingCall& call) {
    if (vacant_.empty()) {
      vacant_.push_back(static_cast<uint32_t>(slots_.size()));
      slots_.push_back({nullptr, vacant_.back()});
    }
    Slot& slot = slots_[vacant_.back()];
    vacant_.pop_back();
    slot.call = &call;
    return slot.id += kSlotMask + 1;
  }

  OutgoingCall* find(uint32_t id) const {
    const uint32_t index = id & kSlotMask;
    return index < slots_.size() && slots_[index].id == id ? slots_[index].call : nullptr;
  }

  void remove(uint32_t id) {
    slots_[id & kSlotMask].call = nullptr;
    vacant_.push_back(id & kSlotMask);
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
  struct Slot {
    OutgoingCall* call;
    uint32_t id;
  };

  std::vector<Slot> slots_;
  std::vector<uint32_t> vacant_;
};

}  // namespace errand::detail
