#pragma once

#include <errand/rpc/session/peers.h>

#include <map>

namespace errand::detail::stock {

class Bootstrap;
class Connection;

/// A node's ports and connections that speak Cap'n Proto's own RPC (docs/capnp-rpc.md).
class StockPeers : Immovable {
 public:
  StockPeers(Engine& engine, Peers& native);
  ~StockPeers();

  Engine& engine() const { return engine_; }
  Directory& directory() const { return native_.directory(); }
  MemoryBudget& budget() const { return native_.budget(); }
  DialBackoff& backoff() const { return native_.backoff(); }

  /// Gives the address as `connect` takes it, with the real port.
  Result<std::string> listen(std::string_view text);
  /// These lead to the bootstrap capability there.
  Rc<PeerChannel> channelTo(const Address& address);
  AnyRef connect(const Address& address);

  size_t connectionCount() const { return connectionCount_; }
  /// Of those that are open.
  std::vector<ConnectionInfo> connections() const;
  std::vector<PeerStatistics> statistics() const;
  void addTo(Gauges& gauges) const;

  /// Also drops the accepted connections whose peers have not spoken.
  void stopListening();
  /// From now on no connection is made. Those that exist end, once their peers have read their replies.
  void close(const Error& why);
  /// The same, at once.
  void cutOff(const Error& why);

  // From channels and connections.
  Status checkMayDial() const { return open_ ? checkRoom("this node") : open_; }
  Connection& add(std::string peerName);
  void onGreeted(Connection& connection);
  void forget(Connection& connection);
  void forgetBootstrap(const std::string& name) { bootstraps_.erase(name); }

 private:
  Bootstrap& bootstrapOf(const Address& address);
  void accept(Result<std::unique_ptr<ByteStream>> stream, const std::string& actor);
  Status checkRoom(std::string_view whose) const;
  std::vector<Rc<Connection>> all() const;

  Engine& engine_;
  Peers& native_;
  std::vector<std::unique_ptr<Acceptor>> acceptors_;
  List<Connection> connections_;
  List<Connection> silent_;  // Accepted and not greeted, oldest first.
  size_t connectionCount_ = 0;
  size_t silentCount_ = 0;
  std::map<std::string, Bootstrap*> bootstraps_;
  Status open_;
};

}  // namespace errand::detail::stock
