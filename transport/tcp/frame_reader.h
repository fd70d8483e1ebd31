#pragma once

#include <errand/transport/base/block_pool.h>
#include <errand/transport/environment.h>
#include <errand/transport/tcp/stream_frame.h>

namespace errand::detail {

/// Cuts a byte stream into frames. It reads into a buffer that all links share, and between reads keeps only
/// an unfinished frame.
class FrameReader {
 public:
  /// The shared buffer must be at least this large, and 8-byte aligned.
  static constexpr size_t kSharedBytes = 256 << 10;

  /// A read aims at this many frames, so that they are still in the cache when their handlers run.
  static constexpr size_t kFramesPerRead = 128;

  struct Progress {
    size_t sizeBytes;
    size_t frames;
    bool mayBeMore;
  };

  FrameReader(BlockPool& pool, MutableBytes shared) : pool_(pool), shared_(shared) {}

  /// Makes one read and hands the sink what it brought. The sink may be replaced between two frames.
  Result<Progress> readFrom(ByteStream& stream, LinkSink* const& sink);

  /// While chunks are expected, no read goes past the head of one, so that its body is never staged.
  void expectChunks(bool expected) { expectChunks_ = expected; }
  bool expectsChunks() const { return expectChunks_; }
  /// Hands over nothing more, from within the sink too.
  void stop() { stopped_ = true; }

 private:
  static constexpr size_t kChunkPrefixBytes = sizeof(StreamFrameHeader) + kChunkHeadBytes;
  static constexpr size_t kLeastReadBytes = 16 << 10;
  // How a TLS dialler starts. As the size of a first frame it would be too large.
  static constexpr std::string_view kTlsStart = "\x16\x03\x01";

  size_t readAheadBytes() const;
  Status parse(Bytes input, LinkSink* const& sink);
  void handOverChunk(Bytes piece, LinkSink* const& sink);

  BlockPool& pool_;
  const MutableBytes shared_;
  Block unfinished_;
  std::byte chunkHead_[kChunkHeadBytes];
  size_t usualReadBytes_ = kSharedBytes;
  size_t frames_ = 0;  // Of this read.
  size_t chunkOffset_ = 0;
  size_t chunkLeftBytes_ = 0;
  bool expectChunks_ = false;
  bool begun_ = false;
  bool stopped_ = false;
};

}  // namespace errand::detail
