#pragma once

#include <errand/rpc/pending.h>
#include <errand/transport/base/address.h>

namespace errand::detail {

/// Every address of `host:port`, without blocking.
Pending<std::vector<std::string>> resolveAll(Scheduler& node, const Address& address);

}  // namespace errand::detail
