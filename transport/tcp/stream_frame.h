#pragma once

#include <errand/transport/link.h>

namespace errand::detail {

/// Precedes each frame on a byte stream. Frames other than chunks are padded with zeros to a multiple of 8.
struct StreamFrameHeader {
  uint32_t sizeBytes;
  FrameTag tag;
};
static_assert(sizeof(StreamFrameHeader) == 8);

/// Puts the header at `start` and the padding after a frame that follows it. Gives the bytes to write.
inline size_t sealStreamFrame(std::byte* start, FrameTag tag, size_t sizeBytes) {
  ByteWriter(start).write(StreamFrameHeader{static_cast<uint32_t>(sizeBytes), tag});
  const size_t total = sizeof(StreamFrameHeader) + sizeBytes;
  if (sizeBytes % 8 == 0 || (tag & kChunkBit) != 0) [[likely]]
    return total;
  std::memset(start + total, 0, roundUp(total, 8) - total);
  return roundUp(total, 8);
}

}  // namespace errand::detail
