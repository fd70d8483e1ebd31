#include <errand/transport/system/socket_address.h>

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/un.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <cstring>

namespace errand::detail {

SocketAddress::SocketAddress(const sockaddr* address, socklen_t length)
    : length_(std::min<socklen_t>(length, sizeof storage_)) {
  std::memcpy(&storage_, address, length_);
}

std::optional<SocketAddress> SocketAddress::fromLiteral(const Address& address) {
  if (address.isUnix) {
    sockaddr_un path{AF_UNIX, {}};
    const size_t length = address.host.copy(path.sun_path, sizeof path.sun_path - 1);
    if (path.sun_path[0] == '@') path.sun_path[0] = '\0';
    return SocketAddress(reinterpret_cast<sockaddr*>(&path), offsetof(sockaddr_un, sun_path) + length);
  }
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found) != 0) return {};
  const SocketAddress result(found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
  return result;
}

SocketAddress SocketAddress::ofSocket(int socket) {
  SocketAddress address;
  getsockname(socket, address.writable(), &address.length_);
  return address;
}

SocketAddress SocketAddress::ofPeer(int socket) {
  SocketAddress address;
  getpeername(socket, address.writable(), &address.length_);
  return address;
}

Address SocketAddress::toAddress() const {
  if (family() == AF_UNIX) {
    const size_t start = offsetof(sockaddr_un, sun_path);
    std::string path(reinterpret_cast<const char*>(&storage_) + start, length_ - start);
    if (!path.empty() && path[0] == '\0') path[0] = '@';
    return {path.substr(0, path.find('\0')), 0, true};
  }
  char host[NI_MAXHOST] = "";
  char port[NI_MAXSERV] = "0";
  getnameinfo(get(), length_, host, sizeof host, port, sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
  std::string_view text = host;
  // An IPv4 peer of a listener on every interface.
  if (text.starts_with("::ffff:") && text.find('.') != text.npos) text.remove_prefix(7);
  return {std::string(text), static_cast<uint16_t>(std::strtoul(port, nullptr, 10)), false};
}

std::vector<std::string> listInterfaceAddresses() {
  const StandardDescriptorGuard guard;
  ifaddrs* all = nullptr;
  if (getifaddrs(&all) != 0) return {};
  std::vector<std::string> hosts;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* at = all; at != nullptr; at = at->ifa_next) {
      if (at->ifa_addr == nullptr || at->ifa_addr->sa_family != family || (at->ifa_flags & IFF_UP) == 0)
        continue;
      const Address address =
          SocketAddress(at->ifa_addr, family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6))
              .toAddress();
      if (!address.isInternal()) hosts.push_back(address.host);
    }
  }
  freeifaddrs(all);
  return hosts;
}

}  // namespace errand::detail
