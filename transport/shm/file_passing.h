#pragma once

#include <errand/transport/base/fd.h>
#include <errand/transport/base/types.h>

#include <sys/types.h>

namespace errand::detail {

/// What comes with bytes on a Unix socket.
struct Ancillary {
  /// Lost, if the process has no descriptor for it.
  Fd file;
  /// Who sent them, if the socket has SO_PASSCRED and this PID namespace holds that process. Otherwise 0.
  pid_t sender = 0;
};

/// Sends `bytes` on a Unix socket, with `file` if that is open. Returns as `send` does.
ssize_t sendWithFile(const Fd& socket, Bytes bytes, const Fd& file);

/// Returns as `recv` does.
ssize_t receiveWithFile(const Fd& socket, MutableBytes into, Ancillary& ancillary);

}  // namespace errand::detail
