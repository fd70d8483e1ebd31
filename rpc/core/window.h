#pragma once

#include <cstdint>

namespace errand::detail {

/// A count of calls and their bytes, against a limit on each. One call always fits, however large.
class Window {
 public:
  bool empty() const { return calls_ == 0; }
  uint64_t calls() const { return calls_; }
  bool hasRoom(uint64_t sizeBytes, uint64_t maxCalls, uint64_t maxBytes) const {
    return calls_ == 0 || (calls_ < maxCalls && bytes_ + sizeBytes <= maxBytes);
  }
  void take(uint64_t sizeBytes) {
    ++calls_;
    bytes_ += sizeBytes;
  }
  void give(uint64_t sizeBytes) {
    --calls_;
    bytes_ -= sizeBytes;
  }

 private:
  uint64_t calls_ = 0;
  uint64_t bytes_ = 0;
};

}  // namespace errand::detail
