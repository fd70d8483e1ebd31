#pragma once

#include <errand/transport/base/types.h>

namespace errand::detail {

inline constexpr size_t kWordBytes = 8;

/// How a payload divides into segments and references.
struct MessageShape {
  /// 32 bits for each segment, if there are several.
  Bytes segmentWords;
  uint32_t referenceBytes = 0;
  /// What its bulk fields call it, if it has any.
  uint64_t id = 0;
};

}  // namespace errand::detail
