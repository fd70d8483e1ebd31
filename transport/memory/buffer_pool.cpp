#include <errand/transport/memory/buffer_pool.h>

#include <errand/transport/base/codec.h>
#include <errand/transport/base/text.h>

#include <fcntl.h>

#include <algorithm>
#include <new>

namespace errand::detail {
namespace {

// Below this a transfer is eager, so mapping would gain nothing and whole pages would waste much.
constexpr size_t kSmallestExtentBytes = 16 << 10;
constexpr size_t kMaxCachedExtents = 256;
constexpr std::align_val_t kSmallAlignment{64};

Result<Buffer> allocateSmall(size_t sizeBytes) {
  void* memory = ::operator new(sizeBytes, kSmallAlignment, std::nothrow);
  if (memory == nullptr) return Error(ErrorCode::Overloaded, "out of memory");
  return Buffer({static_cast<std::byte*>(memory), sizeBytes},
                std::shared_ptr<void>(memory, [](void* at) { ::operator delete(at, kSmallAlignment); }));
}

}  // namespace

BufferPool::BufferPool(const Options& options)
    : maxBytes_(roundUp(options.maxBufferBytes, pageBytes())), maxCachedBytes_(options.bufferCacheBytes) {}

Result<Buffer> BufferPool::allocate(size_t sizeBytes) {
  if (sizeBytes == 0) return Buffer();
  if (sizeBytes < kSmallestExtentBytes) return allocateSmall(sizeBytes);
  if (sizeBytes > maxBytes_) return tooLarge(sizeBytes, "maxBufferBytes", maxBytes_);
  if (mark_.inForkedChild())
    return Error(ErrorCode::InvalidArgument, "a forked child needs a node of its own");
  auto extent = take(roundUp(sizeBytes, pageBytes()));
  if (!extent) return extent.error().withContext(concat("allocating ", formatBytes(sizeBytes)));
  return Buffer(
      (*extent)->bytes.first(sizeBytes),
      std::shared_ptr<Extent>(*extent, [pool = shared_from_this()](Extent* e) { pool->giveBack(*e); }));
}

Result<Buffer> BufferPool::allocateZeroed(size_t sizeBytes) {
  auto buffer = allocate(sizeBytes);
  if (buffer) std::ranges::fill(buffer->bytes(), std::byte{0});
  return buffer;
}

Result<Buffer> BufferPool::allocatePrivate(size_t sizeBytes) { return allocate(sizeBytes); }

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
  auto file = createSealedFile("errand-buffers", maxBytes_);
  if (!file) return file.error();
  auto mapping = Mapping::shared(*file, maxBytes_, true);
  if (!mapping) return mapping.error();
  file_ = *std::move(file);
  arena_ = *std::move(mapping);
  gaps_[0] = maxBytes_;
  return {};
}

Result<BufferPool::Extent*> BufferPool::take(size_t sizeBytes) {
  const std::lock_guard lock(mutex_);
  // After a refusal, only a new peer is worth another try.
  if (!file_ && sharing_) sharing_ = openArena();
  // Newest first: its pages are the likeliest to be in cache.
  const auto cached = std::find_if(cache_.rbegin(), cache_.rend(), [&](const Extent* extent) {
    return extent->bytes.size() >= sizeBytes && extent->bytes.size() - sizeBytes <= sizeBytes / 4;
  });
  Result<Extent*> extent = cached != cache_.rend() ? Result<Extent*>(*cached) : create(sizeBytes);
  if (cached != cache_.rend()) {
    cachedBytes_ -= (*extent)->bytes.size();
    cache_.erase(std::next(cached).base());
  } else if (!extent && !cache_.empty()) {
    trimCache(0, 0);
    extent = create(sizeBytes);
  }
  if (extent) usedBytes_ += (*extent)->bytes.size();
  return extent;
}

Result<BufferPool::Extent*> BufferPool::create(size_t sizeBytes) {
  const auto gap =
      std::find_if(gaps_.begin(), gaps_.end(), [&](const auto& g) { return g.second >= sizeBytes; });
  if (usedBytes_ + cachedBytes_ + sizeBytes > maxBytes_ || (file_ && gap == gaps_.end())) {
    return Error(ErrorCode::Overloaded, concat("no room within maxBufferBytes (", formatBytes(maxBytes_),
                                               "): ", formatBytes(usedBytes_), " is in use"));
  }
  Extent extent;
  if (file_) sharing_ = reserveFileRange(file_, gap->first, sizeBytes);
  if (sharing_) {
    const auto [offset, gapBytes] = *gap;
    gaps_.erase(gap);
    if (gapBytes > sizeBytes) gaps_[offset + sizeBytes] = gapBytes - sizeBytes;
    extent.bytes = {arena_.data() + offset, sizeBytes};
  } else {
    auto mapping = Mapping::anonymous(sizeBytes);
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
  const std::lock_guard lock(mutex_);
  usedBytes_ -= extent.bytes.size();
  if (extent.retired) return;
  // One that can never be kept goes to the front, so that it does not push the others out.
  cache_.insert(extent.bytes.size() > maxCachedBytes_ ? cache_.begin() : cache_.end(), &extent);
  cachedBytes_ += extent.bytes.size();
  trimCache(maxCachedBytes_, kMaxCachedExtents);
}

void BufferPool::trimCache(size_t keepBytes, size_t keepCount) {
  while (cachedBytes_ > keepBytes || cache_.size() > keepCount) {
    const MutableBytes bytes = cache_.front()->bytes;
    cache_.erase(cache_.begin());
    cachedBytes_ -= bytes.size();
    stable_.remove(bytes.data());
    if (const auto offset = arenaOffset(bytes)) {
      fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(*offset),
                static_cast<off_t>(bytes.size()));
      addGap(*offset, bytes.size());
    }
    extents_.erase(bytes.data());
  }
}

void BufferPool::addGap(size_t offset, size_t sizeBytes) {
  if (const auto next = gaps_.find(offset + sizeBytes); next != gaps_.end()) {
    sizeBytes += next->second;
    gaps_.erase(next);
  }
  const auto after = gaps_.lower_bound(offset);
  if (after != gaps_.begin() && std::prev(after)->first + std::prev(after)->second == offset) {
    std::prev(after)->second += sizeBytes;
  } else {
    gaps_[offset] = sizeBytes;
  }
}

}  // namespace errand::detail
