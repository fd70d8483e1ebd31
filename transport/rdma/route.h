// The ports and GIDs of this host.
#pragma once

#include <errand/transport/base/address.h>
#include <errand/transport/base/options.h>
#include <errand/transport/rdma/device.h>

#include <array>
#include <vector>

namespace errand::detail {

enum class Fabric : uint8_t { InfiniBand, RoceV1, RoceV2 };

using Gid = std::array<uint8_t, 16>;
/// Where an IPv4 address starts within a GID.
inline constexpr size_t kIpv4Offset = 12;
bool isIpv4(const Gid& gid);
inline bool isLinkLocal(const Gid& gid) { return gid[0] == 0xfe && gid[1] == 0x80; }
bool sharePrefix(const Gid& one, const Gid& other, size_t bits);

/// What a peer must know to reach a port. It goes on the wire.
struct PortAddress {
  /// "RoCE v2, 10.0.0.1".
  std::string describe() const;
  bool isValid() const { return fabric <= Fabric::RoceV2 && mtu >= IBV_MTU_256 && mtu <= IBV_MTU_4096; }
  size_t mtuBytes() const { return size_t{128} << mtu; }
  /// Among the GIDs of a port, lower is likelier to reach far.
  int rank() const;

  Gid gid;
  uint16_t lid;
  Fabric fabric;
  uint8_t mtu;  ///< An ibv_mtu.
};
static_assert(sizeof(PortAddress) == 20);

inline constexpr uint16_t kFullMember = 0x8000;
inline constexpr uint8_t kHopLimit = 64;

/// One way out of this host: an active port and one of its GIDs.
struct Route {
  std::shared_ptr<Device> device;
  uint8_t port = 0;
  uint8_t gidIndex = 0;
  PortAddress address{};
  uint32_t maxMessageBytes = 0;
  bool needsGlobalHeader = false;
  uint8_t trafficClass = 0;
  uint16_t partitionIndex = 0;
  uint16_t partitionKey = 0;
  uint16_t gigabits = 0;
  /// On InfiniBand, the LID of the subnet manager.
  uint16_t managerLid = 0;
  /// Of the GID, those that its subnet shares.
  uint8_t prefixBits = 0;
  /// On RoCE, the index of the network interface.
  uint32_t interface = 0;
  /// Its place in `Options::devices`, and that of its port among this host's.
  uint8_t place = 0;
  uint8_t ordinal = 0;
  /// The stream of the handshake goes through this port.
  bool carriesStream = false;

  /// "mlx5_0:1:3 (RoCE v2, 10.0.0.1)". The first word suits `Options::devices`.
  std::string describe() const;
  /// The address vector from here to `peer`, or why there can be none.
  Result<ibv_ah_attr> pathTo(const PortAddress& peer, const Options& options) const;
};

/// Finds routes. It opens no device until it is asked, and then keeps them open. It scans a device once, and
/// again after an event.
class Router {
 public:
  explicit Router(const Options& options, Poller* poller = nullptr) : options_(options), poller_(poller) {}

  /// The routes that `Options::devices` allows, best first, or why there is none. `local` is the address from
  /// which the kernel reaches the peer.
  Result<std::vector<Route>> routes(const Address& local);

 private:
  struct Card {
    std::string name;
    /// Null if it is not named, or could not be opened, or has gone.
    std::shared_ptr<Device> device{};
    std::vector<Route> routes{};
    std::string note{};
    /// Listing the devices again may bring it.
    bool awaited = false;
  };

  Status refresh();
  Status list();
  void scan(Card& card);
  bool carriesStream(const Route& route, const Gid& local);

  const Options& options_;
  Poller* const poller_;
  std::vector<Card> cards_;
  TimePoint listedAt_;
  /// The last local address that was asked about, and the hardware address of its interface.
  std::optional<std::pair<Gid, std::string>> lastInterface_;
};

}  // namespace errand::detail
