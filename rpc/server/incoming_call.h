#pragma once

#include <errand/rpc/message/built_message.h>
#include <errand/rpc/message/received_message.h>
#include <errand/rpc/message/wire.h>
#include <errand/rpc/runtime/call_notes.h>
#include <errand/rpc/server/responder.h>

#include <memory>
#include <optional>

namespace errand::detail {

/// The actor's side of one call, from its arrival until its Responder has the reply. It knows no protocol.
/// The way in is in call_admission.cpp, and the way out in call_answer.cpp.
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
  static Rc<IncomingCall> make(Responder& responder, const Head& head);
  explicit IncomingCall(CallRuntime& node) : MailboxEntry(node) {}

  State state() const { return state_; }
  uint32_t id() const { return id_; }
  uint64_t interfaceId() const { return interfaceId_; }
  uint16_t methodIndex() const { return methodIndex_; }
  CallKind kind() const { return kind_; }
  bool isMonitor() const { return kind_ == CallKind::Monitor; }
  uint64_t messageBytes() const { return messageBytes_; }
  Caller& caller() const { return responder_->caller(); }

  // From the carrier, while it is New.

  Metadata& metadata() { return notes_.info.metadata; }
  [[gnu::noinline]] void setChain(Bytes chain);
  [[gnu::noinline]] void setStreamPlace(const wire::StreamPlace& place, bool caughtUp);
  /// These admit it, after which it is answered exactly once; or refuse it, and take nothing. The first is
  /// for parameters that `ReceivedMessage::isSmall`.
  Status admit(Bytes params);
  [[gnu::noinline]] Status admit(ArrivingMessage& params);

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
  Metadata& replyMetadata() { return notes_.info.replyMetadata; }
  [[gnu::cold]] void fail(Error error) { extras().error = std::move(error); }
  /// It looks at the clock, so that a handler which never awaits sees its deadline pass.
  bool cancelled();
  const PeerIdentity& identity();

  // What `Responder::reply` reads.

  /// True if it surely is a two-way call that has succeeded, with small results or none, and no metadata.
  bool hasBareReply() const { return isLikely(extras_ == nullptr) && notes_.info.replyMetadata.empty(); }
  /// Null if it has succeeded.
  const Error* error() const { return extras_ && extras_->error ? &*extras_->error : nullptr; }
  /// Whether it has failed by being turned away, and so may be sent again.
  bool turnedAway() const { return extras_ && extras_->turnedAway; }
  /// Null if it has failed, is one-way, or never touched its results.
  BuiltMessage* sealedResults() const {
    return error() != nullptr || kind_ == CallKind::OneWay || !hasResults() ? nullptr : results_.get();
  }

  std::string_view name() const override { return info_ != nullptr ? info_->name : "a method"; }
  void start() override;

 private:
  friend class Survey;

  /// What a small two-way call that succeeds does without. Every stage that is rare tests for this first.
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
    std::optional<Error> error;
    bool caughtUp = false;
    bool granted = false;
    bool turnedAway = false;
    bool intercepted = false;  // Of a monitor.
  };
  struct DestroyExtras {
    [[gnu::noinline]] void operator()(Extras* extras) const {
      extras->call.node().loop().blocks().destroy(extras);
    }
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
  bool hasResults() const { return results_ && results_->begun(); }
  [[gnu::noinline]] void takeBuilder();
  uint64_t eagerCost() const { return sizeBytes + MemoryBudget::kOverheadBytes; }
  [[gnu::cold, gnu::noinline]] static Error noSuchMethod();

  // The stages of admission.
  [[gnu::noinline]] static IncomingCall* construct(CallRuntime& node);
  Status checkAdmission();
  Status findActor();
  [[gnu::noinline]] Status findActorWithExtras();
  Status findMethod(CallQueue& queue);
  [[gnu::cold, gnu::noinline]] Status checkRoomForMonitor() const;
  void enter();
  [[gnu::noinline]] void enterWithExtras();
  void reachActor();
  void serializeIfStreaming();
  void enterMailbox();
  void setMethod(const MethodTable::Method* method);
  [[gnu::noinline]] void claimMemory();
  void onMemoryGranted();
  void onParamsArrived(const Status& status);

  // The stages of running and answering.
  // Those that give false have failed the call.
  [[gnu::noinline]] bool checkMayStart();
  bool intercept(const MethodInfo& method);
  [[gnu::cold, gnu::noinline]] bool onIntercepted(const MethodInfo& method, const Error& why);
  [[gnu::cold, gnu::noinline]] void onException();
  [[gnu::cold, gnu::noinline]] void startMonitor();
  void advanceMonitor();
  void concludeHandler();
  [[gnu::noinline]] void concludeHandlerWithExtras();
  void leaveInterceptors(const Status& ending);
  void end();
  [[gnu::noinline]] void endWithExtras(Bytes small);
  void leaveResponder();
  void leaveBudget();
  void releaseParams();
  Bytes sealResults();
  [[gnu::noinline]] void sealLargeResults();
  [[gnu::noinline]] void checkReplyMetadata();
  Status outcome() const { return error() != nullptr ? Status(*error()) : Status(); }

  uint64_t methodKey() const override { return interfaceId_ + methodIndex_; }
  void rebind() override;
  ActorScope* actorScope() const override { return &cell().scope(); }
  void onTaskEnded() override;
  void run() override { interrupt(deadlinePassedAtActor()); }
  void dispose() override;
  [[gnu::cold, gnu::noinline]] void discard();

  Rc<Responder> responder_;
  Rc<CallQueue> queue_;
  // Null for a monitor, and while its actor has no object. The first is valid only until it starts.
  const MethodTable::Method* method_ = nullptr;
  const MethodInfo* info_ = nullptr;
  uint64_t interfaceId_ = 0;
  uint32_t id_ = 0;
  uint16_t methodIndex_ = 0;
  CallKind kind_ = CallKind::TwoWay;
  State state_ = State::New;
  uint64_t messageBytes_ = 0;
  CallMeter meter_;
  Task<> task_;
  CallNotes notes_;
  std::unique_ptr<Extras, DestroyExtras> extras_;
  ReceivedMessage params_;
  BuiltMessage::Handle results_;
};

}  // namespace errand::detail
