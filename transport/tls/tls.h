// TLS 1.3 as a byte stream over a byte stream. This header is all that other folders see of it.
#pragma once

#include <errand/transport/base/security.h>
#include <errand/transport/environment.h>
#include <errand/transport/link.h>

namespace errand::detail {

class Tls;

/// What the two ends of a stream showed each other, kept so that it can be judged by later credentials.
class Authentication : Immovable {
 public:
  virtual ~Authentication() = default;

  /// Whether this side had the same credentials then, and whether it showed the same certificate, if any.
  virtual bool usedCredentialsOf(const Tls& current) const = 0;
  virtual bool showedCertificateOf(const Tls& current) const = 0;
  /// Fails if the peer's cluster key is no longer listed, or its certificate chains to no authority.
  virtual Status checkAgainst(const Tls& current) const = 0;
};

/// Until each end has proved itself to the other, it gives and takes no bytes. Reading drives the handshake,
/// and reports its failure.
class SecureStream : public ByteStream {
 public:
  /// Whether a listener has had a whole first flight from its peer, and has answered it.
  virtual bool hasAnswered() const = 0;

  // These three are for a stream from which bytes have been read.
  virtual Result<PeerIdentity> identity() const = 0;
  virtual Result<std::unique_ptr<Authentication>> authentication() const = 0;
  /// A secret that only the two ends of this stream can derive, and another for each purpose.
  virtual Result<ByteVector> deriveSecret(std::string_view purpose) const = 0;
};

/// Credentials that have been loaded and checked. It never changes, so threads may share it. Its streams keep
/// it alive.
class Tls : Immovable {
 public:
  using Stream = Result<std::unique_ptr<SecureStream>>;

  /// The error names the option at fault, and quotes no secret.
  static Result<std::shared_ptr<Tls>> load(const Credentials& credentials);
  /// For dialling a server that is no Errand node: TLS 1.2 will do, and a certificate of its own is optional.
  static Result<std::shared_ptr<Tls>> loadForClient(const Credentials& credentials);
  virtual ~Tls() = default;

  /// Fails if the node's own certificate has expired or is not valid yet.
  virtual Status checkDates() const = 0;
  /// In seconds since 1970: when the first of its own chain expires, and the first authority. 0 with a
  /// cluster key.
  virtual std::pair<uint64_t, uint64_t> expiries() const = 0;
  /// By content, wherever that was read from.
  virtual bool sameAs(const Tls& other) const = 0;

  virtual Stream dial(Loop& loop, std::unique_ptr<ByteStream> stream, const Address& dialled) = 0;
  /// A peer that does not speak TLS is sent one frame in the clear: `refusal`, with that tag. With a tag of 0
  /// it is sent with no frame around it.
  virtual Stream accept(Loop& loop, std::unique_ptr<ByteStream> stream, FrameTag tag, Bytes refusal) = 0;
};

}  // namespace errand::detail
