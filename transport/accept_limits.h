// The rules that all listeners share for sockets whose peers have not yet been accepted.
#pragma once

#include <errand/transport/environment.h>
#include <errand/transport/loop.h>

#include <algorithm>

namespace errand::detail {

/// A socket that has been silent for this long may be closed to make way for another.
inline constexpr Duration kSilenceGrace = std::chrono::milliseconds(100);
/// A node may have this many connections, and as many handshakes, even if the host has left it no
/// descriptors but its own share.
inline constexpr size_t kAssuredConnections = 8;

/// How many accepted sockets may be waiting for their peer's greeting now.
inline size_t handshakeLimit(Loop& loop) {
  const DescriptorRoom room = loop.environment().descriptorRoom();
  return std::min<uint64_t>(loop.options().maxHandshakes,
                            std::max<uint64_t>(kAssuredConnections, room.spare > 0 ? room.limit / 4 : 0));
}

}  // namespace errand::detail
