#pragma once

#include <errand/config/build.h>
#include <errand/transport/base/free_list.h>
#include <errand/transport/base/types.h>

#include <bit>
#include <new>
#include <utility>

namespace errand::detail {

/// Does nothing, unless the library was compiled with AddressSanitizer.
void markForSanitizer(Bytes memory, bool poisoned);

/// Lets AddressSanitizer see the use of memory that a pool has taken back. The library's build decides, not
/// the caller's: what one side poisons, the other may have to make usable again.
inline void poison(Bytes memory, bool on) {
  if constexpr (ERRAND_POISONS_POOLS != 0) markForSanitizer(memory, on);
}

/// Keeps freed heap blocks, in powers of two, so that steady traffic allocates nothing. Blocks are
/// interchangeable between pools, and with `allocate` and `deallocate`.
class BlockPool : Immovable {
 public:
  static constexpr size_t kMaxPooledBytes = 128 << 10;

  BlockPool() = default;
  ~BlockPool();

  /// The usable size of a block taken for `sizeBytes`.
  static constexpr size_t capacityFor(size_t sizeBytes) {
    return sizeBytes > kMaxPooledBytes ? sizeBytes : kMinBytes << classOf(sizeBytes);
  }
  static std::byte* allocate(size_t sizeBytes);
  static void deallocate(void* block) { ::operator delete(block); }

  /// A kept block, with its first word cleared and the rest as it was given back; or null.
  std::byte* tryTake(size_t sizeBytes) {
    if (sizeBytes > kMaxPooledBytes) return nullptr;
    Class& kept = classes_[classOf(sizeBytes)];
    Free* block = kept.freeList.take();
    if (block == nullptr) return nullptr;
    guard(block, capacityFor(sizeBytes), false);
    block->nextFree = nullptr;
    kept.sizeBytes -= capacityFor(sizeBytes);
    return reinterpret_cast<std::byte*>(block);
  }

  std::byte* take(size_t sizeBytes) {
    std::byte* block = tryTake(sizeBytes);
    return block != nullptr ? block : allocate(sizeBytes);
  }

  /// `sizeBytes` is what the block was taken for, or its capacity.
  void give(void* block, size_t sizeBytes) {
    if (sizeBytes > kMaxPooledBytes) return deallocate(block);
    Class& kept = classes_[classOf(sizeBytes)];
    if (kept.sizeBytes >= kMaxFreeBytes) return deallocate(block);
    kept.freeList.give(::new (block) Free);
    kept.sizeBytes += capacityFor(sizeBytes);
    guard(block, capacityFor(sizeBytes), true);
  }

  /// Frees those that have not been needed since the last call.
  void trim();
  size_t keptBytes() const {
    size_t total = 0;
    for (const Class& kept : classes_) total += kept.sizeBytes;
    return total;
  }

  template <class T, class... Args>
  T* make(Args&&... args) {
    static_assert(alignof(T) <= __STDCPP_DEFAULT_NEW_ALIGNMENT__,
                  "keep an over-aligned value behind a pointer");
    return ::new (take(sizeof(T))) T(std::forward<Args>(args)...);
  }
  template <class T>
  void destroy(T* object) {
    object->~T();
    give(object, sizeof(T));
  }

 private:
  static constexpr size_t kMinBytes = 64;
  static constexpr size_t kMaxFreeBytes = 16 << 20;
  struct Free {
    Free* nextFree;
  };
  struct Class {
    FreeList<Free> freeList;
    size_t sizeBytes = 0;
  };

  static constexpr size_t classOf(size_t sizeBytes) {
    return sizeBytes <= kMinBytes ? 0 : std::bit_width((sizeBytes - 1) / kMinBytes);
  }

  // The link stays readable for the leak checker.
  static void guard(const void* block, size_t sizeBytes, bool on) {
    poison({static_cast<const std::byte*>(block) + sizeof(Free), sizeBytes - sizeof(Free)}, on);
  }

  Class classes_[std::bit_width(kMaxPooledBytes / kMinBytes)];
};

/// Owns a block until it goes back to its pool, which must outlive it.
class Block {
 public:
  Block() = default;
  Block(BlockPool& pool, size_t sizeBytes)
      : pool_(&pool), data_(pool.take(sizeBytes)), sizeBytes_(sizeBytes) {}
  Block(Block&& other) noexcept { *this = std::move(other); }
  Block& operator=(Block&& other) noexcept {
    reset();
    pool_ = other.pool_;
    data_ = std::exchange(other.data_, nullptr);
    sizeBytes_ = std::exchange(other.sizeBytes_, 0);
    return *this;
  }
  ~Block() { reset(); }

  void reset() {
    if (data_ != nullptr) pool_->give(std::exchange(data_, nullptr), std::exchange(sizeBytes_, 0));
  }
  std::byte* data() const { return data_; }
  size_t size() const { return sizeBytes_; }
  MutableBytes bytes() const { return {data_, sizeBytes_}; }

 private:
  BlockPool* pool_ = nullptr;
  std::byte* data_ = nullptr;
  size_t sizeBytes_ = 0;
};

}  // namespace errand::detail
