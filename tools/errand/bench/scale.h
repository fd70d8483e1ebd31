#pragma once

#include <errand/transport/base/options.h>

namespace errand::cli {

/// Prints what idle actors and idle TCP connections cost, as `NAME FIGURE VALUE`. `time` is for one round.
void printScale(uint64_t actors, uint64_t connections, Options options, Duration time);

}  // namespace errand::cli
