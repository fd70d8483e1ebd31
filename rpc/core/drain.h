#pragma once

#include <errand/rpc/pending.h>
#include <errand/rpc/runtime/node_service.h>
#include <errand/rpc/session/peers.h>
#include <errand/rpc/stock/stock_peers.h>

#include <memory>
#include <vector>

namespace errand::detail {

/// A node's graceful end: first its calls finish, then its connections close.
class Drain {
 public:
  Drain(Engine& engine, Peers& peers, stock::StockPeers& stock,
        const std::vector<std::unique_ptr<NodeService>>& services)
      : node_(peers.node()), engine_(engine), peers_(peers), stock_(stock), services_(services) {}

  Pending<void> start(Duration timeout);
  /// Whether it is too late to open a connection.
  bool closing() const { return closing_; }

  /// Asked whenever no call is under way. Connections stay open while it says no.
  void setGate(std::function<bool()> mayClose) { mayClose_ = std::move(mayClose); }

  /// Ends it now.
  void cutOff();

 private:
  void advance();
  void stopConnecting();

  CallRuntime& node_;
  Engine& engine_;
  Peers& peers_;
  stock::StockPeers& stock_;
  const std::vector<std::unique_ptr<NodeService>>& services_;
  bool closing_ = false;
  Status outcome_;
  std::function<bool()> mayClose_;
  std::vector<Rc<Operation>> watchers_;
  Calling<Job, Drain, &Drain::advance> job_{*this};
  Calling<Timer, Drain, &Drain::cutOff> timer_{*this};
};

}  // namespace errand::detail
