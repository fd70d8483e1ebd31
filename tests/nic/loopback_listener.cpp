// Preloaded into outside servers that can only listen on a fixed port of every interface. It moves them to a
// free port on loopback, and writes that port to descriptor 3 once they listen.

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "control.h"

extern "C" {

int bind(int fd, const sockaddr* address, socklen_t size) noexcept {
  if (address->sa_family == AF_INET6) {
    errno = EAFNOSUPPORT;
    return -1;
  }
  sockaddr_in loopback{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  if (address->sa_family == AF_INET)
    return static_cast<int>(syscall(SYS_bind, fd, &loopback, sizeof(loopback)));
  return static_cast<int>(syscall(SYS_bind, fd, address, size));
}

int listen(int fd, int backlog) noexcept {
  if (syscall(SYS_listen, fd, backlog) != 0) return -1;
  sockaddr_in address{};
  socklen_t size = sizeof(address);
  if (getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size) == 0 && address.sin_family == AF_INET) {
    dprintf(3, "%u\n", ntohs(address.sin_port));
  }
  return 0;
}
}

// An outside program does not say what the card did for it. So it fails, as it exits, unless the model's
// counter that SERVER_MUST_COUNT names has moved.
[[gnu::destructor]] static void checkCounter() {
  const char* name = std::getenv("SERVER_MUST_COUNT");
  if (name == nullptr || nic_model::lastContext() == 0 || nic_model::counter(name) > 0) return;
  std::fprintf(stderr, "the NIC model counted no %s\n", name);
  _exit(1);
}
