#pragma once

#include <errand/rpc/message/free_lists.h>
#include <errand/rpc/message/message_shape.h>
#include <errand/rpc/message/traversal.h>
#include <errand/transport/base/codec.h>

#include <capnp/message.h>

#include <memory>

namespace errand::detail {

/// The struct that `root` points to. Throws if it is malformed.
inline capnp::_::StructReader structAt(capnp::AnyPointer::Reader root) {
  return capnp::_::PointerHelpers<capnp::AnyPointer>::getInternalReader(kj::mv(root)).getStruct(nullptr);
}

/// Reads segments that stay where they are, any number of times. They must have passed `checkTraversal`.
class SegmentReader final : public capnp::MessageReader {
 public:
  SegmentReader(std::span<const Bytes> segments, uint64_t maxDepth);
  ~SegmentReader() noexcept override {}  // NOLINT(modernize-use-equals-default): the base's may throw.

 private:
  kj::ArrayPtr<const capnp::word> getSegment(capnp::uint id) override;
  std::span<const Bytes> segments_;
};

/// Memory for a message of one exact size, with a reader that is set up already. Every pointer in the message
/// is still checked as it is followed, the root first.
class SmallReader final : Immovable {
 public:
  static constexpr size_t kMaxBytes = 1024;
  struct Pool : FreeLists<SmallReader, kMaxBytes / 8 + 1> {
    explicit Pool(uint64_t depth) : maxDepth(depth) {}
    const uint64_t maxDepth;
  };
  struct Recycle {
    void operator()(SmallReader* reader) const { reader->recycle(); }
  };
  using Handle = std::unique_ptr<SmallReader, Recycle>;

  /// Copies a message of one segment, of 8 to kMaxBytes.
  static Handle make(Pool& pool, Bytes message) {
    SmallReader* reader = pool.take(message.size() / 8);
    if (reader == nullptr) [[unlikely]]
      reader = create(pool, message.size());
    reader->refill(message);
    return Handle(reader);
  }

  size_t size() const { return segment_.size(); }
  /// With another message of its size.
  void refill(Bytes message) {
    copyBytes(memory(), message);
    traversed_ = false;
  }

  static void operator delete(void* block) { ::operator delete(block); }  // NOLINT(misc-new-delete-overloads)

  const capnp::AnyPointer::Reader& root() {
    traverse();
    return root_;
  }

  /// Checking the root depends only on its pointer and on the size, so a check that passed is remembered.
  const capnp::_::StructReader& rootStruct() {
    traverse();
    return rootPointer() == checkedPointer_ ? checkedRoot_ : checkRoot();
  }

  // For the pool.
  const size_t footprintBytes;
  SmallReader* nextFree = nullptr;

 private:
  [[gnu::noinline]] static SmallReader* create(Pool& pool, size_t sizeBytes);
  SmallReader(Pool& pool, size_t sizeBytes);

  /// The message follows this object, so that the two share cache lines.
  std::byte* memory() { return reinterpret_cast<std::byte*>(this + 1); }
  uint64_t rootPointer() { return ByteReader({memory(), kWordBytes}).read<uint64_t>(); }
  void traverse() {
    if (traversed_) return;
    checkTraversal({&segment_, 1}, pool_.maxDepth);
    traversed_ = true;
  }
  [[gnu::noinline]] const capnp::_::StructReader& checkRoot();
  void recycle();
  [[gnu::noinline]] void destroy();

  Pool& pool_;
  const Bytes segment_;
  SegmentReader reader_;
  capnp::AnyPointer::Reader root_;
  capnp::_::StructReader farRoot_;
  bool traversed_ = false;
  uint64_t checkedPointer_ = 0;
  capnp::_::StructReader checkedRoot_;
};

}  // namespace errand::detail
