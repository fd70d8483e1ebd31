#include <errand/transport/rdma/route.h>

#include <errand/transport/base/device_names.h>
#include <errand/transport/base/fd.h>

#include <arpa/inet.h>
#include <ifaddrs.h>

#include <sys/eventfd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <tuple>

namespace errand::detail {
namespace {

constexpr Gid kMappedIpv4 = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr size_t kPrefixBytes = 8;
// No event tells of a card that comes back.
constexpr Duration kListingInterval = std::chrono::milliseconds(250);
// DSCP 26 with ECN, which switches are usually set up to carry without loss.
constexpr uint8_t kUsualRoceClass = 106;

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

struct Interface {
  std::string name;
  uint8_t prefixBits = 128;
};

/// The interface that has `ip`, or else one on its subnet.
Interface interfaceOf(const Gid& ip) {
  ifaddrs* list = nullptr;
  Interface found;
  if (getifaddrs(&list) != 0) return found;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const Gid address = gidOf(entry->ifa_addr);
    if (address == kMappedIpv4 || entry->ifa_netmask == nullptr) continue;
    const Gid mask = gidOf(entry->ifa_netmask);
    size_t bits = isIpv4(address) ? 8 * kIpv4Offset : 0;
    for (const uint8_t byte : std::span(mask).subspan(bits / 8)) bits += std::popcount(byte);
    if (sharePrefix(address, ip, bits)) found = {entry->ifa_name, static_cast<uint8_t>(bits)};
    if (address == ip) break;
  }
  freeifaddrs(list);
  return found;
}

uint16_t gigabitsOf(const ibv_port_attr& state) {
  constexpr uint16_t kLanes[] = {1, 4, 8, 12, 2};
  constexpr uint16_t kTenthsPerLane[] = {25, 50, 100, 100, 140, 250, 500, 1000};
  const size_t width = std::countr_zero(state.active_width);
  const size_t speed = std::countr_zero(state.active_speed);
  return width < std::size(kLanes) && speed < std::size(kTenthsPerLane)
             ? kLanes[width] * kTenthsPerLane[speed] / 10
             : 1;
}

// As UCX does: the first full membership, or else the first limited one.
Status choosePartition(Route& route, uint16_t entries, uint64_t wanted) {
  for (uint16_t index = 0; index < entries && (route.partitionKey & kFullMember) == 0; ++index) {
    uint16_t key = 0;
    if (ibv_query_pkey(route.device->context.get(), route.port, index, &key) != 0) continue;
    key = ntohs(key);
    const uint16_t partition = key & ~kFullMember;
    if (partition == 0 || (wanted != Options::kAuto && wanted != partition)) continue;
    if (route.partitionKey != 0 && key == partition) continue;
    route.partitionIndex = index;
    route.partitionKey = key;
  }
  if (route.partitionKey != 0) return {};
  return Error(ErrorCode::NotFound, concat("port ", route.port, " is in no partition",
                                           wanted == Options::kAuto ? "" : " that rdmaPartitionKey allows"));
}

uint8_t trafficClassOf(const Route& route, uint64_t option) {
  if (option != Options::kAuto) return option;
  if (route.address.fabric != Fabric::RoceV2) return 0;
  // NVIDIA's own driver has this file, which reads "Global tclass=106" once an operator has set it.
  const std::string line = route.device->attribute(concat("tc/", route.port, "/traffic_class"));
  constexpr std::string_view kStart = "Global tclass=";
  uint8_t own = kUsualRoceClass;
  if (line.starts_with(kStart)) std::from_chars(line.data() + kStart.size(), line.data() + line.size(), own);
  return own;
}

Status addRoutes(const std::shared_ptr<Device>& device, uint8_t port, const Options& options,
                 std::vector<Route>& routes) {
  ibv_context* context = device->context.get();
  ibv_port_attr state{};
  if (const int error = ibv_query_port(context, port, &state)) return systemError("ibv_query_port", error);
  if (state.state != IBV_PORT_ACTIVE) return Error(ErrorCode::NotFound, concat("port ", port, " is down"));
  const bool roce = state.link_layer == IBV_LINK_LAYER_ETHERNET;
  const int mostMtu = std::countr_zero(options.rdmaMtuBytes / 128);
  Route route{.device = device,
              .port = port,
              .address = {{}, state.lid, {}, static_cast<uint8_t>(std::min<int>(state.active_mtu, mostMtu))},
              .maxMessageBytes = state.max_msg_sz,
              .needsGlobalHeader = roce || (state.flags & IBV_QPF_GRH_REQUIRED) != 0,
              .gigabits = gigabitsOf(state),
              .managerLid = state.sm_lid};
  if (Status status = roce ? Status() : choosePartition(route, state.pkey_tbl_len, options.rdmaPartitionKey);
      !status)
    return status;
  std::vector<ibv_gid_entry> entries(size_t{1} * state.gid_tbl_len * device->attributes.phys_port_cnt);
  const ssize_t count = ibv_query_gid_table(context, entries.data(), entries.size(), 0);
  if (count < 0) return systemError("ibv_query_gid_table", static_cast<int>(-count));
  for (const ibv_gid_entry& entry : std::span(entries).first(count)) {
    // An address vector has eight bits for the index.
    if (entry.port_num != port || entry.gid_index > UINT8_MAX) continue;
    route.gidIndex = entry.gid_index;
    route.address.gid = std::to_array(entry.gid.raw);
    route.address.fabric = !roce                                    ? Fabric::InfiniBand
                           : entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? Fabric::RoceV2
                                                                    : Fabric::RoceV1;
    route.trafficClass = trafficClassOf(route, options.rdmaTrafficClass);
    route.prefixBits = roce ? interfaceOf(route.address.gid).prefixBits : 8 * kPrefixBytes;
    route.interface = entry.ndev_ifindex;
    routes.push_back(route);
  }
  return {};
}

}  // namespace

bool isIpv4(const Gid& gid) { return sharePrefix(gid, kMappedIpv4, 8 * kIpv4Offset); }

bool sharePrefix(const Gid& one, const Gid& other, size_t bits) {
  const size_t whole = std::min(bits / 8, one.size());
  return std::memcmp(one.data(), other.data(), whole) == 0 &&
         (whole == one.size() || (one[whole] ^ other[whole]) >> (8 - bits % 8) == 0);
}

std::string PortAddress::describe() const {
  if (fabric == Fabric::InfiniBand) return concat("InfiniBand, LID ", lid);
  char text[INET6_ADDRSTRLEN] = {};
  const bool four = isIpv4(gid);
  inet_ntop(four ? AF_INET : AF_INET6, &gid[four ? kIpv4Offset : 0], text, sizeof text);
  return concat(fabric == Fabric::RoceV2 ? "RoCE v2, " : "RoCE v1, ", text);
}

int PortAddress::rank() const {
  if (fabric == Fabric::InfiniBand) return 0;
  const int reach = isIpv4(gid) ? 1 : isLinkLocal(gid) ? 3 : 2;
  return reach + (fabric == Fabric::RoceV1 ? 3 : 0);
}

std::string Route::describe() const {
  return concat(device->name, ":", port, ":", gidIndex, " (", address.describe(), ")");
}

Result<ibv_ah_attr> Route::pathTo(const PortAddress& peer, const Options& options) const {
  if (!peer.isValid()) {
    return Error(ErrorCode::Protocol, "the peer's RDMA address is malformed");
  }
  if (peer.fabric != address.fabric || isIpv4(peer.gid) != isIpv4(address.gid)) {
    return Error(ErrorCode::Failed, concat(describe(), " cannot reach a port on ", peer.describe()));
  }
  ibv_ah_attr path{};
  path.dlid = peer.lid;
  path.sl = options.rdmaServiceLevel;
  path.port_num = port;
  path.is_global = needsGlobalHeader || std::memcmp(peer.gid.data(), address.gid.data(), kPrefixBytes) != 0;
  if (path.is_global != 0) {
    std::memcpy(path.grh.dgid.raw, peer.gid.data(), peer.gid.size());
    path.grh.sgid_index = gidIndex;
    path.grh.hop_limit = kHopLimit;
    path.grh.traffic_class = trafficClass;
  }
  return path;
}

Status Router::list() {
  int count = 0;
  const Owned<ibv_device*> list(ibv_get_device_list(&count));
  if (!list && errno != ENOSYS) return systemError("listing RDMA devices", errno);
  const std::vector<DeviceName> names = parseDeviceNames(options_.devices).value();
  for (ibv_device* found : std::span(list.get(), count)) {
    const std::string name = ibv_get_device_name(found);
    const auto known = std::ranges::find(cards_, name, &Card::name);
    Card& card = known != cards_.end() ? *known : cards_.emplace_back(Card{name});
    if (card.device) continue;
    if (!names.empty() && std::ranges::count(names, lowerCase(name), &DeviceName::device) == 0) {
      card.note = "not named";
      continue;
    }
    const auto device = Device::open(found, poller_);
    card.awaited = !device && device.error().code() != ErrorCode::Unimplemented;
    card.note = device ? "" : device.error().message();
    if (device) card.device = *device;
  }
  std::ranges::sort(cards_, {}, &Card::name);
  listedAt_ = std::chrono::steady_clock::now();
  return {};
}

void Router::scan(Card& card) {
  card.routes.clear();
  card.note.clear();
  bool failed = false;
  for (int port = 1; port <= card.device->attributes.phys_port_cnt; ++port) {
    const Status status = addRoutes(card.device, port, options_, card.routes);
    if (status) continue;
    card.note += concat(card.note.empty() ? "" : ", ", status.error().message());
    // An event will tell when a port that is down or in no partition changes.
    failed |= status.error().code() != ErrorCode::NotFound;
  }
  card.device->changed = failed;
  lastInterface_.reset();
}

Status Router::refresh() {
  bool changed = false;
  for (Card& card : cards_) {
    if (!card.device) continue;
    card.device->readEvents();
    changed |= card.device->changed || card.device->broken;
    if (card.device->broken) card = {.name = card.name, .note = "it has failed or gone", .awaited = true};
  }
  const bool awaits = std::ranges::any_of(cards_, &Card::awaited) &&
                      std::chrono::steady_clock::now() - listedAt_ >= kListingInterval;
  const bool hasAny = std::ranges::any_of(cards_, [](const Card& card) { return card.device != nullptr; });
  if (hasAny && !changed && !awaits) return {};

  const StandardDescriptorGuard guard;
  // Short of descriptors, libibverbs reports no device or no GID instead of the cause.
  if (std::array<Fd, 4> spare; !std::all_of(spare.begin(), spare.end(),
                                            [](Fd& fd) { return bool(fd = Fd(eventfd(0, EFD_CLOEXEC))); })) {
    return systemError("listing RDMA devices", errno);
  }
  if (Status status = list(); !status) return status;
  for (Card& card : cards_) {
    if (card.device && card.device->changed) scan(card);
  }
  return {};
}

bool Router::carriesStream(const Route& route, const Gid& local) {
  if (route.address.fabric != Fabric::InfiniBand) return route.address.gid == local;
  if (!lastInterface_ || lastInterface_->first != local) {
    const std::string name = interfaceOf(local).name;
    lastInterface_ = {local,
                      firstLineOf(concat("/sys/class/net/", name.substr(0, name.find(':')), "/address"))};
  }
  // The hardware address of an IPoIB interface ends in its port's GUID.
  std::string guid;
  for (const uint8_t byte : std::span(route.address.gid).subspan(kPrefixBytes))
    guid += concat(":", formatHex(byte, 2));
  return lastInterface_->second.ends_with(guid);
}

Result<std::vector<Route>> Router::routes(const Address& local) {
  if (Status status = refresh(); !status) return status.error();
  if (cards_.empty()) return Error(ErrorCode::NotFound, "no RDMA device");
  const std::vector<DeviceName> names = parseDeviceNames(options_.devices).value();
  const Gid localGid = gidOf(local);
  std::vector<Route> routes;
  std::string notes;
  uint8_t ordinal = 0;
  for (const Card& card : cards_) {
    if (!card.note.empty()) notes += concat(notes.empty() ? "" : ", ", card.name, ": ", card.note);
    for (Route route : card.routes) {
      const auto allows = [&](const DeviceName& name) {
        return name.allows(card.name, route.port, route.gidIndex);
      };
      const auto named = std::ranges::find_if(names, allows);
      if (!names.empty() && named == names.end()) continue;
      route.place = std::min<size_t>(named - names.begin(), UINT8_MAX);
      route.ordinal = ordinal + route.port - 1;
      route.carriesStream = carriesStream(route, localGid);
      routes.push_back(std::move(route));
    }
    ordinal += card.device ? card.device->attributes.phys_port_cnt : 1;
  }
  std::ranges::sort(routes, {}, [](const Route& route) {
    return std::tuple(route.place, -route.gigabits, !route.carriesStream, route.address.rank(), route.ordinal,
                      route.gidIndex);
  });
  if (!routes.empty()) return routes;
  return Error(ErrorCode::NotFound,
               concat("no active port with a GID",
                      names.empty() ? "" : concat(" matches the devices option \"", options_.devices, "\""),
                      notes.empty() ? "" : concat(" (", notes, ")")));
}

}  // namespace errand::detail
