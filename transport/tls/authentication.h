#pragma once

#include <errand/transport/tls/context.h>

namespace errand::detail {

/// Of a session whose handshake has succeeded. It outlives the session.
Result<std::unique_ptr<Authentication>> authenticationOf(const TlsSession& session);

}  // namespace errand::detail
