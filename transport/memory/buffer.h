#pragma once

#include <errand/transport/base/error.h>
#include <errand/transport/base/types.h>

#include <memory>
#include <utility>

namespace errand {

class MemoryKind;
namespace detail {
struct BufferAccess;
}  // namespace detail

/// Writable memory from `Node::allocate`, which peers on this host read with a single copy. It may be passed
/// between threads and may outlive its node. A forked child must not touch it.
class Buffer {
 public:
  Buffer() = default;
  /// `bytes` stays valid until the last copy of `owner` goes, and so does any `kind` that they lie in.
  Buffer(MutableBytes bytes, std::shared_ptr<const void> owner, MemoryKind* kind = nullptr)
      : bytes_(bytes), owner_(std::move(owner)), kind_(kind) {}
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    bytes_ = std::exchange(other.bytes_, {});
    owner_ = std::move(other.owner_);
    kind_ = std::exchange(other.kind_, nullptr);
    return *this;
  }

  std::byte* data() const { return bytes_.data(); }
  size_t size() const { return bytes_.size(); }
  MutableBytes bytes() const { return bytes_; }
  /// Null is host memory.
  MemoryKind* kind() const { return kind_; }

 private:
  friend class SharedBuffer;
  friend struct detail::BufferAccess;
  MutableBytes bytes_;
  std::shared_ptr<const void> owner_;
  MemoryKind* kind_ = nullptr;
};

/// Bytes that no longer change, kept alive by all who hold them. Since nobody writes them, a call that
/// carries one can end at any moment, and a peer on this host may use one that was a Buffer in place.
class SharedBuffer {
 public:
  SharedBuffer() = default;
  SharedBuffer(Buffer&& buffer)
      : bytes_(std::exchange(buffer.bytes_, {})),
        owner_(std::move(buffer.owner_)),
        kind_(std::exchange(buffer.kind_, nullptr)) {}
  /// Any memory that stays valid and unchanged until the last copy of `owner` goes.
  SharedBuffer(Bytes bytes, std::shared_ptr<const void> owner, MemoryKind* kind = nullptr)
      : bytes_(bytes), owner_(std::move(owner)), kind_(kind) {}
  SharedBuffer(const SharedBuffer&) = default;
  SharedBuffer(SharedBuffer&& other) noexcept
      : bytes_(std::exchange(other.bytes_, {})),
        owner_(std::move(other.owner_)),
        kind_(std::exchange(other.kind_, nullptr)) {}
  SharedBuffer& operator=(SharedBuffer other) noexcept {
    std::swap(bytes_, other.bytes_);
    std::swap(owner_, other.owner_);
    kind_ = other.kind_;
    return *this;
  }

  const std::byte* data() const { return bytes_.data(); }
  size_t size() const { return bytes_.size(); }
  Bytes bytes() const { return bytes_; }
  /// Null is host memory.
  MemoryKind* kind() const { return kind_; }

  /// A part that keeps the whole alive. Throws if it lies outside.
  SharedBuffer slice(size_t offset, size_t sizeBytes) const {
    if (offset > size() || sizeBytes > size() - offset)
      detail::raiseMisuse("the slice lies outside the buffer");
    return {bytes_.subspan(offset, sizeBytes), owner_, kind_};
  }

 private:
  friend struct detail::BufferAccess;
  Bytes bytes_;
  std::shared_ptr<const void> owner_;
  MemoryKind* kind_ = nullptr;
};

struct detail::BufferAccess {
  static const std::shared_ptr<const void>& owner(const Buffer& buffer) { return buffer.owner_; }
  static const std::shared_ptr<const void>& owner(const SharedBuffer& buffer) { return buffer.owner_; }
  /// If it is a page of a PagePool, that page is never handed out again.
  static void retirePage(const SharedBuffer& buffer);
};

}  // namespace errand
