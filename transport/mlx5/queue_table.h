#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <utility>

namespace errand::detail::mlx5 {

/// Finds what owns a queue pair from its 24-bit number, in two loads. A device hands out numbers in runs, so
/// few pages are needed.
template <class T>
class QueueTable {
 public:
  /// Null if there is none.
  T* find(uint32_t number) const {
    const auto& page = pages_[number / kPageSize];
    return page ? page->owners[number % kPageSize] : nullptr;
  }

  /// It replaces any other.
  void add(uint32_t number, T& owner) {
    auto& page = pages_[number / kPageSize];
    if (!page) page = std::make_unique<Page>();
    if (std::exchange(page->owners[number % kPageSize], &owner) == nullptr) ++page->used;
  }

  void remove(uint32_t number) {
    if (find(number) == nullptr) return;
    auto& page = pages_[number / kPageSize];
    page->owners[number % kPageSize] = nullptr;
    if (--page->used == 0) page.reset();
  }

 private:
  static constexpr uint32_t kPageSize = 1 << 12;

  struct Page {
    std::array<T*, kPageSize> owners{};
    uint32_t used = 0;
  };

  std::array<std::unique_ptr<Page>, kPageSize> pages_;
};

}  // namespace errand::detail::mlx5
