#include <errand/transport/rdma/paths.h>

#include <errand/transport/base/device_names.h>

#include <sched.h>

#include <algorithm>
#include <cstring>
#include <tuple>

namespace errand::detail {
namespace {

constexpr size_t kMaxFailures = 16384;
// A port that has failed with this many of a peer's is not tried with the rest, unless the stream shows that
// the two reach each other.
constexpr int kMaxFailuresOfPort = 2;
// From here on, one queue pair does not fill a port.
constexpr uint32_t kTwoQueuePairsGigabits = 400;
// A rail that is slower than this part of the first would only delay the end of a transfer.
constexpr uint32_t kSlowestRailPart = 4;

bool mayReach(const PortInfo& one, const PortInfo& other) {
  const Gid& gid = one.address.gid;
  if (one.address.fabric != other.address.fabric) return false;
  if (one.address.fabric != Fabric::InfiniBand)
    return isIpv4(gid) == isIpv4(other.address.gid) && isLinkLocal(gid) == isLinkLocal(other.address.gid);
  // Two limited members of a partition cannot talk to each other.
  return (one.partitionKey | kFullMember) == (other.partitionKey | kFullMember) &&
         ((one.partitionKey | other.partitionKey) & kFullMember) != 0;
}

bool onOneSubnet(const Path& path) {
  return sharePrefix(path.own.address.gid, path.peer.address.gid, path.own.prefixBits);
}

bool carriesStream(const Path& path) {
  return path.own.has(PortInfo::kCarriesStream) && path.peer.has(PortInfo::kCarriesStream);
}

/// 0 unless there is a sign that the two do not reach each other.
int doubtOf(const Path& path) {
  const PortAddress& address = path.own.address;
  if (address.fabric == Fabric::InfiniBand)
    return !onOneSubnet(path) ? 2 : path.own.managerLid != path.peer.managerLid ? 1 : 0;
  return address.fabric == Fabric::RoceV1 ? 2 : isLinkLocal(address.gid) ? 1 : 0;
}

auto orderOf(const Path& path, const PathPreferences& preferences, size_t ordinals) {
  const PortInfo& own = path.own;
  const PortInfo& peer = path.peer;
  const bool carries = carriesStream(path);
  // Fabrics with a switch for each rail join the hosts' first cards, their second cards, and so on.
  return std::tuple(preferences.cautious && !carries, doubtOf(path), own.place + peer.place,
                    -static_cast<int>(path.gigabits()), own.address.fabric != Fabric::InfiniBand,
                    !onOneSubnet(path), int{own.has(PortInfo::kFar)} + int{peer.has(PortInfo::kFar)},
                    !carries, own.address.rank(), own.ordinal != peer.ordinal,
                    (own.ordinal + preferences.rotation) % ordinals, peer.ordinal, own.gidIndex,
                    peer.gidIndex);
}

std::vector<Path> pairUp(const std::vector<Route>& routes, const std::vector<PortInfo>& peers,
                         const PathPreferences& preferences) {
  const std::vector<DeviceName> names = parseDeviceNames(preferences.options.peerDevices).value();
  std::vector<Path> all;
  size_t ordinals = 1;
  for (const Route& route : std::span(routes).first(std::min(routes.size(), PortInfo::kMost))) {
    const PortInfo own = PortInfo::of(route);
    ordinals = std::max<size_t>(ordinals, own.ordinal + 1);
    for (const PortInfo& peer : peers) {
      const auto allows = [&](const DeviceName& name) {
        return name.allows(peer.deviceName(), peer.port, peer.gidIndex);
      };
      if (!mayReach(own, peer) || !(names.empty() || std::ranges::any_of(names, allows))) continue;
      all.push_back({route, own, peer});
      all.back().route.address.mtu = std::min(own.address.mtu, peer.address.mtu);
    }
  }
  std::ranges::sort(all, {}, [&](const Path& path) { return orderOf(path, preferences, ordinals); });
  std::vector<Path> best;
  for (Path& path : all) {
    if (std::ranges::none_of(best, [&](const Path& other) { return other.hasPortsOf(path); }))
      best.push_back(std::move(path));
  }
  return best;
}

}  // namespace

PortInfo PortInfo::of(const Route& route) {
  const Device& device = *route.device;
  unsigned node = 0;
  const bool far =
      device.numaNode >= 0 && getcpu(nullptr, &node) == 0 && static_cast<int>(node) != device.numaNode;
  const bool bonded = device.name.find("bond") != std::string::npos;
  const auto flags = static_cast<uint8_t>((route.carriesStream ? kCarriesStream : 0) | (far ? kFar : 0) |
                                          (bonded ? kBonded : 0));
  PortInfo info{route.address,
                route.partitionKey,
                route.gigabits,
                route.managerLid,
                route.prefixBits,
                flags,
                route.place,
                route.ordinal,
                route.port,
                route.gidIndex,
                {}};
  device.name.copy(info.device.data(), info.device.size());
  return info;
}

ByteVector PortInfo::encode(const std::vector<Route>& routes) {
  ByteVector list;
  for (const Route& route : std::span(routes).first(std::min(routes.size(), kMost)))
    append(list, bytesOf(of(route)));
  return list;
}

std::vector<PortInfo> PortInfo::decode(Bytes list) {
  std::vector<PortInfo> infos;
  for (ByteReader reader(list); reader.rest().size() >= sizeof(PortInfo) && infos.size() < kMost;) {
    if (const auto info = reader.read<PortInfo>(); info.address.isValid()) infos.push_back(info);
  }
  return infos;
}

std::string PortInfo::deviceName() const {
  return printable({device.data(), strnlen(device.data(), device.size())});
}

std::string PortInfo::name() const { return concat(deviceName(), ":", port, ":", gidIndex); }

ByteVector Path::encode() const {
  ByteVector choice;
  append(choice, bytesOf(own));
  append(choice, bytesOf(peer));
  append(choice, bytesOf(uint64_t{route.address.mtu}));
  return choice;
}

Result<Path> Path::decode(Bytes choice, const std::vector<Route>& routes) {
  ByteReader reader(choice);
  const auto peer = reader.read<PortInfo>();
  const auto wanted = reader.read<PortInfo>();
  const auto mtu = reader.read<uint64_t>();
  if (!reader.ok() || !peer.address.isValid() || mtu < IBV_MTU_256)
    return Error(ErrorCode::Protocol, "the peer's choice of ports is malformed");
  for (const Route& route : routes) {
    const PortInfo own = PortInfo::of(route);
    if (!own.isOnPortOf(wanted) || own.gidIndex != wanted.gidIndex) continue;
    Path path{route, own, peer};
    path.route.address.mtu = std::min<uint64_t>(mtu, route.address.mtu);
    return path;
  }
  return Error(ErrorCode::Disconnected, concat("the listener's port ", wanted.name(), " is not active"));
}

std::string Path::name() const { return concat(own.name(), " to ", peer.name()); }

std::string Path::describe() const {
  const PortAddress& address = route.address;
  const size_t portsBytes = std::max(own.address.mtuBytes(), peer.address.mtuBytes());
  const bool lowered = address.mtu < std::min(own.address.mtu, peer.address.mtu);
  std::string text = concat(name(), ", ",
                            address.fabric == Fabric::InfiniBand ? "InfiniBand"
                            : address.fabric == Fabric::RoceV2   ? "RoCE v2"
                                                                 : "RoCE v1",
                            ", ", gigabits(), " Gb/s, MTU ", address.mtuBytes());
  if (address.mtuBytes() < portsBytes)
    text += concat(lowered ? " (lowered from " : " (one port has ", portsBytes, ")");
  text += address.fabric == Fabric::InfiniBand ? concat(", partition 0x", formatHex(own.partitionKey, 4))
                                               : concat(", traffic class ", route.trafficClass);
  if (own.has(PortInfo::kFar))
    text += concat(", this card is on another NUMA node (", route.device->numaNode, ")");
  if (peer.has(PortInfo::kFar)) text += ", the peer's card is on another NUMA node";
  return text;
}

PathFailures::Ends PathFailures::endsOf(const Path& path) {
  const auto endOf = [](const PortAddress& address) { return End(address.gid, address.lid, address.fabric); };
  return {endOf(path.own.address), endOf(path.peer.address)};
}

void PathFailures::note(const Path& path, Failure failure, TimePoint now) {
  if (failures_.size() >= kMaxFailures)
    std::erase_if(failures_, [&](const auto& entry) { return entry.second.until <= now; });
  if (failures_.size() >= kMaxFailures) failures_.erase(failures_.begin());
  failures_.insert_or_assign(endsOf(path), std::move(failure));
}

const PathFailures::Failure* PathFailures::find(const Path& path, TimePoint now) const {
  const auto found = failures_.find(endsOf(path));
  return found != failures_.end() && found->second.until > now ? &found->second : nullptr;
}

Result<std::vector<Path>> rankPaths(const std::vector<Route>& routes, const std::vector<PortInfo>& peers,
                                    const PathPreferences& preferences) {
  std::vector<Path> paths = pairUp(routes, peers, preferences);
  if (peers.empty()) return Error(ErrorCode::Protocol, "the peer's list of ports is malformed");
  if (paths.empty()) {
    const std::string& wanted = preferences.options.peerDevices;
    return Error(
        ErrorCode::Failed,
        concat(routes.front().describe(), " cannot reach a port on ", peers.front().address.describe(),
               ", and no other pair of ports is on one kind of network and in one partition",
               wanted == "auto" ? "" : concat(" and matches the peerDevices option \"", wanted, "\"")));
  }
  std::vector<Path> failed;
  std::string reason;
  for (Path& path : paths) {
    const PathFailures::Failure* failure = preferences.failures.find(path, preferences.now);
    if (failure == nullptr) continue;
    path.route.address.mtu = std::min(path.route.address.mtu, failure->mtu);
    if (failure->mtu != 0) continue;
    failed.push_back(path);
    if (reason.empty()) reason = failure->reason;
  }
  std::erase_if(paths, [&](const Path& path) {
    const auto failuresOf = [&](PortInfo Path::*end) {
      return std::ranges::count_if(failed,
                                   [&](const Path& other) { return (other.*end).isOnPortOf(path.*end); });
    };
    return path.route.address.mtu == 0 ||
           (!carriesStream(path) &&
            std::max(failuresOf(&Path::own), failuresOf(&Path::peer)) >= kMaxFailuresOfPort);
  });
  if (!paths.empty()) return paths;
  return Error(ErrorCode::Failed, concat("the ports failed within the last rdmaRetryTime (",
                                         formatDuration(preferences.options.rdmaRetryTime), "): ", reason));
}

std::vector<Path> chooseRails(const std::vector<Path>& ranked, std::vector<Path> inUse, size_t most) {
  const size_t before = inUse.size();
  const Path first = inUse.front();
  const auto uses = [&](const Path& path) {
    return std::ranges::count_if(inUse, [&](const Path& other) { return other.hasPortsOf(path); });
  };
  // One fast port may serve several slower ones.
  const auto hasRoom = [&](const Path& path, PortInfo Path::*end) {
    uint32_t taken = 0;
    for (const Path& other : inUse)
      taken += (other.*end).isOnPortOf(path.*end) ? other.gigabits() / uses(other) : 0;
    return taken == 0 || taken + path.gigabits() <= (path.*end).gigabits;
  };
  for (const Path& path : ranked) {
    const bool comparable = path.own.address.fabric == first.own.address.fabric &&
                            doubtOf(path) <= doubtOf(first) &&
                            path.gigabits() * kSlowestRailPart >= first.gigabits();
    if (inUse.size() < most && comparable && uses(path) == 0 && hasRoom(path, &Path::own) &&
        hasRoom(path, &Path::peer))
      inUse.push_back(path);
  }
  for (const Path& path : ranked) {
    const bool needsTwo = path.gigabits() >= kTwoQueuePairsGigabits || path.own.has(PortInfo::kBonded) ||
                          path.peer.has(PortInfo::kBonded);
    if (inUse.size() < most && needsTwo && uses(path) == 1) inUse.push_back(path);
  }
  return {inUse.begin() + before, inUse.end()};
}

}  // namespace errand::detail
