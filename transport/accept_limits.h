// The rules that all listeners share for sockets whose peers have not yet been accepted.
#pragma once

#include <errand/transport/environment.h>
#include <errand/transport/loop.h>

#include <algorithm>

namespace errand::detail {

/// No socket is closed to make way for another before it has been silent for this long.
inline constexpr Duration kLeastSilenceGrace = std::chrono::milliseconds(100);
/// A node may have this many connections, and as many handshakes, even if the host has left it no
/// descriptors but its own share.
inline constexpr size_t kAssuredConnections = 8;

/// How many accepted sockets may be waiting for their peer's greeting now.
inline size_t handshakeLimit(Loop& loop) {
  const DescriptorRoom room = loop.environment().descriptorRoom();
  return std::min<uint64_t>(loop.options().maxHandshakes,
                            std::max<uint64_t>(kAssuredConnections, room.spare > 0 ? room.limit / 4 : 0));
}

/// How long a socket may stay silent while others wait for its place. Healthy peers on a busy host need all
/// that they can get, so it is the longest with which a full backlog of silent ones clears in 2.5 s.
inline Duration silenceGrace(size_t limit) {
  constexpr size_t kUsualBacklog = 4096;
  constexpr Duration kTimeToClear = std::chrono::milliseconds(2500);
  return std::max(kLeastSilenceGrace, kTimeToClear * static_cast<int>(std::min(limit, kUsualBacklog)) /
                                          static_cast<int>(kUsualBacklog));
}

}  // namespace errand::detail
