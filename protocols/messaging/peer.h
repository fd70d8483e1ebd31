#pragma once

#include <errand/protocols/connection/connection.h>
#include <errand/protocols/messaging/unexpected_message.h>

namespace errand::detail {

class MessengerCore;

/// What an Endpoint is. It keeps itself alive, listed in its worker, until its connection closes.
class Peer final : public Counted, public Listed<Peer>, Connection::Observer, UnexpectedMessage::Queue {
 public:
  Peer(MessengerCore& core, Connection& connection, uint64_t id);

  /// Null if the connection has carried no messaging, or has closed.
  static Peer* of(const Connection& connection) {
    return static_cast<Peer*>(connection.observer(Connection::Use::Messaging));
  }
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

  MessengerCore& core() const { return core_; }
  Scheduler& scheduler() const { return *scheduler_; }
  Connection& connection() const { return *connection_; }
  uint64_t id() const { return id_; }
  const std::string& name() const { return connection_->peerName(); }

  /// Whether it may send messages: it dialled, or the program has asked for its endpoint.
  bool invited() const { return invited_; }
  void invite() { invited_ = true; }

  /// Whether new operations may send, and if not, why.
  bool canSend() const { return canSend_ && connection_->trust() && !scheduler_->inForkedChild(); }
  Error whyNotSend() const;
  /// Has the operation cancelled, with Urgency::Now, when the connection closes. That must not have happened.
  void track(MessagingOperation& operation) { operation.trackIn(operations_); }
  size_t openOperations() const {
    return sizeOf(operations_) + sizeOf(awaitingOpen_) + sizeOf(awaitingClose_);
  }

  /// Runs the worker's accept callback, if this peer is owed one.
  void announce() {
    if (announceJob_.linked()) [[unlikely]]
      announceNow();
  }

  Future<Message> pull();
  void onPushed(Arrival& arrival);
  size_t waitingPulls() const { return waitingPulls_; }

  /// Unexpected messages that only the connection's credit bounds. While there are any, it counts against
  /// `maxConnections` even after it has closed.
  void countOnCredit(int change);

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
  bool onRefused(const Error& error, uint64_t message, uint32_t label) override;
  bool awaitsPeer() const override { return !operations_.empty(); }
  bool delaysClose() const override;
  void discard(UnexpectedMessage& unexpected) override;
  [[gnu::noinline]] void announceNow();
  Future<> awaitIn(List<MessagingOperation>& list);
  Status closingResult() const;

  MessengerCore& core_;
  const Rc<Scheduler> scheduler_;
  const Rc<Connection> connection_;
  const uint64_t id_;
  bool invited_;
  bool canSend_ = true;
  bool lostCopy_ = false;
  bool lingers_ = false;
  uint64_t onCredit_ = 0;
  uint64_t copiedBytes_ = 0;
  List<MessagingOperation> operations_;
  List<MessagingOperation> awaitingOpen_;
  List<MessagingOperation> awaitingClose_;
  List<UnexpectedMessage> pushed_;  // Owned.
  List<Pull> pulls_;
  size_t waitingPulls_ = 0;
  Barrier barrier_;
  Calling<Job, Peer, &Peer::announceNow> announceJob_{*this};
};

}  // namespace errand::detail
