// What a TLS session shows of the peer: who it is, or why it was not accepted.
#pragma once

#include <errand/transport/base/security.h>
#include <errand/transport/tls/openssl.h>

namespace errand::detail {

Result<PeerIdentity> identityIn(const X509& certificate);

/// Why the last call on `session` failed, from its state and the thread's error queue.
Error explainFailure(SSL& session, bool usesClusterKey);

}  // namespace errand::detail
