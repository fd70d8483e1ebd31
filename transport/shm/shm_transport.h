#pragma once

#include <errand/transport/loop.h>
#include <errand/transport/system/poller.h>
#include <errand/transport/transport.h>

namespace errand::detail {

/// Links between processes on one host, over rings in shared memory.
std::unique_ptr<Transport> makeShmTransport(Loop& loop, Poller& poller);

}  // namespace errand::detail
