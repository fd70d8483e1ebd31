#pragma once

#include <errand/transport/base/address.h>
#include <errand/transport/link.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace errand::detail {

class TagUser;

/// What the handshake knows when it asks a transport for a link.
struct LinkRequest {
  bool dialling;
  /// The two ends of the stream that carries the handshake.
  Address local;
  Address peer;
  /// Connections that this worker or the peer has already, whichever is more.
  size_t peers;
  /// Those that the peer has enabled.
  std::vector<std::string> peerTransports{};
  /// For a transport that has `ports`: at the dialler, the listener's; at the listener, the dialler's choice.
  ByteVector ports{};
  /// Paths of this transport that have failed in this handshake.
  size_t failedPaths = 0;
};

/// One for each kind of link in a worker. It owns what its links share, and outlives them.
class Transport : Immovable {
 public:
  virtual ~Transport() = default;

  virtual std::string_view name() const = 0;
  /// What it would use here, such as devices, or why it cannot work.
  virtual Result<std::string> probe() = 0;
  /// What the two sides tell each other before a link is made, so that the dialler can choose a path. Empty
  /// if
  /// there is no such choice. The error becomes the reason for falling back.
  virtual Result<ByteVector> ports(const LinkRequest&) { return ByteVector(); }
  /// This side of a link, still to be connected. The error becomes the reason for falling back.
  virtual Result<std::unique_ptr<Link>> createLink(const LinkRequest& request) = 0;
  /// Has its devices match tags for `user` where they can. Only before the first link. See tag_offload.h.
  virtual void offloadTags(TagUser& /*user*/) {}
  /// All links have closed, and the loop may never run again. It may block briefly for their last frames.
  virtual void shutDown() {}
};

}  // namespace errand::detail
