#pragma once

#include <errand/transport/base/free_list.h>
#include <errand/transport/base/types.h>

namespace errand::detail {

/// A free list for each size class, under one bound on the memory that they hold. T has a `T* nextFree` and a
/// `footprintBytes`.
template <class T, size_t kSizeClasses>
class FreeLists : Immovable {
 public:
  FreeLists() = default;
  ~FreeLists() {
    for (FreeList<T>& list : lists_) {
      while (T* object = list.take()) delete object;
    }
  }

  /// Null if there is none.
  T* take(size_t sizeClass) {
    T* object = lists_[sizeClass].take();
    if (object != nullptr) [[likely]]
      heldBytes_ -= object->footprintBytes;
    return object;
  }

  bool hasRoom() const { return heldBytes_ < kMaxBytes; }
  void give(size_t sizeClass, T* object) {
    heldBytes_ += object->footprintBytes;
    lists_[sizeClass].give(object);
  }

  /// Frees the objects that have not been needed since the last call.
  void trim() {
    for (FreeList<T>& list : lists_) {
      list.trim([&](T* object) {
        heldBytes_ -= object->footprintBytes;
        delete object;
      });
    }
  }

  size_t heldBytes() const { return heldBytes_; }

 private:
  static constexpr size_t kMaxBytes = 16 << 20;
  size_t heldBytes_ = 0;
  FreeList<T> lists_[kSizeClasses];
};

}  // namespace errand::detail
