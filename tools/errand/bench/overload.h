#pragma once

#include <errand/transport/base/options.h>

namespace errand::cli {

/// Prints goodput and latency against offered load. `time` is for each row.
void printOverload(const Options& options, Duration time);

}  // namespace errand::cli
