#pragma once

#include <errand/transport/base/block_pool.h>

#include <array>

namespace errand::detail {

/// Call objects that have been used and are ready again, in front of the pools. A call that needed no extras
/// ends with only an empty builder and a reader left in it, so this saves taking it apart and putting the
/// next together.
template <class Call>
class CallCache : Immovable {
 public:
  CallCache() = default;

  /// Null if there is none.
  Call* take() {
    if (isUnlikely(size_ == 0)) return nullptr;
    Call* call = calls_[--size_];
    guard(call, false);
    return call;
  }

  bool hasRoom() const { return size_ < capacity_; }
  void give(Call* call) {
    calls_[size_++] = call;
    guard(call, true);
  }

  /// Gives their parts back to the pools.
  void clear(BlockPool& pool) {
    while (Call* call = take()) pool.destroy(call);
  }
  /// The same, and it takes no more: they may hold the node.
  void close(BlockPool& pool) {
    capacity_ = 0;
    clear(pool);
  }

 private:
  static constexpr size_t kCapacity = 1024;

  // Every use of a call reads its first word. The leak checker must see the rest.
  static void guard(const Call* call, bool on) {
    poison({reinterpret_cast<const std::byte*>(call), sizeof(void*)}, on);
  }

  size_t size_ = 0;
  size_t capacity_ = kCapacity;
  std::array<Call*, kCapacity> calls_;
};

}  // namespace errand::detail
