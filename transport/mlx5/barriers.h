// Ordering between this CPU and a device. C++ fences order neither DMA nor write-combining stores.
#pragma once

#include <atomic>

namespace errand::detail::mlx5 {

#if defined(__x86_64__)

inline constexpr bool kHasBarriers = true;
/// Earlier stores to host memory are visible to the device before later ones.
inline void orderStoresForDevice() { asm volatile("" ::: "memory"); }
/// Earlier loads of what the device wrote come before later loads and stores.
inline void orderLoadsFromDevice() { asm volatile("" ::: "memory"); }
/// Earlier stores, to memory or to a register, have left this CPU before later ones.
inline void flushStores() { asm volatile("sfence" ::: "memory"); }

#elif defined(__aarch64__)

inline constexpr bool kHasBarriers = true;
inline void orderStoresForDevice() { asm volatile("dmb oshst" ::: "memory"); }
inline void orderLoadsFromDevice() { asm volatile("dmb oshld" ::: "memory"); }
inline void flushStores() { asm volatile("dsb st" ::: "memory"); }

#else

// Elsewhere the mlx5 transports compile, and decline every device.
inline constexpr bool kHasBarriers = false;
inline void orderStoresForDevice() { std::atomic_thread_fence(std::memory_order_seq_cst); }
inline void orderLoadsFromDevice() { orderStoresForDevice(); }
inline void flushStores() { orderStoresForDevice(); }

#endif

/// One store that the compiler may not split, merge or drop.
template <class T>
void storeOnce(void* to, T value) {
  *static_cast<volatile T*>(to) = value;
}

}  // namespace errand::detail::mlx5
