#pragma once

#include <errand/transport/rdma/route.h>

namespace errand::detail {

/// On RoCE, connecting needs the MAC address of the next hop, and the kernel sleeps for up to a second while
/// it asks the network for that. This says whether it would, and does not block. With `ask`, it sets the
/// kernel asking, by sending that hop an empty datagram for its discard port.
bool neighbourIsUnknown(const Route& route, const PortAddress& peer, bool ask);

}  // namespace errand::detail
