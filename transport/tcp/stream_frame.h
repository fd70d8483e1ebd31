#pragma once

#include <errand/transport/link.h>

namespace errand::detail {

/// Precedes each frame on a byte stream. Frames other than chunks are padded with zeros to a multiple of 8.
struct StreamFrameHeader {
  uint32_t sizeBytes;
  FrameTag tag;
};
static_assert(sizeof(StreamFrameHeader) == 8);

}  // namespace errand::detail
