#pragma once

#include <errand/transport/sim/process.h>
#include <errand/transport/transport.h>

namespace errand::detail::sim {

/// Stands in for "verbs".
std::unique_ptr<Transport> makeRdmaTransport(std::shared_ptr<Process> process);

}  // namespace errand::detail::sim
