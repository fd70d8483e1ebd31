#include <errand/transport/shm/large_copy.h>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace errand::detail {

void copyPastCache(std::byte* to, Bytes from) {
  size_t at = 0;
#if defined(__x86_64__)
  // Whole lines only, since a part of one would cost a read from memory.
  const size_t start = std::min(-reinterpret_cast<uintptr_t>(to) % kLineBytes, from.size());
  at = start + (from.size() - start) / kLineBytes * kLineBytes;
  copyBytes(to, from.first(start));
  const auto stream = [&](size_t offset) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + offset),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from.data() + offset)));
  };
  // A load waits for an earlier store to the same place in another page, which makes the copy ten times as
  // slow. So it runs in the direction that keeps the loads ahead.
  const size_t leadBytes =
      (reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from.data())) % 4096;
  if (leadBytes > 0 && leadBytes < 8 * kLineBytes) {
#pragma GCC unroll 4
    for (size_t offset = at; offset > start; offset -= sizeof(__m128i)) stream(offset - sizeof(__m128i));
  } else {
#pragma GCC unroll 4
    for (size_t offset = start; offset < at; offset += sizeof(__m128i)) stream(offset);
  }
  _mm_sfence();
#endif
  copyBytes(to + at, from.subspan(at));
}

}  // namespace errand::detail
