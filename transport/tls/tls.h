// TLS 1.3 as a byte stream over a byte stream. This header is all that other folders see of it.
#pragma once

#include <errand/transport/base/security.h>
#include <errand/transport/environment.h>
#include <errand/transport/link.h>

namespace errand::detail {

/// Until each end has proved itself to the other, it gives and takes no bytes. Reading drives the handshake,
/// and reports its failure.
class SecureStream : public ByteStream {
 public:
  // These two are for a stream from which bytes have been read.
  virtual Result<PeerIdentity> identity() const = 0;
  /// A secret that only the two ends of this stream can derive, and another for each purpose.
  virtual Result<ByteVector> deriveSecret(std::string_view purpose) const = 0;
};

/// Credentials that have been loaded and checked. Its streams keep it alive, and belong to its thread.
class Tls : Immovable {
 public:
  using Stream = Result<std::unique_ptr<SecureStream>>;

  /// The error names the option at fault, and quotes no secret.
  static Result<std::shared_ptr<Tls>> load(const Credentials& credentials);
  virtual ~Tls() = default;

  /// Fails if the node's own certificate has expired or is not valid yet.
  virtual Status checkDates() const = 0;

  virtual Stream dial(Loop& loop, std::unique_ptr<ByteStream> stream, const Address& dialled) = 0;
  /// A peer that does not speak TLS is sent one frame in the clear: `refusal`, with that tag.
  virtual Stream accept(Loop& loop, std::unique_ptr<ByteStream> stream, FrameTag tag, Bytes refusal) = 0;
};

}  // namespace errand::detail
