#pragma once

#include <errand/transport/base/options.h>
#include <errand/transport/memory/buffer.h>
#include <errand/transport/memory/mapping.h>
#include <errand/transport/memory/registration.h>
#include <errand/transport/memory/stable_memory.h>

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

namespace errand::detail {

/// Where Buffers come from. The large ones lie in one sparse memfd, the arena, which a peer on this host maps
/// once: no descriptor travels with a message, and there is no cache of mappings to go stale.
/// Buffers keep their pool alive and may be freed on any thread.
class BufferPool : public std::enable_shared_from_this<BufferPool>, Immovable {
 public:
  explicit BufferPool(const Options& options);

  /// The contents are unspecified. Page-aligned from 16 KiB up, and 64-byte aligned below.
  Result<Buffer> allocate(size_t sizeBytes);
  Result<Buffer> allocateZeroed(size_t sizeBytes);
  /// For messages: memory that no other process maps. Its contents are unspecified.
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

  /// Large Buffers are in this until the pool gives up their pages, which may be long after they are freed.
  StableMemory& stableMemory() { return stable_; }
  /// Adds an application's region to that.
  Result<Registration> registerRegion(Bytes bytes);

 private:
  struct Extent {
    MutableBytes bytes;
    Mapping own;  // Only outside the arena.
    bool retired = false;
  };

  Status openArena();
  Result<Extent*> take(size_t sizeBytes);
  Result<Extent*> create(size_t sizeBytes);
  void giveBack(Extent& extent);
  void trimCache(size_t keepBytes, size_t keepCount);
  void addGap(size_t offset, size_t sizeBytes);

  const size_t maxBytes_;
  const size_t maxCachedBytes_;
  const ProcessMark mark_{1};

  StableMemory stable_;
  std::mutex mutex_;
  Status sharing_;
  Fd file_;
  Mapping arena_;
  std::map<size_t, size_t> gaps_;  // Offset to size.
  std::map<const std::byte*, Extent> extents_;
  std::vector<Extent*> cache_;  // Oldest first.
  size_t cachedBytes_ = 0;
  size_t usedBytes_ = 0;
};

}  // namespace errand::detail
