// The process at the other end of a Unix socket. A peer gives no access to its memory: this process asks the
// kernel for it, which decides by user, capabilities, dumpability and security modules.
#pragma once

#include <errand/transport/base/error.h>
#include <errand/transport/base/fd.h>

#include <sys/types.h>

#include <cstdint>

namespace errand::detail {

/// Fails, saying why, unless `peer` is this process's user. `peer` is as the kernel reports it.
Status checkSameUser(uid_t peer);

/// Tells whether a process id still names the process that made the socket's other end.
class PeerLiveness {
 public:
  /// Where the kernel cannot tell (before Linux 6.5), the result never says that the peer has exited.
  static Result<PeerLiveness> of(const Fd& socket);

  /// If not, whatever was done with its process id before this call was done to the peer.
  bool hasExited() const;

 private:
  Fd pidfd_;
  bool reaped_ = false;
};

/// Where a process says that its arena is.
struct ArenaLocation {
  uint64_t descriptor = 0;  ///< 0 if it has none.
  uint64_t inode = 0;
};

/// Opens a peer's arena for reading, through /proc. `memfdDevice` is the device of any memfd. Nothing but a
/// memfd is ever opened, whatever `location` names.
Result<Fd> openPeerArena(const Fd& socket, pid_t process, const ArenaLocation& location, dev_t memfdDevice);

}  // namespace errand::detail
