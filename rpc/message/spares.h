#pragma once

#include <cstddef>

namespace errand::detail {

/// Objects that are ready for use, in kinds. T has a `T* nextSpare`.
template <class T, size_t kKinds>
class Spares {
 public:
  Spares() = default;
  Spares(const Spares&) = delete;
  Spares& operator=(const Spares&) = delete;
  ~Spares() {
    for (size_t kind = 0; kind < kKinds; ++kind) {
      while (T* spare = take(kind, 0)) delete spare;
    }
  }

  /// Null if there is none.
  T* take(size_t kind, size_t sizeBytes) {
    T* spare = first_[kind];
    if (spare == nullptr) [[unlikely]]
      return nullptr;
    first_[kind] = spare->nextSpare;
    keptBytes_ -= sizeBytes;
    return spare;
  }

  bool hasRoom() const { return keptBytes_ < kMostBytes; }
  void give(size_t kind, size_t sizeBytes, T* spare) {
    spare->nextSpare = first_[kind];
    first_[kind] = spare;
    keptBytes_ += sizeBytes;
  }

 private:
  static constexpr size_t kMostBytes = 16 << 20;
  size_t keptBytes_ = 0;
  T* first_[kKinds] = {};
};

}  // namespace errand::detail
