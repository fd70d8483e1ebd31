#pragma once

#include <errand/protocols/connection/handshake.h>
#include <errand/protocols/receive/inbox.h>
#include <errand/protocols/send/outbox.h>

#include <array>

namespace errand::detail {

class Engine;
class Renewal;

/// One peer, from dialling or accepting to its end. Messages can be sent at once, and wait until it is open.
class Connection final : LinkSink, public Counted, public Listed<Connection>, ConnectionControl {
 public:
  enum class State : uint8_t { Opening, Open, Closing, Closed };

  /// What a connection carries. Each use has an observer of its own.
  enum class Use : uint8_t { Calls, Messaging };

  /// These run no user code.
  class Observer {
   public:
    virtual void onOpen() {}
    /// Once, after every Send has finished and every PayloadReceive that needed the peer has ended.
    virtual void onClosed(const Error& error) = 0;
    /// The peer refused a message that has no Send, or whose Send had finished. See `Arrival::refuse`.
    /// Returns whether it was this observer's.
    virtual bool onRefused(const Error& /*error*/, uint64_t /*message*/, uint32_t /*label*/) { return false; }
    /// It cannot be renewed, since its address now leads to another node, as behind a load balancer. This
    /// comes after each attempt.
    virtual void onSuperseded() {}
    /// Whether the observer expects something of the peer. It calls `watchPeer` when that starts.
    virtual bool awaitsPeer() const { return false; }
    /// Whether `close` should wait for work of the observer's. It calls `onQuieter` when that ends.
    virtual bool delaysClose() const { return false; }

   protected:
    ~Observer() = default;
  };

  State state() const { return state_; }
  bool dialled() const { return dialled_; }
  /// The address that was dialled, or that the peer came from.
  const std::string& peerName() const { return peerName_; }
  /// These are empty until it is open.
  const PeerFacts& peer() const { return agreement_.peer; }
  const PeerIdentity& identity() const { return agreement_.identity; }
  /// A copy of that, which a renewal leaves as it is.
  const std::shared_ptr<const PeerIdentity>& lastingIdentity();
  const std::string& transport() const { return agreement_.transport; }
  const Address& localAddress() const { return agreement_.localAddress; }
  const Address& peerAddress() const { return agreement_.peerAddress; }
  /// Fails once either side has withdrawn the other's credentials, and no new ones have come in their place.
  /// No new work may then start in either direction.
  const Status& trust() const { return trust_; }
  /// Why no better transport is in use, and any fallback within this one.
  std::string transportReason() const;
  std::string transportPath() const { return agreement_.upgrade ? agreement_.upgrade->path() : ""; }
  /// Why it closed.
  const Status& status() const { return status_; }
  /// What it waits for, while it opens.
  std::string describeOpening() const { return handshake_ ? handshake_->describe() : ""; }
  /// While it opens: whether the node that was wanted has answered.
  bool identified() const { return handshake_ && handshake_->identified(); }

  /// Only from when it opens until it closes.
  Link& link() { return writer_.link(); }
  /// See Link::expectFrame.
  void expectToSend() const { writer_.expectFrame(); }
  Outbox& outbox() { return outbox_; }
  const Inbox& inbox() const { return inbox_; }
  const Receipts& receipts() const { return writer_.receipts(); }
  /// Tells the sender of a message that was admitted, and that awaited no ack, that it is refused after
  /// all.
  void refuseAdmitted(uint64_t message, const Error& why) {
    writer_.sendNotice(wire::Kind::Refuse, message, 0, why);
  }
  Observer* observer(Use use = Use::Calls) const { return observers_[static_cast<size_t>(use)]; }
  void setObserver(Observer* observer, Use use = Use::Calls) {
    observers_[static_cast<size_t>(use)] = observer;
  }

  void watchPeer() override {
    if (!heartbeat_.running()) startHeartbeat();
  }

  void onQuieter() override;
  /// Asks the peer for a sign of life, which shows in `framesHeard`.
  void ping() { writer_.ping(); }
  uint64_t framesHeard() const { return framesHeard_; }

  /// Lets what is under way finish, says goodbye, and closes. All that takes at most the grace time.
  void close();
  /// Closes now, with a goodbye if there is room for one.
  void abort(const Error& error);
  /// Closes now, with no word to the peer.
  void fail(const Error& error) override { finish(error, false); }

 private:
  friend class Engine;
  friend class Renewal;
  friend class StreamSwitch;

  /// Watches the stream of a connection that another link carries: its end is the peer's.
  class ControlSocket final : public LinkSink {
   public:
    explicit ControlSocket(Connection& connection) : connection_(connection) {}
    void onFrame(FrameTag tag, Bytes) override;
    void onRoom() override {}
    void onLinkFailed(const Error& error) override;

   private:
    Connection& connection_;
  };

  Connection(Engine& engine, std::string peerName, bool dialled);
  ~Connection() override;

  Handshake& startHandshake();
  void open(Agreement agreement);
  void passOn(Agreement agreement);
  void finish(const Error& error, bool peerSaidGoodbye);

  void onFrame(FrameTag tag, Bytes frame) override;
  MutableBytes destinationOf(Bytes head, size_t offset) override;
  void onChunk(Bytes head, size_t offset, Bytes piece) override;
  void onRoom() override { outbox_.onRoom(); }
  void onLinkFailed(const Error& error) override;
  void onStreamLost(const Error& error);
  [[gnu::always_inline]] inline void dispatch(FrameTag tag, size_t headerBytes, Bytes body);
  [[gnu::cold, gnu::noinline]] void divert(FrameTag tag, Bytes frame);
  void onDeferredFrame(FrameTag tag, Bytes frame);
  bool deferBehindOthers(FrameTag tag, Bytes frame);
  [[gnu::cold, gnu::noinline]] void onOutOfMemory();
  [[gnu::noinline]] bool onOtherFrame(FrameTag tag, Bytes frame);
  bool onNotice(wire::Kind kind, const wire::Notice& notice, const Status& status);
  [[gnu::cold, gnu::noinline]] void onViolation(FrameTag tag);

  [[gnu::noinline]] void startHeartbeat();
  void onHeartbeat();
  void tellObservers(void (Observer::*event)());
  bool anyObserver(bool (Observer::*question)() const) const;
  bool closeIsDelayed() const { return anyObserver(&Observer::delaysClose); }
  void sayGoodbyeIfQuiet();
  void sayGoodbye(const Error& why);
  void awaitGoodbye();
  void onGraceOver();

  const Rc<Engine> engine_;
  Loop& loop_;
  State state_ = State::Opening;
  uint64_t framesHeard_ = 0;
  uint64_t framesAtBeat_ = 0;
  bool saidGoodbye_ = false;
  bool diverts_ = false;      // Messages are dropped after a goodbye, and may be deferred by a Renewal.
  bool dispatching_ = false;  // A handler has a message that is not yet counted as acked.
  const bool dialled_;
  Status trust_;
  int silentBeats_ = 0;
  std::array<Observer*, 2> observers_ = {};
  const std::string peerName_;
  LinkWriter writer_;
  Outbox outbox_;
  Inbox inbox_;
  Calling<Timer, Connection, &Connection::onHeartbeat> heartbeat_{*this};
  Calling<Timer, Connection, &Connection::onGraceOver> grace_{*this};
  Calling<Job, Connection, &Connection::sayGoodbyeIfQuiet> goodbyeJob_{*this};

  std::unique_ptr<Handshake> handshake_;
  Agreement agreement_;
  std::shared_ptr<const PeerIdentity> lastingIdentity_;
  ControlSocket controlSocket_{*this};
  Status status_;
  std::unique_ptr<Renewal> renewal_;  // If it opened with TLS.
};

}  // namespace errand::detail
