#pragma once

#include <errand/transport/base/options.h>

namespace errand::cli {

/// Prints what a small call costs beside a transfer of `transferBytes`, among thousands of other calls, and
/// for its statistics, as `NAME FIGURE VALUE`.
void printLoad(uint64_t transferBytes, const Options& options, Duration time);

}  // namespace errand::cli
