#pragma once

#include <errand/transport/base/options.h>
#include <errand/transport/base/system_limits.h>
#include <errand/transport/memory/buffer.h>
#include <errand/transport/memory/free_ranges.h>
#include <errand/transport/memory/mapping.h>
#include <errand/transport/memory/registration.h>
#include <errand/transport/memory/sparse_view.h>
#include <errand/transport/memory/stable_memory.h>

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

namespace errand::detail {

/// Where Buffers come from. The large ones lie in one sparse memfd, the arena, which a peer on this host maps
/// once if the kernel lets it: no descriptor travels, and there is no cache of mappings to go stale.
/// Buffers keep their pool alive and may be freed on any thread.
///
/// A large Buffer is an extent of pages, which are committed as they are touched. Once freed it is cached,
/// and when the cache has no use for it, it is surplus. Surplus pages go back to the system in steps.
class BufferPool : public std::enable_shared_from_this<BufferPool>, Immovable {
 public:
  static constexpr const char* kArenaName = "errand-buffers";

  /// The most that is committed or released in one system call. That takes about half a millisecond.
  static constexpr size_t kStepBytes = 4 << 20;

  /// The loop that calls `trim` and `releaseStep`. These two are called on any thread.
  struct Owner {
    /// Whether the caller is that loop, which must not stop to release what it frees.
    std::function<bool()> isCaller = nullptr;
    /// The pool has begun to cache, or to have a surplus.
    std::function<void()> wake = nullptr;
  };

  explicit BufferPool(const Options& options, bool (*isStrict)() = overcommitIsStrict);

  /// The contents are unspecified. Page-aligned from 16 KiB up, and 64-byte aligned below.
  Result<Buffer> allocate(size_t sizeBytes);
  Result<Buffer> allocateZeroed(size_t sizeBytes);
  /// For bytes that a peer has only announced. It is `allocate`, unless that would commit them all at once,
  /// as it must under strict overcommit. The memory is then private.
  Result<Buffer> allocateForReceiving(size_t sizeBytes);
  /// For messages: memory that no other process maps, whose pages are committed as they are touched. Its
  /// contents are unspecified.
  Result<Buffer> allocatePrivate(size_t sizeBytes);
  Result<SharedBuffer> copy(Bytes bytes);

  /// The arena's file. Invalid while the system refuses to make it, and Buffers are then private.
  const Fd& arenaFile();
  /// Why the last Buffer that needed new pages, or the arena itself, could not have shared ones.
  Status sharing();
  /// Where `bytes` lies in the arena, if it does.
  std::optional<uint64_t> arenaOffset(Bytes bytes) const;

  /// Never reuses or clears the Buffer that holds `address`: a peer that is out of reach may still read it.
  void retire(const std::byte* address);

  /// Bytes in large Buffers that somebody holds.
  size_t usedBytes();

  /// Without an owner, whoever frees a Buffer releases the surplus at once.
  void setOwner(Owner owner);
  /// Makes surplus of the cached extents that have not been used since the last call.
  void trim();
  /// Whether `trim` should be called again even if nothing else happens.
  bool needsTrimming() const { return needsTrimming_.load(std::memory_order_relaxed); }
  bool hasSurplus() const { return surplusBytes_.load(std::memory_order_relaxed) > 0; }
  /// Releases up to kStepBytes of the surplus, unless another thread is at it.
  void releaseStep();
  void releaseSurplus(size_t mostBytes = SIZE_MAX);

  /// Large Buffers are in this until the pool gives up their pages, which may be long after they are freed.
  StableMemory& stableMemory() { return stable_; }
  /// Adds an application's region to that.
  Result<Registration> registerRegion(Bytes bytes);

 private:
  enum class Kind { Shared, SharedZeroed, Private };
  struct Extent {
    MutableBytes bytes;
    Mapping own;  // Only outside the arena.
    bool isPrivate = false;
    bool fresh = true;  // Still all zeros.
    bool retired = false;
    bool idle = false;  // It has been cached since before the last trim.
  };

  Result<Buffer> allocate(size_t sizeBytes, Kind kind);
  Status openArena();
  Result<Extent*> take(size_t sizeBytes, bool isPrivate);
  Result<Extent*> create(size_t sizeBytes, bool isPrivate);
  Error noRoom() const;
  void giveBack(Extent& extent);
  void trimCache(size_t keepBytes, size_t keepCount);
  void evictOldest();
  size_t releaseLastPages();
  void vacate(size_t offset, size_t sizeBytes);

  const size_t maxBytes_;
  const size_t maxCachedBytes_;
  const size_t maxSurplusBytes_;
  bool (*const isStrict_)();
  const ProcessMark mark_{1};

  StableMemory stable_;
  std::mutex releasing_;  // Guards the first of `surplus_`. It is taken before `mutex_`.
  std::mutex mutex_;
  Owner owner_;
  Status sharing_;
  Fd file_;
  SparseView arena_;
  FreeRanges gaps_;  // They read as zeros.
  std::map<const std::byte*, Extent> extents_;
  std::vector<Extent*> cache_;  // Oldest first.
  size_t cachedBytes_ = 0;
  size_t usedBytes_ = 0;
  std::deque<Extent> surplus_;
  std::atomic<size_t> surplusBytes_ = 0;
  std::atomic<bool> needsTrimming_ = false;
};

}  // namespace errand::detail
