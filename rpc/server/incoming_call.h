#pragma once

#include <errand/rpc/message/built_message.h>
#include <errand/rpc/message/received_message.h>
#include <errand/rpc/server/responder.h>
#include <errand/rpc/message/wire.h>

#include <memory>
#include <optional>

namespace errand::detail {

/// The actor's side of one call, from its arrival until its Responder has the reply. It knows no protocol. The
/// way in is in call_admission.cpp, and the way out in call_answer.cpp.
class IncomingCall final : public MailboxEntry, public Counted, public Listed<IncomingCall>, Timer {
 public:
  enum class State : uint8_t {
    New,         ///< Its carrier is filling it in. Dropping it refuses it.
    Unassigned,  ///< It has been admitted, and waits to be told its actor.
    Waiting,     ///< It is in a mailbox, and its parameters may be arriving.
    Running,     ///< Its handler has started. For a monitor: it watches its actor.
    Ended,
  };

  struct Head {
    uint64_t interfaceId;
    /// What its carrier calls it.
    uint32_t id;
    uint16_t method;
    CallKind kind;
    /// Of its message.
    uint64_t sizeBytes;
    Duration timeout;
  };

  /// Its deadline counts from here.
  static Rc<IncomingCall> make(Responder& responder, const Head& head) {
    CallRuntime& node = responder.caller().node();
    return Rc(node.loop().blocks().make<IncomingCall>(node, responder, head));
  }
  IncomingCall(CallRuntime& node, Responder& responder, const Head& head);

  State state() const { return state_; }
  uint32_t id() const { return id_; }
  CallKind kind() const { return kind_; }
  bool isMonitor() const { return kind_ == CallKind::Monitor; }
  uint64_t messageBytes() const { return messageBytes_; }
  Caller& caller() const { return responder_->caller(); }

  // From the carrier, while it is New.

  CallNotes& notes() {
    if (!notes_) notes_ = node().notes().take();
    return *notes_;
  }
  void setChain(Bytes chain);
  void setStreamPlace(const wire::StreamPlace& place, bool caughtUp);
  /// Whether `admit` looks for the actor, or `assign` will.
  enum class Actor : uint8_t { Known, Promised };
  /// These admit it, after which it is answered exactly once; or refuse it, and take nothing. The first is for
  /// parameters that `ReceivedMessage::isSmall`.
  Status admit(Bytes params, Actor actor = Actor::Known);
  [[gnu::noinline]] Status admit(ArrivingMessage& params, Actor actor = Actor::Known);

  // From the carrier, later.

  /// Its responder now knows the actor.
  void assign();
  [[gnu::noinline]] void interrupt(const Error& why) override;
  void turnAway(const Error& why) override;
  /// A one-way call goes on.
  void onCallerGone(const Error& why);

  // From the handler.

  ReceivedMessage& params() { return params_; }
  BuiltMessage& results();
  void fail(Error error) { error_ = std::move(error); }
  /// It looks at the clock, so that a handler which never awaits sees its deadline pass.
  bool cancelled();
  const PeerIdentity& identity();

  // What `Responder::reply` reads.

  const std::optional<Error>& error() const { return error_; }
  /// Whether it has failed by being turned away, and so may be sent again.
  bool turnedAway() const { return extras_ && extras_->turnedAway; }
  /// Null if it has failed, is one-way, or never touched its results.
  BuiltMessage* sealedResults() const { return error_ ? nullptr : results_.get(); }
  /// The same if they are one segment and nothing more, and otherwise empty.
  Bytes smallResults() const { return smallResults_; }
  /// Null if there is none. It is within the limit.
  const Metadata* replyMetadata() const {
    return notes_ && !notes_->info.replyMetadata.empty() ? &notes_->info.replyMetadata : nullptr;
  }

  std::string_view name() const override { return method_.info != nullptr ? method_.info->name : "a method"; }
  void start() override;

 private:
  friend class Survey;

  /// What most calls do without.
  struct Extras final : MemoryBudget::Claim, PayloadSource::Listener, Job {
    explicit Extras(IncomingCall& owner) : call(owner) {}
    bool fitsItsActor() const override { return call.cell().hasRoomToFetch(sizeBytes); }
    void onGranted() override { call.onMemoryGranted(); }
    void onReceiveEnded(const Status& status) override { call.onParamsArrived(status); }
    void run() override { call.advanceMonitor(); }

    IncomingCall& call;
    Block chain;
    std::optional<wire::StreamPlace> streamPlace;
    std::shared_ptr<const PeerIdentity> identity;  // Once it has been asked for.
    bool caughtUp = false;
    bool granted = false;
    bool turnedAway = false;
    bool intercepted = false;  // Of a monitor.
  };
  struct DestroyExtras {
    [[gnu::noinline]] void operator()(Extras* extras) const { extras->call.node().loop().blocks().destroy(extras); }
  };

  static constexpr bool mayMove(State from, State to) {
    return to == State::Ended ? from != State::New && from != State::Ended
                              : from < to && (to != State::Unassigned || from == State::New);
  }
  void moveTo(State next) {
    invariant(mayMove(state_, next));
    state_ = next;
  }

  CallRuntime& node() const { return static_cast<CallRuntime&>(scheduler()); }
  /// Only once it is Waiting.
  ActorCell& cell() const { return queue_->cell(); }
  [[gnu::noinline]] Extras& extras();
  uint64_t eagerCost() const { return sizeBytes + MemoryBudget::kOverheadBytes; }
  [[gnu::cold, gnu::noinline]] static Error noSuchMethod();

  // The stages of admission.
  Status checkAdmission(Actor actor);
  Status findActor();
  [[gnu::cold, gnu::noinline]] Status checkRoomForMonitor() const;
  void enter();
  void enterMailbox();
void chooseConcurrency();
  [[gnu::noinline]] void claimMemory();
  void onMemoryGranted();
  void onParamsArrived(const Status& status);

  // The stages of running and answering.
  [[gnu::noinline]] bool joinStream();
  [[gnu::noinline]] bool intercept();
  [[gnu::cold, gnu::noinline]] void onException();
  [[gnu::cold, gnu::noinline]] void startMonitor();
  void advanceMonitor();
  void concludeHandler();
  void end();
  [[gnu::noinline]] void endExtras();
  void sealResults();
  [[gnu::noinline]] void checkReplyMetadata();

  uint64_t methodKey() const override { return interfaceId_ + methodIndex_; }
  void rebind() override;
  ActorScope* actorScope() const override { return &cell().scope(); }
  void onTaskEnded() override;
  void run() override { interrupt(deadlinePassedAtActor()); }
  void dispose() override;

  const Rc<Responder> responder_;
  Rc<CallQueue> queue_;
  BoundMethod method_;
  const uint64_t interfaceId_;
  const uint32_t id_;
  const uint16_t methodIndex_;
  const CallKind kind_;
  State state_ = State::New;
  const uint64_t messageBytes_;
  CallMeter meter_;
  std::optional<Error> error_;
  Task<> task_;
  Rc<CallNotes> notes_;
  std::unique_ptr<Extras, DestroyExtras> extras_;
  ReceivedMessage params_;
  BuiltMessage::Handle results_;
  Bytes smallResults_;
};

}  // namespace errand::detail
