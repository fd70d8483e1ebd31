#include <errand/transport/shm/session.h>

#include <sys/socket.h>

#include <cerrno>

namespace errand::detail {

bool ShmSession::ringDoorbell() const {
  if (peer().wakeFor.exchange(0) == 0) return false;
  // A full socket has rung already, and a closed one is noticed by reading.
  send(socket.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  return true;
}

bool ShmSession::clearDoorbell() const {
  char rings[64];
  const ssize_t got = recv(socket.get(), rings, sizeof rings, MSG_DONTWAIT);
  return got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR));
}

}  // namespace errand::detail
