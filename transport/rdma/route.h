// Devices, their ports and GIDs, and the choice among them.
#pragma once

#include <errand/transport/base/address.h>
#include <errand/transport/base/options.h>
#include <errand/transport/rdma/handles.h>

#include <array>
#include <vector>

namespace errand::detail {

struct Device {
  std::string name;
  Owned<ibv_context> context;
  ibv_device_attr attributes{};
  /// It has reported a fatal error, and must be opened afresh.
  bool broken = false;
  /// It has passed the check of the transport that opened it.
  bool suitable = false;
};

enum class Fabric : uint8_t { InfiniBand, RoceV1, RoceV2 };

/// What a peer must know to reach a port. It goes on the wire.
struct PortAddress {
  std::array<uint8_t, 16> gid;
  uint16_t lid;
  Fabric fabric;
  uint8_t mtu;  ///< An ibv_mtu.
};
static_assert(sizeof(PortAddress) == 20);

/// One way out of this host: an active port and one of its GIDs.
struct Route {
  std::shared_ptr<Device> device;
  uint8_t port;
  uint8_t gidIndex;
  PortAddress address;
  uint32_t maxMessageBytes;
  bool needsGlobalHeader;

  /// "mlx5_0:1:3 (RoCE v2, 10.0.0.1)". The first word suits `Options::devices`.
  std::string describe() const;
  /// The address vector from here to `peer`, or why there can be none.
  Result<ibv_ah_attr> pathTo(const PortAddress& peer, const Options& options) const;
};

/// Finds routes. It opens no device until it is asked, and then keeps them open.
class Router {
 public:
  explicit Router(const Options& options) : options_(options) {}

  /// The routes that `Options::devices` allows, best first, or why there is none. `local` is the address from
  /// which the kernel reaches the peer; a port that has it comes before the others.
  Result<std::vector<Route>> routes(const Address& local);

 private:
  Result<std::shared_ptr<Device>> open(ibv_device* found);

  const Options& options_;
  std::vector<std::shared_ptr<Device>> devices_;
};

}  // namespace errand::detail
