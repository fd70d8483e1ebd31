#pragma once

#include <errand/protocols/connection/connection.h>
#include <errand/protocols/messaging/kept.h>

namespace errand::detail {

class WorkerCore;

/// What an Endpoint is. It keeps itself alive, listed in its worker, until its connection closes.
class Peer final : public Counted, public Listed<Peer>, Connection::Observer, Kept::Queue {
 public:
  Peer(WorkerCore& core, Connection& connection, uint64_t id);

  /// Only while the connection is not closed.
  static Peer& of(const Connection& connection) { return *static_cast<Peer*>(connection.observer()); }
  /// Throws if the endpoint is empty.
  static Peer& of(const Endpoint& endpoint) {
    if (!endpoint) [[unlikely]]
      raiseMisuse("this endpoint is empty");
    return static_cast<Peer&>(*endpoint.peer_);
  }
  Endpoint endpoint() {
    Endpoint endpoint;
    endpoint.peer_ = Rc<Counted>(this);
    return endpoint;
  }

  WorkerCore& core() const { return core_; }
  Connection& connection() const { return *connection_; }
  uint64_t id() const { return id_; }
  const std::string& name() const { return connection_->peerName(); }

  /// Whether new operations may send, and if not, why.
  bool canSend() const { return canSend_ && connection_->trust() && !home_->inForkedChild(); }
  Error whyNotSend() const;
  /// Has the flight cancelled, with Urgency::Now, when the connection closes. That must not have happened.
  void track(Flight& flight) {
    flight.Listed<Flight>::unlink();
    flights_.pushBack(flight);
  }

  /// Runs the worker's accept callback, if this peer is owed one.
  void announce() {
    if (announceJob_.linked()) [[unlikely]]
      announceNow();
  }
  void announceSoon();

  Future<Message> pull();
  void onPushed(Arrival& arrival);
  size_t waitingPulls() const { return waitingPulls_; }

  /// Kept messages that only the connection's credit bounds. While there are any, it counts against
  /// `maxConnections` even after it has closed.
  void countKeptOnCredit(int change);

  Future<> opened();
  Future<> close();
  /// A copy, whose send had been reported as a success, has failed.
  void onCopyFailed(const Error& error);
  /// The bytes of `SendOptions::copy` that are under way.
  uint64_t& copiedBytes() { return copiedBytes_; }

 private:
  class Pull;
  struct Barrier final : Send {
    void onStarted() override { started = true; }
    void onFinished(const Status&) override {}
    bool started = false;
  };

  ~Peer() override;
  void onOpen() override;
  void onClosed(const Error& error) override;
  void onRefused(const Error& error, uint64_t message, uint32_t label) override;
  bool awaitsPeer() const override { return !flights_.empty(); }
  bool delaysClose() const override;
  void discard(Kept& kept) override;
  [[gnu::noinline]] void announceNow();
  Future<> awaitIn(List<Flight>& list);
  Status closingResult() const;

  WorkerCore& core_;
  const Rc<Home> home_;
  const Rc<Connection> connection_;
  const uint64_t id_;
  bool canSend_ = true;
  bool lostCopy_ = false;
  bool lingers_ = false;
  uint64_t keptOnCredit_ = 0;
  uint64_t copiedBytes_ = 0;
  List<Flight> flights_;
  List<Flight> awaitingOpen_;
  List<Flight> awaitingClose_;
  List<Kept> pushed_;  // Owned.
  List<Pull> pulls_;
  size_t waitingPulls_ = 0;
  Barrier barrier_;
  Calling<Job, Peer, &Peer::announceNow> announceJob_{*this};
};

}  // namespace errand::detail
