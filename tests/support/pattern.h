// Payloads in which a byte that is lost, moved or taken from another payload shows.
#pragma once

#include <errand/transport/base/types.h>

#include <vector>

namespace errand::test {

inline constexpr size_t kKiB = 1 << 10;
inline constexpr size_t kMiB = 1 << 20;

void fillPattern(MutableBytes bytes, uint64_t seed);
std::vector<std::byte> pattern(size_t sizeBytes, uint64_t seed);
/// Whether `bytes` equals `pattern(sizeBytes, seed)`.
bool isPattern(Bytes bytes, size_t sizeBytes, uint64_t seed);

/// Marks memory that nothing may write any more.
void fillCanary(MutableBytes bytes);
std::vector<std::byte> canary(size_t sizeBytes);
bool isCanary(Bytes bytes);

}  // namespace errand::test
