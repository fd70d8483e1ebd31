#pragma once

#include <errand/transport/base/address.h>
#include <errand/transport/base/fd.h>

#include <sys/socket.h>

#include <optional>
#include <vector>

namespace errand::detail {

inline Fd openSocket(int family) {
  return openDescriptor([&] { return socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
}

/// An address as the kernel takes it.
class SocketAddress {
 public:
  SocketAddress() = default;
  SocketAddress(const sockaddr* address, socklen_t length);

  /// A Unix path or an IP literal. Names need resolving, and give nothing.
  static std::optional<SocketAddress> fromLiteral(const Address& address);
  static SocketAddress ofSocket(int socket);
  static SocketAddress ofPeer(int socket);

  int family() const { return storage_.ss_family; }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  socklen_t length() const { return length_; }
  Address toAddress() const;

 private:
  sockaddr* writable() { return reinterpret_cast<sockaddr*>(&storage_); }

  sockaddr_storage storage_{};
  socklen_t length_ = sizeof storage_;
};

/// Those of the interfaces that are up, IPv4 first, less the ones that `Address::isInternal`.
std::vector<std::string> listInterfaceAddresses();

}  // namespace errand::detail
