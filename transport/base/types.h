#pragma once

#include <errand/transport/base/duration.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace errand {

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

namespace detail {

constexpr size_t roundUp(size_t size, size_t powerOfTwo) {
  return (size + powerOfTwo - 1) & ~(powerOfTwo - 1);
}

template <class T>
Bytes bytesOf(const T& value) {
  return {reinterpret_cast<const std::byte*>(&value), sizeof value};
}

/// How to take memory back from a link that cannot do so harmlessly at any moment.
enum class Urgency : uint8_t {
  Agreed,  ///< With the peer's help, within the grace time.
  Now,     ///< Before returning, even if the connection is lost by it.
};

/// Base of objects that others point at.
class Immovable {
 public:
  Immovable(const Immovable&) = delete;
  Immovable& operator=(const Immovable&) = delete;

 protected:
  Immovable() = default;
  ~Immovable() = default;
};

/// Of the CPU's caches. Shared rings are laid out by it, so it is the same everywhere.
inline constexpr size_t kLineBytes = 64;

/// Starts to bring memory that has long been unused into the cache.
template <size_t kSizeBytes>
void prefetch(const void* start) {
#pragma GCC unroll 16
  for (size_t at = 0; at < kSizeBytes; at += kLineBytes)
    __builtin_prefetch(static_cast<const char*>(start) + at);
  __builtin_prefetch(static_cast<const char*>(start) + kSizeBytes - 1);
}

/// Starts to take them out of other cores' caches.
inline void prefetchTwoLinesToWrite(const std::byte* first) {
#if defined(__x86_64__)
  // The builtin asks only to read, unless the whole build targets a newer CPU.
  __asm__ volatile("prefetchw (%0)\n\tprefetchw 64(%0)" : : "r"(first));
#else
  __builtin_prefetch(first, 1);
  __builtin_prefetch(first + kLineBytes, 1);
#endif
}

}  // namespace detail
}  // namespace errand
