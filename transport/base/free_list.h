#pragma once

#include <utility>

namespace errand::detail {

/// Spare objects of one kind, the last given first. T has a `T* nextFree`.
template <class T>
class FreeList {
 public:
  /// Null if there is none.
  T* take() {
    if (recent_ == nullptr) [[unlikely]]
      return unused_ != nullptr ? pop(unused_) : nullptr;
    return pop(recent_);
  }
  void give(T* spare) { spare->nextFree = std::exchange(recent_, spare); }

  /// Hands `free` those that nobody has needed since the last call, or as many as a turn can afford.
  template <class Free>
  void trim(Free free) {
    for (int count = 0; count < kMostPerTrim && unused_ != nullptr; ++count) free(pop(unused_));
    if (unused_ == nullptr) unused_ = std::exchange(recent_, nullptr);
  }

 private:
  static constexpr int kMostPerTrim = 4096;
  static T* pop(T*& list) { return std::exchange(list, list->nextFree); }

  T* recent_ = nullptr;
  T* unused_ = nullptr;
};

}  // namespace errand::detail
