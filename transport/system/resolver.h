// Look-ups that block nothing. Each calls back from the loop, and gives up when it is destroyed, which its
// callback may do.
#pragma once

#include <errand/transport/environment.h>
#include <errand/transport/loop.h>
#include <errand/transport/system/poller.h>
#include <errand/transport/system/socket_address.h>

#include <functional>
#include <memory>
#include <vector>

namespace errand::detail {

/// Gets each family's addresses as they come, so that a lost answer for one does not hold up the other. An
/// error is the only call. Otherwise the first call has an address, and the last may have none.
using SomeAddressesCallback = std::function<void(Result<std::vector<SocketAddress>> found, bool last)>;

/// Looks in the hosts file, and then in DNS.
std::unique_ptr<Dial> resolve(Loop& loop, Poller& poller, const Address& address,
                              SomeAddressesCallback callback);
std::unique_ptr<Dial> resolveService(Loop& loop, Poller& poller, const std::string& name,
                                     Environment::ServicesCallback callback);

/// One from each in turn, starting with `first`.
std::vector<SocketAddress> interleave(const std::vector<SocketAddress>& first,
                                      const std::vector<SocketAddress>& second);

}  // namespace errand::detail
