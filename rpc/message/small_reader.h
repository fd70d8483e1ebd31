#pragma once

#include <errand/rpc/message/rewind.h>
#include <errand/transport/base/codec.h>

#include <capnp/message.h>

#include <memory>

namespace errand::detail {

/// The struct that `root` points to. Throws if it is malformed.
inline capnp::_::StructReader structAt(capnp::AnyPointer::Reader root) {
  return capnp::_::PointerHelpers<capnp::AnyPointer>::getInternalReader(kj::mv(root)).getStruct(nullptr);
}

/// Reads segments that stay where they are.
class SegmentReader final : public capnp::MessageReader {
 public:
  explicit SegmentReader(std::span<const Bytes> segments);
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
  using Pool = Spares<SmallReader, kMaxBytes / 8 + 1>;
  struct Recycle {
    void operator()(SmallReader* reader) const { reader->recycle(); }
  };
  using Handle = std::unique_ptr<SmallReader, Recycle>;

  /// Copies a message of one segment, of 8 to kMaxBytes.
  static Handle make(Pool& pool, Bytes message) {
    SmallReader* reader = pool.take(message.size() / 8, sizeof(SmallReader) + message.size());
    if (reader == nullptr) [[unlikely]]
      reader = new SmallReader(pool, message.size());
    copyBytes(reader->memory_.get(), message);
    return Handle(reader);
  }

  const capnp::AnyPointer::Reader& root() const { return root_; }
  /// Checking the root depends only on its pointer and on the size, so a check that passed is remembered.
  const capnp::_::StructReader& rootStruct() {
    if (ByteReader(segment_).read<uint64_t>() != checkedPointer_ || farRoot_) [[unlikely]]
      checkRoot();
    return rootStruct_;
  }

  SmallReader* nextSpare = nullptr;

 private:
  SmallReader(Pool& pool, size_t sizeBytes);
  void checkRoot();
  void recycle();

  Pool& pool_;
  const std::unique_ptr<std::byte[]> memory_;
  const Bytes segment_;
  SegmentReader reader_;
  capnp::AnyPointer::Reader root_;
  uint64_t checkedPointer_ = 0;
  bool farRoot_ = false;  // Then it depends on more than itself.
  capnp::_::StructReader rootStruct_;
  Rewind<SegmentReader> fresh_;  // With the whole traversal limit left.
};

}  // namespace errand::detail
