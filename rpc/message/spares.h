#pragma once

#include <errand/transport/base/shelf.h>
#include <errand/transport/base/types.h>

namespace errand::detail {

/// Objects that are ready for use, in kinds. T has a `T* nextSpare` and a static `footprintOf(kind)`.
template <class T, size_t kKinds>
class Spares : Immovable {
 public:
  Spares() = default;
  ~Spares() {
    for (Shelf<T>& shelf : shelves_) {
      while (T* spare = shelf.take()) delete spare;
    }
  }

  /// Null if there is none.
  T* take(size_t kind) {
    T* spare = shelves_[kind].take();
    if (spare != nullptr) [[likely]]
      keptBytes_ -= T::footprintOf(kind);
    return spare;
  }

  bool hasRoom() const { return keptBytes_ < kMostBytes; }
  void give(size_t kind, T* spare) {
    shelves_[kind].give(spare);
    keptBytes_ += T::footprintOf(kind);
  }

  /// Frees those that have not been needed since the last call.
  void trim() {
    for (size_t kind = 0; kind < kKinds; ++kind) {
      shelves_[kind].trim([&](T* spare) {
        keptBytes_ -= T::footprintOf(kind);
        delete spare;
      });
    }
  }

 private:
  static constexpr size_t kMostBytes = 16 << 20;
  size_t keptBytes_ = 0;
  Shelf<T> shelves_[kKinds];
};

}  // namespace errand::detail
