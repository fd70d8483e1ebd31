#include <errand/transport/base/block_pool.h>

#if ERRAND_POISONS_POOLS
#include <sanitizer/asan_interface.h>
#endif

namespace errand::detail {

void markForSanitizer([[maybe_unused]] Bytes memory, [[maybe_unused]] bool poisoned) {
#if ERRAND_POISONS_POOLS
  (poisoned ? __asan_poison_memory_region : __asan_unpoison_memory_region)(memory.data(), memory.size());
#endif
}

BlockPool::~BlockPool() {
  for (size_t sizeBytes = kMinBytes; sizeBytes <= kMaxPooledBytes; sizeBytes *= 2) {
    while (std::byte* block = tryTake(sizeBytes)) deallocate(block);
  }
}

void BlockPool::trim() {
  for (size_t sizeBytes = kMinBytes; sizeBytes <= kMaxPooledBytes; sizeBytes *= 2) {
    Class& kept = classes_[classOf(sizeBytes)];
    kept.freeList.trim([&](Free* block) {
      kept.sizeBytes -= sizeBytes;
      deallocate(block);
    });
  }
}

std::byte* BlockPool::allocate(size_t sizeBytes) {
  return static_cast<std::byte*>(::operator new(capacityFor(sizeBytes)));
}

}  // namespace errand::detail
