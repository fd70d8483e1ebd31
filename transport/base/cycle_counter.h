// A counter that says cheaply whether a little time has passed. It is never used to tell how much.
#pragma once

#include <errand/transport/base/duration.h>

#include <cstdint>

namespace errand::detail {

/// The most time that `cyclesInShortTime` counts take.
inline constexpr Duration kShortTime = std::chrono::microseconds(128);

#if defined(__x86_64__)
inline uint64_t readCycleCounter() { return __builtin_ia32_rdtsc(); }
/// The counter runs at 1 GHz or more.
inline uint64_t cyclesInShortTime() { return kShortTime.count(); }
#elif defined(__aarch64__)
inline uint64_t readCycleCounter() {
  uint64_t count = 0;
  __asm__ volatile("mrs %0, cntvct_el0" : "=r"(count));
  return count;
}
inline uint64_t cyclesInShortTime() {
  uint64_t perSecond = 0;
  __asm__("mrs %0, cntfrq_el0" : "=r"(perSecond));
  return perSecond / (std::chrono::seconds(1) / kShortTime + 1);
}
#else
inline uint64_t readCycleCounter() { return 0; }
inline uint64_t cyclesInShortTime() { return 0; }
#endif

}  // namespace errand::detail
