#pragma once

#include <errand/transport/base/error.h>

#include <string>
#include <string_view>

namespace errand::detail {

/// Where a node listens: `host:port`, `[v6]:port`, or `unix:PATH` (`unix:@NAME` is abstract).
struct Address {
  std::string host;  ///< A name or a literal, without brackets; or the path. Empty is every interface.
  uint16_t port = 0;
  bool isUnix = false;
  /// It came from another host, so a dial must refuse whatever it resolves to that `isInternal`.
  bool foreign = false;
  /// For listening. The first leaves the IPv4 wildcard to another listener. With the second, the user has
  /// agreed that this one may be reached in the clear.
  bool ipv6Only = false;
  bool plaintextAllowed = false;

  /// The error quotes the text and says what was expected.
  static Result<Address> parse(std::string_view text);
  /// As `parse`, but for an address to connect to, which needs a host and a port other than 0.
  static Result<Address> parsePeer(std::string_view text);

  std::string toString() const;
  // These two judge Unix sockets and IP literals. A name must be resolved first.
  /// Whether only this host can connect to it: a Unix socket, or a loopback address.
  bool isLoopback() const;
  /// Whether dialling it leads where another host cannot go: the above, a wildcard, or a link-local address.
  bool isInternal() const;
  bool isWildcard() const { return !isUnix && (host.empty() || host == "::" || host == "0.0.0.0"); }
  /// What such a dial fails with. It says nothing of what is there.
  static Error foreignRefusal();
  bool operator==(const Address&) const = default;
};

/// Quotes what was meant as an address or a reference, less anything that could be a reference's token.
std::string quoteWithoutTokens(std::string_view text);

}  // namespace errand::detail
