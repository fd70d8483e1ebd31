#pragma once

#include <cstddef>

namespace errand::detail {

/// Remembers how large one caller's messages run, so that the next fits its first segment. Cap'n Proto
/// allocates for a second one.
class SizeHint {
 public:
  static constexpr size_t kKinds = 8;

  size_t kind() const { return kind_; }
  static constexpr size_t bytesOf(size_t kind) { return size_t{256} << kind; }
  void learn(size_t messageBytes) {
    while (messageBytes > bytesOf(kind_) && messageBytes <= bytesOf(kKinds - 1)) ++kind_;
  }

 private:
  size_t kind_ = 0;
};

}  // namespace errand::detail
