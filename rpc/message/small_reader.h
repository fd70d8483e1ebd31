#pragma once

#include <errand/rpc/message/rewind.h>
#include <errand/transport/base/codec.h>

#include <capnp/message.h>

#include <memory>

namespace errand::detail {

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

  SmallReader* nextSpare = nullptr;

 private:
  SmallReader(Pool& pool, size_t sizeBytes);
  void recycle();

  Pool& pool_;
  const std::unique_ptr<std::byte[]> memory_;
  const Bytes segment_;
  SegmentReader reader_;
  capnp::AnyPointer::Reader root_;
  Rewind<SegmentReader> fresh_;  // With the whole traversal limit left.
};

}  // namespace errand::detail
