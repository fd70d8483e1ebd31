#pragma once

#include <errand/protocols/connection/engine.h>
#include <errand/protocols/messaging/active_messages.h>
#include <errand/protocols/messaging/peer.h>
#include <errand/protocols/messaging/tags.h>
#include <errand/protocols/messaging/wire.h>

#include <unordered_map>

namespace errand::detail {

/// What a Messenger is: messaging on the connections of an engine. It is part of a scheduler, a worker's or a
/// node's, so whatever refers to it retains that.
class MessengerCore final : Immovable {
 public:
  struct Callbacks {
    std::function<void(const Endpoint&)> onAccept;
    Messenger::ErrorCallback onClose;
    Messenger::ErrorCallback onLoss;
  };
  /// Remote memory, which is built on this.
  class Extension {
   public:
    virtual bool busyWith(const Peer& peer) const = 0;
    virtual void onOpen(const Peer& peer) = 0;
    virtual void onClosed(const Peer& peer, const Error& error) = 0;
    virtual void addTo(WorkerGauges& gauges) const = 0;

   protected:
    ~Extension() = default;
  };

  /// `owner` is "worker" or "node", for errors.
  MessengerCore(Scheduler& scheduler, Engine& engine, const char* owner);
  ~MessengerCore();

  Scheduler& scheduler() const { return scheduler_; }
  Loop& loop() const { return loop_; }
  Engine& engine() const { return engine_; }
  ActiveMessages& activeMessages() { return activeMessages_; }
  Tags& tags() { return tags_; }
  Callbacks& callbacks() { return callbacks_; }
  Extension& extension() const { return *extension_; }
  void setExtension(Extension& extension) { extension_ = &extension; }

  /// Makes the peer at its first use. The connection must not be closed.
  Peer& peerOf(Connection& connection);
  /// The same for the program, which thereby invites that peer's messages.
  Endpoint open(Connection& connection);
  /// The sender of a message. If that may not send any, it refuses the message and returns null.
  Peer* admit(Arrival& arrival) {
    Peer* peer = Peer::of(arrival.connection);
    return isLikely(peer != nullptr && peer->invited() && arrival.connection.trust()) ? peer
                                                                                      : admitFirst(arrival);
  }
  /// Those that have not closed.
  const List<Peer>& peers() const { return peers_; }
  /// Null once it has closed and nothing refers to it.
  Peer* findPeer(uint64_t id) const;
  void forgetPeer(uint64_t id) { peersById_.erase(id); }
  /// Has an operation that depends on no peer cancelled by `cancelOperations`, which must be still to come.
  void track(MessagingOperation& operation) { operation.trackIn(operations_); }

  UnexpectedTotals& unexpectedTotals() { return unexpectedTotals_; }
  uint64_t& openSends() { return openSends_; }
  WorkerGauges gauges() const;
  bool hasRoomToWait(size_t waitingReceives) const { return waitingReceives < maxWaitingReceives_; }
  [[gnu::cold]] Error noRoomToWait() const;
  /// Puts a header where its sender cannot change it, until the next call.
  Bytes copyHeader(Bytes header) {
    copyBytes(header_, header);
    return {header_, header.size()};
  }

  /// Runs the callback now.
  void reportAccept(const Endpoint& endpoint);
  /// These run no user code, but queue it.
  void reportClose(const Endpoint& endpoint, const Error& error);
  void reportLoss(const Endpoint& endpoint, const Error& error);

  // The owner shuts down in these steps.
  /// No handler runs after this, and no receive is posted.
  void beginEnding() { ending_ = true; }
  bool ending() const { return ending_; }
  [[gnu::cold]] Error destroyedError() const;
  /// Once the connections have closed: ends the remaining operations, and runs the jobs that this leads to.
  void cancelOperations();
  /// Last: drops the messages, handlers and callbacks, which may retain the scheduler.
  void clear();

 private:
  [[gnu::noinline]] Peer* admitFirst(Arrival& arrival);
  void report(Messenger::ErrorCallback Callbacks::*which, const Endpoint& endpoint, const Error& error);

  Scheduler& scheduler_;
  Loop& loop_;
  Engine& engine_;
  const char* const owner_;
  const uint64_t maxWaitingReceives_;
  bool ending_ = false;
  ActiveMessages activeMessages_{*this};
  Tags tags_{*this};
  Extension* extension_ = nullptr;
  Callbacks callbacks_;
  List<Peer> peers_;
  std::unordered_map<uint64_t, Peer*> peersById_;
  List<MessagingOperation> operations_;
  uint64_t lastPeerId_ = 0;
  uint64_t openSends_ = 0;
  UnexpectedTotals unexpectedTotals_;
  alignas(8) std::byte header_[wire::kMaxHeaderBytes];
};

}  // namespace errand::detail
