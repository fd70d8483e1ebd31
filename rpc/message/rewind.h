#pragma once

#include <capnp/common.h>

#include <cstring>

namespace errand::detail {

/// Puts one of Cap'n Proto's message objects back into an earlier state by restoring its bytes, at a tenth of
/// the cost of destroying it and making another. That is sound only for an object that has stayed where it is
/// and acquired nothing since. Its users see to that: these objects allocate only for a second segment, and
/// for the built-in capability table, which is never handed out.
template <class Message>
class Rewind {
 public:
  static_assert(CAPNP_VERSION < 2'000'000,
                "check that message objects still allocate only as described above");

  void mark(const Message& message) {
    std::memcpy(bytes_, static_cast<const void*>(&message), sizeof bytes_);
  }
  void restore(Message& message) const { std::memcpy(static_cast<void*>(&message), bytes_, sizeof bytes_); }

 private:
  alignas(16) unsigned char bytes_[sizeof(Message)];
};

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
