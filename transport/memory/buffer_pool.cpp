#include <errand/transport/memory/buffer_pool.h>

#include <errand/transport/base/codec.h>
#include <errand/transport/base/text.h>

#include <fcntl.h>

#include <algorithm>
#include <cstring>
#include <new>

namespace errand::detail {
namespace {

// Below this a transfer is eager, so mapping would gain nothing and whole pages would waste much.
constexpr size_t kSmallestExtentBytes = 16 << 10;
constexpr size_t kMaxCachedExtents = 256;
constexpr std::align_val_t kSmallAlignment{64};

Result<Buffer> allocateSmall(size_t sizeBytes, bool zeroed) {
  void* memory = ::operator new(sizeBytes, kSmallAlignment, std::nothrow);
  if (memory == nullptr) return Error(ErrorCode::Overloaded, "out of memory");
  if (zeroed) std::memset(memory, 0, sizeBytes);
  return Buffer({static_cast<std::byte*>(memory), sizeBytes},
                std::shared_ptr<void>(memory, [](void* at) { ::operator delete(at, kSmallAlignment); }));
}

}  // namespace

BufferPool::BufferPool(const Options& options, bool (*isStrict)())
    : maxBytes_(roundUp(options.maxBufferBytes, pageBytes())),
      maxCachedBytes_(options.bufferCacheBytes),
      maxSurplusBytes_(options.maxMemoryBytes / 2),
      isStrict_(isStrict) {}

Result<Buffer> BufferPool::allocate(size_t sizeBytes) { return allocate(sizeBytes, Kind::Shared); }
Result<Buffer> BufferPool::allocateZeroed(size_t sizeBytes) {
  return allocate(sizeBytes, Kind::SharedZeroed);
}
Result<Buffer> BufferPool::allocateForReceiving(size_t sizeBytes) {
  return allocate(sizeBytes, sizeBytes > kStepBytes && isStrict_() ? Kind::Private : Kind::Shared);
}
Result<Buffer> BufferPool::allocatePrivate(size_t sizeBytes) { return allocate(sizeBytes, Kind::Private); }

Result<Buffer> BufferPool::allocate(size_t sizeBytes, Kind kind) {
  const bool zeroed = kind == Kind::SharedZeroed;
  if (sizeBytes == 0) return Buffer();
  if (sizeBytes < kSmallestExtentBytes) return allocateSmall(sizeBytes, zeroed);
  if (sizeBytes > maxBytes_) return tooLarge(sizeBytes, "maxBufferBytes", maxBytes_);
  if (mark_.inForkedChild())
    return Error(ErrorCode::InvalidArgument, "a forked child needs a node of its own");
  // Otherwise a loop that fills and frees faster than it releases would grow without bound.
  if (surplusBytes_ > maxSurplusBytes_) releaseSurplus(sizeBytes);
  auto extent = take(roundUp(sizeBytes, pageBytes()), kind == Kind::Private);
  if (!extent) {
    releaseSurplus();
    extent = take(roundUp(sizeBytes, pageBytes()), kind == Kind::Private);
  }
  if (!extent) return extent.error().withContext(concat("allocating ", formatBytes(sizeBytes)));
  if (!std::exchange((*extent)->fresh, false) && zeroed) std::memset((*extent)->bytes.data(), 0, sizeBytes);
  return Buffer(
      (*extent)->bytes.first(sizeBytes),
      std::shared_ptr<Extent>(*extent, [pool = shared_from_this()](Extent* e) { pool->giveBack(*e); }));
}

Result<SharedBuffer> BufferPool::copy(Bytes bytes) {
  auto buffer = allocate(bytes.size());
  if (!buffer) return buffer.error();
  copyBytes(buffer->data(), bytes);
  return SharedBuffer(*std::move(buffer));
}

const Fd& BufferPool::arenaFile() {
  const std::lock_guard lock(mutex_);
  if (!file_) sharing_ = openArena();
  return file_;
}

Status BufferPool::sharing() {
  const std::lock_guard lock(mutex_);
  return sharing_;
}

std::optional<uint64_t> BufferPool::arenaOffset(Bytes bytes) const {
  const uint64_t offset =
      reinterpret_cast<uintptr_t>(bytes.data()) - reinterpret_cast<uintptr_t>(arena_.data());
  if (offset >= arena_.size() || bytes.size() > arena_.size() - offset) return std::nullopt;
  return offset;
}

void BufferPool::retire(const std::byte* address) {
  const std::lock_guard lock(mutex_);
  if (const auto after = extents_.upper_bound(address); after != extents_.begin()) {
    std::prev(after)->second.retired = true;
  }
}

size_t BufferPool::usedBytes() {
  const std::lock_guard lock(mutex_);
  return usedBytes_;
}

Result<Registration> BufferPool::registerRegion(Bytes bytes) {
  if (bytes.empty()) return Registration();
  if (mark_.inForkedChild())
    return Error(ErrorCode::InvalidArgument, "a forked child needs a node of its own");
  if (!stable_.add({bytes, true})) {
    return Error(ErrorCode::InvalidArgument,
                 "the memory overlaps a Buffer or a registered region, which needs no registering");
  }
  return Registration(
      std::shared_ptr<const std::byte>(bytes.data(), [pool = shared_from_this()](auto* start) {
        // The devices are the parent's.
        if (!pool->mark_.inForkedChild()) pool->stable_.remove(start);
      }));
}

Status BufferPool::openArena() {
  auto file = createSealedFile(kArenaName, maxBytes_);
  if (!file) return file.error();
  auto mapping = SparseView::map(*file, maxBytes_, true);
  if (!mapping) return mapping.error();
  file_ = *std::move(file);
  arena_ = *std::move(mapping);
  gaps_.give({0, maxBytes_});
  return {};
}

// If it fails, the whole cache has become surplus, and releasing that may make room.
Result<BufferPool::Extent*> BufferPool::take(size_t sizeBytes, bool isPrivate) {
  const std::lock_guard lock(mutex_);
  // After a refusal, only a new peer is worth another try.
  if (!isPrivate && !file_ && sharing_) sharing_ = openArena();
  // Newest first: its pages are the likeliest to be in cache.
  const auto cached = std::find_if(cache_.rbegin(), cache_.rend(), [&](const Extent* extent) {
    return extent->isPrivate == isPrivate && extent->bytes.size() >= sizeBytes &&
           extent->bytes.size() - sizeBytes <= sizeBytes / 4;
  });
  Result<Extent*> extent = cached != cache_.rend() ? Result<Extent*>(*cached) : create(sizeBytes, isPrivate);
  if (cached != cache_.rend()) {
    cachedBytes_ -= (*extent)->bytes.size();
    cache_.erase(std::next(cached).base());
  } else if (!extent) {
    trimCache(0, 0);
  }
  if (extent) usedBytes_ += (*extent)->bytes.size();
  return extent;
}

Error BufferPool::noRoom() const {
  return {ErrorCode::Overloaded, concat("no room within maxBufferBytes (", formatBytes(maxBytes_),
                                        "): ", formatBytes(usedBytes_), " is in use")};
}

Result<BufferPool::Extent*> BufferPool::create(size_t sizeBytes, bool isPrivate) {
  if (usedBytes_ + cachedBytes_ + surplusBytes_ + sizeBytes > maxBytes_) return noRoom();
  Extent extent;
  extent.isPrivate = isPrivate;
  if (!isPrivate && file_) {
    const auto offset = gaps_.take(sizeBytes);
    if (!offset) return noRoom();
    // Unless overcommit is strict, touching a page cannot fail, any more than one of the heap.
    const size_t committedBytes = sizeBytes > kStepBytes && !isStrict_() ? pageBytes() : sizeBytes;
    sharing_ = arena_.enable(*offset, sizeBytes);
    if (sharing_) sharing_ = reserveFileRange(file_, *offset, committedBytes);
    if (sharing_) {
      extent.bytes = {arena_.data() + *offset, sizeBytes};
    } else {
      vacate(*offset, sizeBytes);
    }
  }
  if (extent.bytes.empty()) {
    auto mapping = Mapping::onDemand(sizeBytes);
    if (!mapping) return mapping.error();
    extent.own = *std::move(mapping);
    extent.bytes = {extent.own.data(), sizeBytes};
  }
  const std::byte* address = extent.bytes.data();
  stable_.add({extent.bytes, false});
  return &extents_.emplace(address, std::move(extent)).first->second;
}

void BufferPool::giveBack(Extent& extent) {
  // The child shares the file, so freeing there would clear the parent's data.
  if (mark_.inForkedChild()) return;
  {
    const std::lock_guard lock(mutex_);
    usedBytes_ -= extent.bytes.size();
    if (extent.retired) return;
    // One that can never be kept goes to the front, so that it does not push the others out.
    cache_.insert(extent.bytes.size() > maxCachedBytes_ ? cache_.begin() : cache_.end(), &extent);
    cachedBytes_ += extent.bytes.size();
    extent.idle = false;
    const size_t surplusBefore = surplusBytes_;
    trimCache(maxCachedBytes_, kMaxCachedExtents);
    const bool addedSurplus = surplusBytes_ > surplusBefore;
    const bool defers = addedSurplus && owner_.isCaller && owner_.isCaller();
    const bool beganCaching = !cache_.empty() && !needsTrimming_.exchange(true);
    if (owner_.wake && (beganCaching || (defers && surplusBefore == 0))) owner_.wake();
    if (defers || !addedSurplus) return;
  }
  releaseSurplus();
}

void BufferPool::setOwner(Owner owner) {
  if (mark_.inForkedChild()) return;
  const std::lock_guard lock(mutex_);
  owner_ = std::move(owner);
}

void BufferPool::trim() {
  const std::lock_guard lock(mutex_);
  while (!cache_.empty() && cache_.front()->idle) evictOldest();
  for (Extent* extent : cache_) extent->idle = true;
  needsTrimming_ = !cache_.empty();
}

void BufferPool::trimCache(size_t keepBytes, size_t keepCount) {
  while (cachedBytes_ > keepBytes || cache_.size() > keepCount) evictOldest();
}

void BufferPool::evictOldest() {
  const MutableBytes bytes = cache_.front()->bytes;
  surplus_.push_back(std::move(*cache_.front()));
  surplusBytes_ += bytes.size();
  cache_.erase(cache_.begin());
  cachedBytes_ -= bytes.size();
  stable_.remove(bytes.data());
  extents_.erase(bytes.data());
}

void BufferPool::releaseStep() {
  const std::unique_lock releasing(releasing_, std::try_to_lock);
  if (releasing && hasSurplus()) releaseLastPages();
}

void BufferPool::releaseSurplus(size_t mostBytes) {
  if (mark_.inForkedChild()) return;
  const std::lock_guard releasing(releasing_);
  for (size_t released = 0; released < mostBytes && hasSurplus();) released += releaseLastPages();
}

// The system calls are made without `mutex_`, so that another thread's release does not hold up the loop.
size_t BufferPool::releaseLastPages() {
  std::unique_lock lock(mutex_);
  Extent& extent = surplus_.front();
  const MutableBytes last = extent.bytes.last(std::min(extent.bytes.size(), kStepBytes));
  const auto offset = arenaOffset(last);
  lock.unlock();
  extent.bytes = extent.bytes.first(extent.bytes.size() - last.size());
  if (!offset) {
    extent.own.shrink(extent.bytes.size());
  } else if (fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(*offset),
                       static_cast<off_t>(last.size())) != 0) {
    std::memset(last.data(), 0, last.size());
  }
  lock.lock();
  if (offset) vacate(*offset, last.size());
  if (extent.bytes.empty()) surplus_.pop_front();
  surplusBytes_ -= last.size();
  return last.size();
}

void BufferPool::vacate(size_t offset, size_t sizeBytes) {
  const FreeRanges::Range gap = gaps_.give({offset, sizeBytes});
  arena_.disable(gap.offset, gap.sizeBytes);
}

}  // namespace errand::detail
