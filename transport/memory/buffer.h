#pragma once

#include <errand/transport/base/error.h>
#include <errand/transport/base/types.h>

#include <memory>
#include <utility>

namespace errand {

/// Writable memory from `Node::allocate`, which peers on this host read with a single copy. It may be passed
/// between threads and may outlive its node. A forked child must not touch it.
class Buffer {
 public:
  Buffer() = default;
  /// `bytes` stays valid until the last copy of `owner` goes.
  Buffer(MutableBytes bytes, std::shared_ptr<const void> owner) : bytes_(bytes), owner_(std::move(owner)) {}
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    bytes_ = std::exchange(other.bytes_, {});
    owner_ = std::move(other.owner_);
    return *this;
  }

  std::byte* data() const { return bytes_.data(); }
  size_t size() const { return bytes_.size(); }
  MutableBytes bytes() const { return bytes_; }

 private:
  friend class SharedBuffer;
  MutableBytes bytes_;
  std::shared_ptr<const void> owner_;
};

/// Bytes that no longer change, kept alive by all who hold them. Since nobody writes them, a call that
/// carries one can end at any moment, and a peer on this host may use one that was a Buffer in place.
class SharedBuffer {
 public:
  SharedBuffer() = default;
  SharedBuffer(Buffer&& buffer)
      : bytes_(std::exchange(buffer.bytes_, {})), owner_(std::move(buffer.owner_)) {}
  /// Any memory that stays valid and unchanged until the last copy of `owner` goes.
  SharedBuffer(Bytes bytes, std::shared_ptr<const void> owner) : bytes_(bytes), owner_(std::move(owner)) {}
  SharedBuffer(const SharedBuffer&) = default;
  SharedBuffer(SharedBuffer&& other) noexcept
      : bytes_(std::exchange(other.bytes_, {})), owner_(std::move(other.owner_)) {}
  SharedBuffer& operator=(SharedBuffer other) noexcept {
    std::swap(bytes_, other.bytes_);
    std::swap(owner_, other.owner_);
    return *this;
  }

  const std::byte* data() const { return bytes_.data(); }
  size_t size() const { return bytes_.size(); }
  Bytes bytes() const { return bytes_; }

  /// A part that keeps the whole alive. Throws if it lies outside.
  SharedBuffer slice(size_t offset, size_t sizeBytes) const {
    if (offset > size() || sizeBytes > size() - offset)
      detail::raiseMisuse("the slice lies outside the buffer");
    return {bytes_.subspan(offset, sizeBytes), owner_};
  }

 private:
  Bytes bytes_;
  std::shared_ptr<const void> owner_;
};

}  // namespace errand
