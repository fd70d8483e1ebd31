#pragma once

#include <errand/protocols/connection/connection.h>
#include <errand/protocols/connection/handshake_queue.h>

#include <map>

namespace errand::detail {

class StreamSwitch;

/// The messaging stack of one thread: its loop, transports, listeners and connections. Connections keep it
/// alive, so its owner must call `shutDown` before letting go.
class Engine final : public Counted {
 public:
  /// Throws if an option is bad, or the system refuses what is needed.
  Engine(const Options& options, std::unique_ptr<Environment> environment);

  Loop& loop() { return loop_; }
  Transports& transports() { return transports_; }
  const PeerFacts& facts() const { return facts_; }

  /// Null if there is no TLS.
  Tls* tls() const { return tls_.get(); }
  /// Also has each open connection judged again, and renewed if need be. If it fails, nothing has changed.
  Status setCredentials(const Credentials& credentials);
  /// The two halves of that, for engines that share their credentials. The first is safe from any thread.
  static Result<std::shared_ptr<Tls>> loadReplacement(bool hasTls, const Credentials& credentials);
  void useCredentials(const Credentials& credentials, std::shared_ptr<Tls> loaded);
  /// For connections that are not the engine's own.
  void onCredentialsChanged(std::function<void()> callback) { onCredentialsChanged_ = std::move(callback); }

  /// Null removes the handler.
  void setHandler(uint16_t id, MessageHandler* handler);
  const Inbox::Handlers& handlers() const { return handlers_; }

  /// Returns the address that is listened on, with the real port.
  Result<Address> listen(std::string_view address);
  /// Also drops the accepted connections that are still in their handshake.
  void stopListening();
  /// Called, before its first message, when an accepted connection opens. It runs no user code.
  void onAccepted(std::function<void(Connection&)> callback) { onAccepted_ = std::move(callback); }

  /// With a wanted incarnation, any other node at that address is Stale.
  Result<Rc<Connection>> connect(const Address& address, uint64_t wantedIncarnation = 0);
  /// A connection, already open, that receives what it sends.
  Rc<Connection> connectToSelf();

  // For the members of a group, which share one listener.
  /// Takes a stream that a listener accepted, and starts its handshake once there is room.
  void accept(Result<std::unique_ptr<ByteStream>> stream) { handshakes_.add(std::move(stream)); }
  /// A connection that needs no handshake, and is open at once.
  Result<Rc<Connection>> adopt(Agreement agreement, std::string peerName, bool dialled);
  /// Gives the route to another node at the same address, for a dialler that wanted that one; or 0.
  void setRouter(std::function<uint64_t(uint64_t incarnation)> router) { router_ = std::move(router); }
  /// Called when a dial is turned away, in case the group has new credentials that this member has yet to
  /// take.
  void setCredentialsUpdater(std::function<void()> update) { updateCredentials_ = std::move(update); }

  /// Those that are not closed, in no order.
  std::vector<Rc<Connection>> connections() const;
  size_t connectionCount() const { return connectionCount_; }
  /// Closed ones whose credit still bounds some memory. They count against `maxConnections`.
  void countLingering(int change) { lingeringCount_ += change; }

  /// Aborts every connection, and makes no more. Not from within a turn.
  void shutDown(const Error& why);

 private:
  friend class Connection;
  friend class Handshake;
  friend class Renewal;
  friend class StreamSwitch;

  ~Engine() override;
  Connection& add(std::string peerName, bool dialled);
  void startAccepted(std::unique_ptr<ByteStream> stream, bool inHostShare);
  Status checkRoom(std::string_view whose, bool inHostShare) const;
  Status checkRoomToAccept(bool inHostShare) const { return checkRoom("the peer", inHostShare); }
  Status checkMayContinue(const ByteVector& streamName) const;
  void onOpened(Connection& connection);
  void onClosed(Connection& connection);

  // These go at the end of the turn, since they may be in the middle of a call. Null is ignored.
  /// Closes it now.
  void bury(std::unique_ptr<Link> link);
  void bury(std::unique_ptr<Handshake> handshake);
  void emptyGraveyard();

  Loop loop_;
  Transports transports_;
  const PeerFacts facts_;
  std::shared_ptr<Tls> tls_;
  Inbox::Handlers handlers_;
  HandshakeQueue handshakes_;
  std::function<void(Connection&)> onAccepted_;
  std::function<uint64_t(uint64_t)> router_;
  std::function<void()> updateCredentials_;
  std::function<void()> onCredentialsChanged_;
  Status running_;
  std::map<ByteVector, StreamSwitch*> acceptedStreams_;  // By name, of the open connections with TLS.

  // Each connection in these lists has been retained once.
  List<Connection> greeting_;  // Accepted, and in their handshake; oldest first.
  List<Connection> connections_;
  List<Connection> closed_;
  size_t connectionCount_ = 0;
  size_t lingeringCount_ = 0;

  std::vector<std::unique_ptr<Link>> deadLinks_;
  std::vector<std::unique_ptr<Handshake>> deadHandshakes_;
  Calling<Job, Engine, &Engine::emptyGraveyard> graveyardJob_{*this};
};

}  // namespace errand::detail
