// Reads and checks what `Credentials` names.
#pragma once

#include <errand/transport/base/security.h>
#include <errand/transport/tls/openssl.h>

#include <array>

namespace errand::detail {

struct ClusterKey {
  ~ClusterKey() { OPENSSL_cleanse(secret.data(), secret.size()); }

  /// Travels in the clear, to say which key the dialler holds.
  std::string fingerprint;
  std::array<unsigned char, 32> secret;
};

/// Returns the cluster keys; or else none, having given `context` its certificate, key and authorities.
Result<std::vector<ClusterKey>> loadCredentials(const Credentials& credentials, SSL_CTX& context);

}  // namespace errand::detail
