#pragma once

#include <errand/transport/loop.h>

namespace errand::detail {

/// Fails if the program has started a CUDA driver which says that one of these pieces, which were passed as
/// host memory, is on a GPU. It never loads the driver.
Status checkNotOnDevice(Loop& loop, std::span<const Bytes> pieces);

}  // namespace errand::detail
