#include <errand/transport/rdma/route.h>

#include <errand/transport/base/device_names.h>
#include <errand/transport/base/fd.h>

#include <arpa/inet.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <unistd.h>

#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <tuple>

namespace errand::detail {
namespace {

using Gid = std::array<uint8_t, 16>;

constexpr Gid kMappedIpv4 = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr size_t kIpv4Offset = 12;
constexpr size_t kPrefixBytes = 8;

bool isIpv4(const Gid& gid) { return std::memcmp(gid.data(), kMappedIpv4.data(), kIpv4Offset) == 0; }
bool isLinkLocal(const Gid& gid) { return gid[0] == 0xfe && gid[1] == 0x80; }

std::string describe(const PortAddress& address) {
  if (address.fabric == Fabric::InfiniBand) return concat("InfiniBand, LID ", address.lid);
  char text[INET6_ADDRSTRLEN] = {};
  const bool four = isIpv4(address.gid);
  inet_ntop(four ? AF_INET : AF_INET6, &address.gid[four ? kIpv4Offset : 0], text, sizeof text);
  return concat(address.fabric == Fabric::RoceV2 ? "RoCE v2, " : "RoCE v1, ", text);
}

/// An IP address as RoCE puts it in a GID, or zeros.
Gid gidOf(const Address& address) {
  const std::string host = address.isUnix ? "" : address.host.substr(0, address.host.find('%'));
  Gid gid = kMappedIpv4;
  if (inet_pton(AF_INET, host.c_str(), &gid[kIpv4Offset]) == 1) return gid;
  return inet_pton(AF_INET6, host.c_str(), gid.data()) == 1 ? gid : Gid{};
}

Gid gidOf(const sockaddr* address) {
  Gid gid = kMappedIpv4;
  if (address != nullptr && address->sa_family == AF_INET) {
    std::memcpy(&gid[kIpv4Offset], &reinterpret_cast<const sockaddr_in*>(address)->sin_addr, 4);
  } else if (address != nullptr && address->sa_family == AF_INET6) {
    std::memcpy(gid.data(), &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr, gid.size());
  }
  return gid;
}

/// The hardware address, as sysfs spells it, of the interface that has `ip`.
std::string hardwareAddressOf(const Gid& ip) {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return {};
  std::string name;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (gidOf(entry->ifa_addr) == ip) name = entry->ifa_name;
  }
  freeifaddrs(list);
  const std::string path = concat("/sys/class/net/", name.substr(0, name.find(':')), "/address");
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  char text[64];
  const ssize_t size = file ? ::read(file.get(), text, sizeof text) : 0;
  return std::string(trim({text, static_cast<size_t>(std::max<ssize_t>(size, 0))}));
}

bool carries(const Route& route, const Gid& ip) {
  if (route.address.fabric != Fabric::InfiniBand) return route.address.gid == ip;
  // The hardware address of an IPoIB interface ends in its port's GUID.
  std::string guid;
  for (const uint8_t byte : std::span(route.address.gid).subspan(kPrefixBytes)) {
    guid += concat(":", formatHex(byte, 2));
  }
  return hardwareAddressOf(ip).ends_with(guid);
}

/// Lower is better.
int rankOf(const PortAddress& address) {
  if (address.fabric == Fabric::InfiniBand) return 0;
  const int reach = isIpv4(address.gid) ? 1 : isLinkLocal(address.gid) ? 3 : 2;
  return reach + (address.fabric == Fabric::RoceV1 ? 3 : 0);
}

Status addRoutes(const std::shared_ptr<Device>& device, uint8_t port, std::vector<Route>& routes) {
  ibv_context* context = device->context.get();
  ibv_port_attr state{};
  if (const int error = ibv_query_port(context, port, &state)) return systemError("ibv_query_port", error);
  if (state.state != IBV_PORT_ACTIVE) return Error(ErrorCode::Failed, concat("port ", port, " is down"));
  const bool roce = state.link_layer == IBV_LINK_LAYER_ETHERNET;
  // An address vector has eight bits for the index.
  for (int index = 0; index < std::min(state.gid_tbl_len, 256); ++index) {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(context, port, index, &entry, 0) != 0) continue;
    const Fabric fabric = !roce                                    ? Fabric::InfiniBand
                          : entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? Fabric::RoceV2
                                                                   : Fabric::RoceV1;
    routes.push_back(
        {device, port, static_cast<uint8_t>(index),
         PortAddress{std::to_array(entry.gid.raw), state.lid, fabric, static_cast<uint8_t>(state.active_mtu)},
         state.max_msg_sz, roce || (state.flags & IBV_QPF_GRH_REQUIRED) != 0});
  }
  return {};
}

/// The place of the first of `names` that allows `route`, or their number.
size_t placeIn(const std::vector<DeviceName>& names, const Route& route) {
  const auto allows = [&](const DeviceName& name) {
    return name.device == lowerCase(route.device->name) && name.port.value_or(route.port) == route.port &&
           name.gidIndex.value_or(route.gidIndex) == route.gidIndex;
  };
  return std::find_if(names.begin(), names.end(), allows) - names.begin();
}

std::vector<Route> bestFirst(const std::vector<Route>& all, const std::vector<DeviceName>& names,
                             const Gid& ip) {
  std::vector<std::tuple<bool, size_t, int, size_t>> order;
  for (size_t i = 0; i < all.size(); ++i) {
    const size_t place = placeIn(names, all[i]);
    if (!names.empty() && place == names.size()) continue;
    order.emplace_back(all.size() > 1 && !carries(all[i], ip), place, rankOf(all[i].address), i);
  }
  std::sort(order.begin(), order.end());
  std::vector<Route> routes;
  routes.reserve(order.size());
  for (const auto& key : order) routes.push_back(all[std::get<3>(key)]);
  return routes;
}

}  // namespace

std::string Route::describe() const {
  return concat(device->name, ":", port, ":", gidIndex, " (", detail::describe(address), ")");
}

Result<ibv_ah_attr> Route::pathTo(const PortAddress& peer, const Options& options) const {
  if (peer.fabric > Fabric::RoceV2 || peer.mtu < IBV_MTU_256 || peer.mtu > IBV_MTU_4096) {
    return Error(ErrorCode::Protocol, "the peer's RDMA address is malformed");
  }
  if (peer.fabric != address.fabric || isIpv4(peer.gid) != isIpv4(address.gid)) {
    return Error(ErrorCode::Failed, concat(describe(), " cannot reach a port on ", detail::describe(peer)));
  }
  ibv_ah_attr path{};
  path.dlid = peer.lid;
  path.sl = options.rdmaServiceLevel;
  path.port_num = port;
  path.is_global = needsGlobalHeader || std::memcmp(peer.gid.data(), address.gid.data(), kPrefixBytes) != 0;
  if (path.is_global != 0) {
    std::memcpy(path.grh.dgid.raw, peer.gid.data(), peer.gid.size());
    path.grh.sgid_index = gidIndex;
    path.grh.hop_limit = 64;
    path.grh.traffic_class = options.rdmaTrafficClass;
  }
  return path;
}

Result<std::shared_ptr<Device>> Router::open(ibv_device* found) {
  std::erase_if(devices_, [](const auto& device) { return device->broken; });
  const std::string name = ibv_get_device_name(found);
  for (const auto& device : devices_) {
    if (device->name == name) return device;
  }
  if (found->transport_type != IBV_TRANSPORT_IB) {
    return Error(ErrorCode::Unimplemented, "it is neither InfiniBand nor RoCE");
  }
  auto context = createWithDescriptors<ibv_context>([&] { return ibv_open_device(found); });
  if (!context) return systemError("ibv_open_device", errno);
  auto device = std::make_shared<Device>(Device{name, std::move(context)});
  if (const int error = ibv_query_device(device->context.get(), &device->attributes)) {
    return systemError("ibv_query_device", error);
  }
  return devices_.emplace_back(std::move(device));
}

Result<std::vector<Route>> Router::routes(const Address& local) {
  const StandardDescriptorGuard guard;
  // Short of descriptors, libibverbs reports no device or no GID instead of the cause.
  if (std::array<Fd, 4> spare; !std::all_of(spare.begin(), spare.end(),
                                            [](Fd& fd) { return bool(fd = Fd(eventfd(0, EFD_CLOEXEC))); })) {
    return systemError("listing RDMA devices", errno);
  }
  int count = 0;
  const Owned<ibv_device*> list(ibv_get_device_list(&count));
  if (!list && errno != ENOSYS) return systemError("listing RDMA devices", errno);
  if (count == 0) return Error(ErrorCode::NotFound, "no RDMA device");

  const std::vector<DeviceName> names = parseDeviceNames(options_.devices).value();
  std::vector<Route> all;
  std::string notes;
  for (ibv_device* found : std::span(list.get(), count)) {
    const std::string name = ibv_get_device_name(found);
    const auto note = [&](std::string_view text) {
      notes += concat(notes.empty() ? "" : ", ", name, ": ", text);
    };
    const auto isThis = [&](const DeviceName& wanted) { return wanted.device == lowerCase(name); };
    if (!names.empty() && std::none_of(names.begin(), names.end(), isThis)) {
      note("not named");
    } else if (const auto device = open(found); !device) {
      note(device.error().message());
    } else {
      for (int port = 1; port <= (*device)->attributes.phys_port_cnt; ++port) {
        if (const Status status = addRoutes(*device, port, all); !status) note(status.error().message());
      }
    }
  }
  if (auto routes = bestFirst(all, names, gidOf(local)); !routes.empty()) return routes;
  return Error(ErrorCode::NotFound,
               concat("no active port with a GID",
                      names.empty() ? "" : concat(" matches the devices option \"", options_.devices, "\""),
                      notes.empty() ? "" : concat(" (", notes, ")")));
}

}  // namespace errand::detail
