// Pairs of ports, and the choice among them.
#pragma once

#include <errand/transport/base/codec.h>
#include <errand/transport/rdma/route.h>

#include <map>

namespace errand::detail {

/// What a peer is told of a Route, so that it can choose. docs/wire-format.md has the layout.
struct PortInfo {
  static constexpr uint8_t kCarriesStream = 1;
  /// On another NUMA node than the thread that would use it.
  static constexpr uint8_t kFar = 2;
  /// Several physical ports, of which a queue pair uses one.
  static constexpr uint8_t kBonded = 4;
  /// The most that a list has.
  static constexpr size_t kMost = 96;

  static PortInfo of(const Route& route);
  static ByteVector encode(const std::vector<Route>& routes);
  /// Leaves out what is malformed.
  static std::vector<PortInfo> decode(Bytes list);

  std::string deviceName() const;
  /// "mlx5_0:1:3".
  std::string name() const;
  bool has(uint8_t flag) const { return (flags & flag) != 0; }
  /// Within one host's list.
  bool isOnPortOf(const PortInfo& other) const { return device == other.device && port == other.port; }

  PortAddress address;
  uint16_t partitionKey;
  uint16_t gigabits;
  uint16_t managerLid;
  uint8_t prefixBits;
  uint8_t flags;
  uint8_t place;
  uint8_t ordinal;
  uint8_t port;
  uint8_t gidIndex;
  std::array<char, 32> device;
};
static_assert(sizeof(PortInfo) == 64);

/// A port of this host and one of the peer's. The route has the MTU to use, and the two infos the ports' own.
struct Path {
  /// What the dialler tells the listener, and the listener's side of that.
  ByteVector encode() const;
  static Result<Path> decode(Bytes choice, const std::vector<Route>& routes);

  uint32_t gigabits() const { return std::max<uint32_t>(1, std::min(own.gigabits, peer.gigabits)); }
  bool hasPortsOf(const Path& other) const {
    return own.isOnPortOf(other.own) && peer.isOnPortOf(other.peer);
  }
  /// "mlx5_0:1:3 to mlx5_1:1:3".
  std::string name() const;
  std::string describe() const;

  Route route;
  PortInfo own{};
  PortInfo peer{};
};

/// The pairs of ports that have lately failed a node, on any of its transports.
class PathFailures : Immovable {
 public:
  struct Failure {
    TimePoint until;
    /// The ibv_mtu to try next, or 0 if the pair is not to be tried.
    uint8_t mtu;
    std::string reason;
  };

  void note(const Path& path, Failure failure, TimePoint now);
  /// Null if there is none.
  const Failure* find(const Path& path, TimePoint now) const;

 private:
  using End = std::tuple<Gid, uint16_t, Fabric>;
  using Ends = std::pair<End, End>;

  static Ends endsOf(const Path& path);

  std::map<Ends, Failure> failures_;
};

/// What the ranking goes by, besides the ports.
struct PathPreferences {
  const Options& options;
  const PathFailures& failures;
  TimePoint now;
  /// Tells equal ports apart, so that the nodes of a host spread over them.
  uint8_t rotation;
  /// After failures, the ports that are known to reach each other come first.
  bool cautious = false;
};

/// The paths that are worth trying, best first and one for each pair of ports, or why there is none.
Result<std::vector<Path>> rankPaths(const std::vector<Route>& routes, const std::vector<PortInfo>& peers,
                                    const PathPreferences& preferences);

/// Those of `ranked` to open beside `inUse`, whose first carries the messages, for up to `most` in all. A
/// path comes twice if one queue pair cannot fill it.
std::vector<Path> chooseRails(const std::vector<Path>& ranked, std::vector<Path> inUse, size_t most);

}  // namespace errand::detail
