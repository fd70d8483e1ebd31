#pragma once

#include <errand/transport/base/text.h>

namespace errand::detail {

/// Every transport, in the order that "auto" prefers them.
inline constexpr std::string_view kTransportNames = "shm, mlx5-dc, mlx5-rc, verbs, tcp";
/// The transport that stays on the stream that was dialled, whether that is TCP or a Unix socket.
inline constexpr std::string_view kStreamTransportName = "tcp";

/// Whether its traffic leaves the host and bypasses TLS.
inline bool isRdmaTransport(std::string_view name) { return name != "shm" && name != kStreamTransportName; }

/// The names that a value of `Options::transports` stands for.
inline std::vector<std::string> transportNames(std::string_view option) {
  return splitList(lowerCase(trim(option)) == "auto" ? kTransportNames : option);
}

}  // namespace errand::detail
