#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

namespace errand::detail {

/// A queue in one array. Unlike std::deque it allocates nothing while it is unused, and can be searched as a
/// span.
template <class T>
class Fifo {
 public:
  bool empty() const { return head_ == items_.size(); }
  size_t size() const { return items_.size() - head_; }
  T& front() { return items_[head_]; }
  const T& front() const { return items_[head_]; }
  const T& back() const { return items_.back(); }
  std::span<T> items() { return std::span(items_).subspan(head_); }
  std::span<const T> items() const { return std::span(items_).subspan(head_); }

  /// After this, the next `push` cannot fail.
  void makeRoom() {
    if (head_ > 0 && head_ >= size()) items_.erase(items_.begin(), items_.begin() + std::exchange(head_, 0));
    if (items_.size() == items_.capacity()) items_.reserve(2 * items_.size() + 1);
  }
  void push(T item) {
    makeRoom();
    items_.push_back(std::move(item));
  }
  T pop() { return std::move(items_[head_++]); }
  template <class Matches>
  void eraseIf(Matches matches) {
    items_.erase(std::remove_if(items_.begin() + head_, items_.end(), matches), items_.end());
  }
  void clear() {
    items_.clear();
    head_ = 0;
  }

 private:
  std::vector<T> items_;
  size_t head_ = 0;
};

}  // namespace errand::detail
