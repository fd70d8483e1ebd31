// What a TLS session shows of the peer: who it is, or why it was not accepted.
#pragma once

#include <errand/transport/base/security.h>
#include <errand/transport/tls/openssl.h>

namespace errand::detail {

Result<PeerIdentity> identityIn(const X509& certificate);
/// Whether it has exactly that subject alternative name.
bool hasUri(const X509& certificate, std::string_view uri);
std::string notForName(std::string_view name);

/// Why the last call on `session` failed, from its state and the thread's error queue.
Error explainFailure(SSL& session, bool usesClusterKey);

}  // namespace errand::detail
