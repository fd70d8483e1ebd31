#include <errand/transport/rdma/neighbours.h>

#include <errand/transport/base/codec.h>

#include <linux/neighbour.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>

namespace errand::detail {
namespace {

constexpr uint32_t kLoopbackInterface = 1;
constexpr uint16_t kDiscardPort = 9;
constexpr uint16_t kUsableStates =
    NUD_PERMANENT | NUD_NOARP | NUD_REACHABLE | NUD_PROBE | NUD_STALE | NUD_DELAY;

struct Attribute {
  uint16_t type;
  Bytes value;
};

struct Answer {
  int error = 0;
  /// A fixed part like the request's, and then attributes.
  ByteVector body{};
};

// The kernel has answered by the time that `send` returns.
Answer askKernel(const Fd& kernel, uint16_t type, Bytes fixed, std::initializer_list<Attribute> attributes) {
  ByteVector request(sizeof(nlmsghdr));
  append(request, fixed);
  for (const auto& [kind, value] : attributes) {
    append(request, bytesOf(rtattr{static_cast<uint16_t>(sizeof(rtattr) + value.size()), kind}));
    append(request, value);
  }
  ByteWriter(request.data())
      .write(nlmsghdr{static_cast<uint32_t>(request.size()), type, NLM_F_REQUEST, 0, 0});
  if (send(kernel.get(), request.data(), request.size(), MSG_DONTWAIT) < 0) return {errno};
  std::byte reply[2048];
  const ssize_t size = recv(kernel.get(), reply, sizeof reply, MSG_DONTWAIT);
  if (size < 0) return {errno};
  ByteReader reader({reply, static_cast<size_t>(size)});
  if (reader.read<nlmsghdr>().nlmsg_type == NLMSG_ERROR) return {-reader.read<int>()};
  return {0, ByteVector(reader.rest().begin(), reader.rest().end())};
}

Bytes findAttribute(ByteReader reader, uint16_t type) {
  while (!reader.rest().empty()) {
    const auto header = reader.read<rtattr>();
    if (header.rta_len < sizeof header) break;
    const Bytes value = reader.take(RTA_ALIGN(header.rta_len) - sizeof header);
    if (header.rta_type == type) return value;
  }
  return {};
}

void sendEmptyDatagram(Bytes to, uint32_t interface) {
  sockaddr_in four{AF_INET, htons(kDiscardPort), {}, {}};
  sockaddr_in6 six{AF_INET6, htons(kDiscardPort), 0, {}, interface};
  const bool isFour = to.size() == sizeof four.sin_addr;
  std::memcpy(isFour ? static_cast<void*>(&four.sin_addr) : &six.sin6_addr, to.data(), to.size());
  const Fd out =
      openDescriptor([&] { return socket(isFour ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  const uint32_t index = htonl(interface);
  setsockopt(out.get(), isFour ? int{IPPROTO_IP} : int{IPPROTO_IPV6},
             isFour ? IP_UNICAST_IF : IPV6_UNICAST_IF, &index, sizeof index);
  sendto(out.get(), "", 0, MSG_DONTWAIT,
         isFour ? reinterpret_cast<sockaddr*>(&four) : reinterpret_cast<sockaddr*>(&six),
         isFour ? sizeof four : sizeof six);
}

}  // namespace

// Whatever keeps this from telling, connecting is left to find out. Without a route, that fails at once.
bool neighbourIsUnknown(const Route& route, const PortAddress& peer, bool ask) {
  const PortAddress& own = route.address;
  const bool four = isIpv4(own.gid);
  if (own.fabric == Fabric::InfiniBand || peer.fabric != own.fabric || isIpv4(peer.gid) != four ||
      peer.gid == own.gid || route.interface <= kLoopbackInterface ||
      (own.fabric == Fabric::RoceV1 && isLinkLocal(peer.gid))) {
    return false;
  }
  const Fd kernel = openDescriptor([] { return socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE); });
  const Bytes from = bytesOf(own.gid).subspan(four ? kIpv4Offset : 0);
  const Bytes to = bytesOf(peer.gid).subspan(four ? kIpv4Offset : 0);
  rtmsg wanted{};
  wanted.rtm_family = four ? AF_INET : AF_INET6;
  wanted.rtm_dst_len = wanted.rtm_src_len = 8 * to.size();
  const Answer found = askKernel(kernel, RTM_GETROUTE, bytesOf(wanted),
                                 {{RTA_DST, to}, {RTA_SRC, from}, {RTA_OIF, bytesOf(route.interface)}});
  ByteReader reader(found.body);
  if (reader.read<rtmsg>().rtm_type != RTN_UNICAST) return false;
  const Bytes gateway = findAttribute(reader, RTA_GATEWAY);
  const Bytes hop = gateway.size() == to.size() ? gateway : to;

  ndmsg entry{};
  entry.ndm_family = wanted.rtm_family;
  entry.ndm_ifindex = static_cast<int>(route.interface);
  const Answer neighbour = askKernel(kernel, RTM_GETNEIGH, bytesOf(entry), {{NDA_DST, hop}});
  const bool unknown = neighbour.error == 0
                           ? (ByteReader(neighbour.body).read<ndmsg>().ndm_state & kUsableStates) == 0
                           : neighbour.error == ENOENT;
  if (unknown && ask) sendEmptyDatagram(hop, route.interface);
  return unknown;
}

}  // namespace errand::detail
