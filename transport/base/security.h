// Who a node is, and who its peers are. docs/security.md is the manual.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace errand {

/// What a node proves itself with, and whom it trusts: a certificate, its key and the authorities, or else a
/// cluster key. Each comes as text or from a file. With none, there is no TLS. Later releases add fields, so
/// set them by name.
struct Credentials {
  /// PEM: this node's certificate, then any intermediates.
  std::string certificate{};
  std::string certificateFile{};
  /// PEM: its private key, with no passphrase.
  std::string key{};
  std::string keyFile{};
  /// PEM: a peer's certificate must be one of these or descend from one. The system's are not used.
  std::string authorities{};
  std::string authoritiesFile{};
  /// The DNS name, IP address or URI that a listener's certificate must carry. Empty is the host that was
  /// dialled, or "localhost" for a Unix socket.
  std::string peerName{};

  /// Random keys of at least 32 characters, separated by white space. The node dials with the first, and
  /// accepts them all.
  std::string clusterKey{};
  std::string clusterKeyFile{};

  bool operator==(const Credentials&) const = default;
  bool empty() const { return *this == Credentials(); }
};

/// What the other end of a connection has proved. Later releases add fields.
struct PeerIdentity {
  enum class Proof : uint8_t {
    None,  ///< There is no TLS.
    Certificate,
    ClusterKey,
    SameNode,   ///< The node is calling itself.
    SameGroup,  ///< It is another member of this node's NodeGroup.
  };

  Proof proof = Proof::None;
  /// In hexadecimal: the SHA-256 of the certificate, or a digest that tells cluster keys apart.
  std::string fingerprint{};

  // From the certificate. Control characters read as \xNN.
  std::string subject{};  ///< As in RFC 2253: "CN=db1,O=Example".
  std::string issuer{};
  std::string commonName{};  ///< Empty unless the subject has exactly one.
  std::vector<std::string> dnsNames{};
  std::vector<std::string> ipAddresses{};
  std::vector<std::string> uris{};
};

/// A peer that `Options::authorize` is asked about. Later releases add fields.
struct NewPeer {
  const PeerIdentity& identity;
  /// The address that was dialled, or that the peer came from.
  std::string_view address;
  /// Whether this node dialled it.
  bool dialled;
};

}  // namespace errand
