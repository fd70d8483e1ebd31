#pragma once

#include <errand/transport/base/block_pool.h>
#include <errand/transport/environment.h>
#include <errand/transport/tcp/stream_frame.h>

#include <vector>

namespace errand::detail {

/// Frames on their way into a byte stream. Holds no buffer while it is empty.
class FrameWriter {
 public:
  explicit FrameWriter(BlockPool& pool) : pool_(pool) {}

  size_t queuedBytes() const { return queuedBytes_; }

  std::byte* claim(size_t sizeBytes) {
    return reserve(sizeof(StreamFrameHeader) + roundUp(sizeBytes, 8)) + sizeof(StreamFrameHeader);
  }
  void commit(FrameTag tag, size_t sizeBytes);
  /// Queues a frame whose `body` is written from where it is.
  void lend(FrameTag tag, Bytes head, Bytes body, Completion& completion);
  /// Copies what is still to be written of the bodies that `completion` waits for, and forgets it.
  void abandon(Completion& completion);

  /// One vectored write. False if the stream took less than it was offered.
  Result<bool> writeTo(ByteStream& stream);
  /// The completion of a body that has been written, or null.
  Completion* takeCompleted();
  void clear();

 private:
  struct Piece {
    Bytes unwritten;
    Block block;  // Empty for a lent body.
    Completion* completion = nullptr;
  };

  std::byte* reserve(size_t sizeBytes) {
    if (sizeBytes > static_cast<size_t>(limit_ - cursor_)) addBlock(sizeBytes);
    return cursor_;
  }
  void addBlock(size_t sizeBytes);
  void extend(size_t sizeBytes);
  void closeBlock() { cursor_ = limit_ = nullptr; }

  BlockPool& pool_;
  std::vector<Piece> pieces_;
  size_t written_ = 0;  // Pieces at the front that have gone.
  size_t retired_ = 0;  // Those of them whose completions have been taken.
  size_t queuedBytes_ = 0;
  // The free part of the last piece's block.
  std::byte* cursor_ = nullptr;
  std::byte* limit_ = nullptr;
};

}  // namespace errand::detail
