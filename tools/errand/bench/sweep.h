#pragma once

#include <errand/transport/base/options.h>

namespace errand::cli {

/// Prints the bandwidth of each bulk path from 8 bytes to `largestBytes`, as `NAME FIGURE VALUE`.
void printSweep(uint64_t largestBytes, const Options& options, Duration time);

}  // namespace errand::cli
