#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace errand::detail {

/// Predicts the size of a sender's next message, so that it fits its first segment. A second segment costs
/// allocations. The hint grows at once, and shrinks after a run of smaller messages.
class SizeHint {
 public:
  static constexpr size_t kSizeClasses = 8;
  static constexpr uint8_t kShrinkAfterMessages = 64;

  static constexpr size_t bytesOf(size_t sizeClass) { return size_t{256} << sizeClass; }
  size_t sizeClass() const { return sizeClass_; }

  /// Must see every message, small ones too.
  void learn(size_t messageBytes) {
    if (sizeClass_ == 0 && messageBytes <= bytesOf(0)) [[likely]]
      return;
    const uint8_t needed = sizeClassFor(messageBytes);
    if (needed < sizeClass_) {
      largestInRun_ = std::max(largestInRun_, needed);
      if (++smallerInRun_ < kShrinkAfterMessages) return;
    }
    sizeClass_ = std::max(needed, largestInRun_);
    smallerInRun_ = largestInRun_ = 0;
  }

 private:
  /// A message that no first segment can hold gains nothing from a large one.
  static uint8_t sizeClassFor(size_t messageBytes) {
    const size_t sizeClass = std::bit_width((messageBytes - 1) / bytesOf(0));
    return sizeClass < kSizeClasses ? static_cast<uint8_t>(sizeClass) : 0;
  }

  uint8_t sizeClass_ = 0;
  // The current run of messages that would fit a smaller size class.
  uint8_t smallerInRun_ = 0;
  uint8_t largestInRun_ = 0;
};

}  // namespace errand::detail
