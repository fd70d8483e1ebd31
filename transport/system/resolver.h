#pragma once

#include <errand/transport/environment.h>
#include <errand/transport/loop.h>
#include <errand/transport/system/poller.h>
#include <errand/transport/system/socket_address.h>

#include <functional>
#include <memory>
#include <vector>

namespace errand::detail {

/// One look-up, in the hosts file and DNS, that blocks nothing. Destroying it gives up.
class Resolution : public Dial {
 public:
  /// Called once, from the loop, with at least one address or an error. It may destroy the Resolution.
  using Callback = std::function<void(Result<std::vector<SocketAddress>>)>;
};

std::unique_ptr<Resolution> resolve(Loop& loop, Poller& poller, const Address& address,
                                    Resolution::Callback callback);

}  // namespace errand::detail
