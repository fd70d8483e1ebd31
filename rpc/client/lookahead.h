#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

namespace errand::detail {

/// Addresses in the order of a queue, so that its items can be prefetched well ahead: following its links
/// would wait for each. They are hints, which are never read through and may be out of date.
class Lookahead {
 public:
  struct Hint {
    const void* call;
    const void* message;
  };

  void push(Hint hint) {
    if (size_ == capacity_) [[unlikely]]
      grow();
    at(size_++) = hint;
  }
  /// An item has left the queue. Gives one that is a few places from the front, or null.
  const Hint* pop() {
    ++front_;
    return --size_ > kPlaces ? &at(kPlaces) : nullptr;
  }

 private:
  static constexpr size_t kPlaces = 8;

  Hint& at(size_t place) { return ring_[(front_ + place) & (capacity_ - 1)]; }
  [[gnu::noinline]] void grow() {
    std::vector<Hint> larger(std::max<size_t>(2 * size_, 4));
    for (size_t place = 0; place < size_; ++place) larger[place] = at(place);
    ring_.swap(larger);
    capacity_ = ring_.size();
    front_ = 0;
  }

  std::vector<Hint> ring_;
  size_t capacity_ = 0;  // A power of two.
  size_t front_ = 0;
  size_t size_ = 0;
};

}  // namespace errand::detail
