#pragma once

#include <errand/transport/base/free_list.h>
#include <errand/transport/base/types.h>

namespace errand::detail {

/// Objects that are ready for use, in kinds. T has a `T* nextFree` and a static `footprintOf(kind)`.
template <class T, size_t kKinds>
class Spares : Immovable {
 public:
  Spares() = default;
  ~Spares() {
    for (FreeList<T>& freeList : freeLists_) {
      while (T* spare = freeList.take()) delete spare;
    }
  }

  /// Null if there is none.
  T* take(size_t kind) {
    T* spare = freeLists_[kind].take();
    if (spare != nullptr) [[likely]]
      keptBytes_ -= T::footprintOf(kind);
    return spare;
  }

  bool hasRoom() const { return keptBytes_ < kMostBytes; }
  void give(size_t kind, T* spare) {
    freeLists_[kind].give(spare);
    keptBytes_ += T::footprintOf(kind);
  }

  /// Frees those that have not been needed since the last call.
  void trim() {
    for (size_t kind = 0; kind < kKinds; ++kind) {
      freeLists_[kind].trim([&](T* spare) {
        keptBytes_ -= T::footprintOf(kind);
        delete spare;
      });
    }
  }

 private:
  static constexpr size_t kMostBytes = 16 << 20;
  size_t keptBytes_ = 0;
  FreeList<T> freeLists_[kKinds];
};

}  // namespace errand::detail
