// Simulated byte streams, on which the real stream framing runs.
#pragma once

#include <errand/transport/sim/process.h>

namespace errand::detail::sim {

std::unique_ptr<Dial> dial(const std::shared_ptr<Process>& process, const Address& address,
                           Environment::StreamCallback callback);
Result<std::unique_ptr<Acceptor>> listen(const std::shared_ptr<Process>& process, const Address& address,
                                         Environment::StreamCallback callback);

}  // namespace errand::detail::sim
