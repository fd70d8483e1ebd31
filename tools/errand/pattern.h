#pragma once

#include <errand/transport/base/types.h>

#include <bit>
#include <cstring>

namespace errand::cli {

/// The contents of a test payload: each word depends on the seed and on its place.
///
/// Unless `whole` is set, it covers 64 to 127 evenly spaced words and the end, so that the cost does not grow
/// with the size. Which words depends on the seed. A payload under 1 KiB is always covered whole.
struct Pattern {
  uint64_t seed;
  bool whole = false;

  void stamp(MutableBytes payload) const {
    forEachWord(payload.size(), [&](size_t offset, uint64_t word, size_t sizeBytes) {
      memcpy(payload.data() + offset, &word, sizeBytes);
    });
  }

  bool matches(Bytes payload) const {
    uint64_t differences = 0;
    forEachWord(payload.size(), [&](size_t offset, uint64_t word, size_t sizeBytes) {
      uint64_t found = word;
      memcpy(&found, payload.data() + offset, sizeBytes);
      differences |= found ^ word;
    });
    return differences == 0;
  }

 private:
  template <class Visit>
  [[gnu::always_inline]] void forEachWord(size_t sizeBytes, Visit visit) const {
    const uint64_t first = seed * 0x9e3779b97f4a7c15;
    const auto word = [&](size_t index) { return first + index * 0xbf58476d1ce4e5b9; };
    const size_t words = sizeBytes / 8;
    const size_t stride = whole || words < 128 ? 1 : std::bit_floor(words / 64);
    if (sizeBytes == 64) {
      // The size of the standard figures, for which a loop would be much of what is measured.
#pragma GCC unroll 8
      for (size_t i = 0; i < 8; ++i) visit(i * 8, word(i), 8);
    } else if (stride == 1) {
#pragma GCC unroll 8
      for (size_t i = 0; i < words; ++i) visit(i * 8, word(i), 8);
    } else {
      for (size_t i = (first >> 32) & (stride - 1); i < words; i += stride) visit(i * 8, word(i), 8);
      visit((words - 1) * 8, word(words - 1), 8);
    }
    if (sizeBytes % 8 != 0) visit(words * 8, word(words), sizeBytes % 8);
  }
};

}  // namespace errand::cli
