#pragma once

#include <errand/transport/rdma/device_context.h>
#include <errand/transport/rdma/paths.h>

namespace errand::detail {

/// What the RDMA transports of one node share.
struct RdmaCommons {
  explicit RdmaCommons(const Options& options) : budget(options) {}

  PinBudget budget;
  PathFailures failures;
};

/// The cards of this host, as one transport uses them.
class Cards : Immovable {
 public:
  Cards(Loop& loop, Poller& poller, std::shared_ptr<RdmaCommons> commons, const DataPathKind& kind)
      : loop_(loop),
        poller_(poller),
        commons_(std::move(commons)),
        kind_(kind),
        router_(loop.options(), &poller) {}

  const PinBudget& budget() const { return commons_->budget; }
  PathFailures& failures() { return commons_->failures; }

  /// As the Router's, on the devices that suit the transport.
  Result<std::vector<Route>> routes(const Address& local);
  /// To a peer with those ports. See `rankPaths`.
  Result<std::vector<Path>> paths(const Address& local, Bytes peerPorts, bool cautious = false);
  Result<std::shared_ptr<DeviceContext>> contextFor(const std::shared_ptr<Device>& device);

  void offloadTags(TagUser& user) { tagUser_ = &user; }
  void finishLingering();

 private:
  Loop& loop_;
  Poller& poller_;
  const std::shared_ptr<RdmaCommons> commons_;
  const DataPathKind kind_;
  Router router_;
  std::optional<uint8_t> rotation_;
  TagUser* tagUser_ = nullptr;
  std::vector<std::shared_ptr<DeviceContext>> contexts_;
};

}  // namespace errand::detail
