// Reads and checks what `Credentials` names.
#pragma once

#include <errand/transport/base/security.h>
#include <errand/transport/tls/openssl.h>

#include <array>

namespace errand::detail {

struct ClusterKey {
  ~ClusterKey() { OPENSSL_cleanse(secret.data(), secret.size()); }
  bool operator==(const ClusterKey&) const = default;

  /// Travels in the clear, to say which key the dialler holds.
  std::string fingerprint;
  std::array<unsigned char, 32> secret;
};

/// Cluster keys; or else the SHA-256 of each certificate, by which two sets of credentials are compared.
struct LoadedCredentials {
  std::vector<ClusterKey> clusterKeys;
  std::string chainDigests;
  std::string authorityDigests;
  /// Of the first to expire, in seconds since 1970.
  uint64_t chainExpiry = 0;
  uint64_t authorityExpiry = 0;
};

/// Unless there are cluster keys, it gives `context` its certificate, key and authorities.
Result<LoadedCredentials> loadCredentials(const Credentials& credentials, SSL_CTX& context, bool onlyClient);

}  // namespace errand::detail
