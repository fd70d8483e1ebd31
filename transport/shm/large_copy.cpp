#include <errand/transport/shm/large_copy.h>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace errand::detail {

void copyPastCache(std::byte* to, Bytes from) {
  size_t at = 0;
#if defined(__x86_64__)
  // Whole lines only, since a part of one would cost a read from memory.
  at = std::min(-reinterpret_cast<uintptr_t>(to) % kLineBytes, from.size());
  copyBytes(to, from.first(at));
  for (; at + kLineBytes <= from.size(); at += kLineBytes) {
#pragma GCC unroll 4
    for (size_t i = 0; i < kLineBytes; i += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + at + i),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from.data() + at + i)));
    }
  }
  _mm_sfence();
#endif
  copyBytes(to + at, from.subspan(at));
}

}  // namespace errand::detail
