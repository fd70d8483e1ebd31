#include <errand/transport/shm/peer_process.h>

#include <errand/transport/base/system_limits.h>
#include <errand/transport/base/text.h>
#include <errand/transport/memory/buffer_pool.h>

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

namespace errand::detail {
namespace {

#ifdef SO_PEERPIDFD
constexpr int kPeerPidfdOption = SO_PEERPIDFD;
#else
constexpr int kPeerPidfdOption = 77;
#endif

Fd openPath(const std::string& path, int flags) {
  return openDescriptor([&] { return ::open(path.c_str(), flags | O_CLOEXEC); });
}

/// The numbers at the start of a file in /proc.
Result<std::vector<uint64_t>> readProcNumbers(const std::string& path) {
  const Fd file = openPath(path, O_RDONLY);
  char text[64] = "";
  if (!file || ::read(file.get(), text, sizeof text - 1) < 0) return systemError(path, errno);
  std::vector<uint64_t> numbers;
  for (char *at = text, *end = nullptr;; at = end) {
    const uint64_t number = std::strtoull(at, &end, 10);
    if (end == at) return numbers;
    numbers.push_back(number);
  }
}

Error notAnArena() { return {ErrorCode::Protocol, "the descriptor that the peer names is not its arena"}; }

}  // namespace

Status checkSameUser(uid_t peer) {
  if (peer != geteuid()) {
    return Error(ErrorCode::PermissionDenied,
                 concat("the two run as different users (", geteuid(), " and ", peer, ")"));
  }
  // Every user that this namespace does not map reads as the overflow user.
  constexpr uid_t kUsualOverflowUser = 65534;
  const auto overflow = readProcNumbers("/proc/sys/kernel/overflowuid");
  if (!overflow && overflow.error().code() == ErrorCode::Overloaded) return overflow.error();
  if (peer != (overflow && !overflow->empty() ? overflow->front() : kUsualOverflowUser)) return {};
  const auto map = readProcNumbers("/proc/self/uid_map");
  const bool mapsEveryUser = map && map->size() >= 3 && (*map)[2] == UINT32_MAX;
  if (mapsEveryUser) return {};
  return Error(
      ErrorCode::PermissionDenied,
      concat("the two may run as different users, since every unmapped user reads as ", peer, " here"));
}

Result<PeerLiveness> PeerLiveness::of(const Fd& socket) {
  PeerLiveness liveness;
  liveness.pidfd_ = openDescriptor([&] {
    int pidfd = -1;
    socklen_t length = sizeof pidfd;
    return getsockopt(socket.get(), SOL_SOCKET, kPeerPidfdOption, &pidfd, &length) == 0 ? pidfd : -1;
  });
  if (liveness.pidfd_) {
    if (Status status = checkOutsideHostShare(liveness.pidfd_); !status) return status.error();
    return liveness;
  }
  if (errno == EMFILE || errno == ENFILE || errno == ENOMEM) return systemError("opening a pidfd", errno);
  liveness.reaped_ = errno == ESRCH || errno == EINVAL;
  return liveness;
}

bool PeerLiveness::hasExited() const {
  if (!pidfd_) return reaped_;
  pollfd exit{pidfd_.get(), POLLIN, 0};
  int ready = 0;
  do {
    ready = ::poll(&exit, 1, 0);
  } while (ready < 0 && errno == EINTR);
  return ready != 0;
}

Result<Fd> openPeerArena(const Fd& socket, pid_t process, const ArenaLocation& location, dev_t memfdDevice) {
  // Reading the link touches no file system that the peer might have stalled.
  const std::string path = concat("/proc/", process, "/fd/", location.descriptor);
  char target[64];
  const ssize_t length = readlink(path.c_str(), target, sizeof target);
  if (length < 0) return systemError(path, errno);
  if (!std::string_view(target, length).starts_with(concat("/memfd:", BufferPool::kArenaName)))
    return notAnArena();

  // The peer can have replaced the descriptor since. O_PATH holds the file without opening it, which for a
  // FIFO or a device could block or have effects.
  const Fd held = openPath(path, O_PATH);
  struct statx facts {};
  if (!held || statx(held.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &facts) != 0)
    return systemError(path, errno);
  if (!S_ISREG(facts.stx_mode) || makedev(facts.stx_dev_major, facts.stx_dev_minor) != memfdDevice ||
      facts.stx_ino != location.inode) {
    return notAnArena();
  }

  const auto liveness = PeerLiveness::of(socket);
  if (!liveness) return liveness.error();
  if (liveness->hasExited())
    return Error(ErrorCode::Disconnected, "the peer's process id names another process");

  // Without O_NONBLOCK, this would wait for a lease on the file.
  Fd file = openPath(concat("/proc/thread-self/fd/", held.get()), O_RDONLY | O_NONBLOCK);
  if (!file) return systemError(path, errno);
  if (Status status = checkOutsideHostShare(file); !status) return status.error();
  return file;
}

}  // namespace errand::detail
