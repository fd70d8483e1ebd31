#pragma once

#include <errand/rpc/client/channel.h>
#include <errand/rpc/client/destinations.h>
#include <errand/rpc/client/promise_route.h>
#include <errand/rpc/client/reference.h>
#include <errand/rpc/message/metadata_codec.h>
#include <errand/rpc/message/wire.h>
#include <errand/rpc/runtime/call_notes.h>
#include <errand/transport/base/invariant.h>

#include <memory>
#include <optional>

namespace errand::detail {

/// The caller's side of one call, from its first parameter to the last use of its results. It knows no
/// protocol: a route finds it a Channel, and the channel's Carrier takes it from there. Sending is in
/// call_sending.cpp, and ending in call_ending.cpp.
class OutgoingCall final : public Operation, public Listed<Channel>, Timer, PayloadSource::Listener {
 public:
  enum class State : uint8_t {
    Draft,      ///< The user is filling in its parameters.
    Queued,     ///< A route has it. It comes back here when an attempt fails and may be made again.
    Sent,       ///< A carrier has it.
    Receiving,  ///< Its reply has come, and the results are arriving.
    Stopping,   ///< Its outcome is settled, and whatever works for it is being told.
    Recalling,  ///< It waits until the user's memory is out of use.
    Done,
  };

  static Rc<Operation> make(Reference& reference, const MethodInfo& method);
  explicit OutgoingCall(CallRuntime& node) : Operation(&node) { markAsCall(); }

  State state() const { return state_; }

  // From the user.

  Reference& reference() const { return *reference_; }
  /// Until it is sent, and then for a carrier within `start` or with a loan.
  BuiltMessage& params() const { return *params_; }
  void setTimeout(Duration timeout) {
    timeout_ = timeout > Duration(0) ? timeout : kExpired;
    if (isUnlikely(extras_ != nullptr)) extras_->deadline.reset();
  }
  void setDeadline(TimePoint deadline) { extras().deadline = deadline; }
  Metadata& metadata() { return notes_.info.metadata; }
  void setBalanceKey(uint64_t hash) { extras().balanceKey = hash; }
  void addDestination(Draft::Selector selector, BulkData destination);

  void send(CallKind kind);
  [[gnu::cold, gnu::noinline]] void cancel(const Error& why, Urgency urgency) override;

  ReceivedMessage& results() { return results_; }
  TimePoint deadline() const { return Timer::due(); }
  Pending<void> deliveryEvent();
  Rc<Reference> promise(FieldPath path);
  /// Of a monitor that has succeeded.
  ActorEnd actorEnd() const;

  // From routes.

  const MethodInfo& method() const { return *method_; }
  CallKind kind() const { return kind_; }
  bool isMonitor() const { return kind_ == CallKind::Monitor; }
  uint64_t sizeBytes() const { return sizeBytes_; }
  std::optional<uint64_t> balanceKey() const { return extras_ ? extras_->balanceKey : std::nullopt; }
  /// Of the last attempt, or null.
  Channel* lastChannel() const { return channel_.get(); }
  void setChannel(Channel& channel) {
    if (isUnlikely(static_cast<bool>(channel_))) return changeChannel(channel);
    std::construct_at(&channel_, &channel);
  }
  /// See CallRoute. It is the route of the call's own reference, or null.
  void setRetryOwner(CallRoute* route) { retryOwner_ = route; }
  /// A promise that has resolved holds its actor, and a monitor must not, so it moves on to where that leads.
  /// This may drop the promise.
  void leavePromise(CallRoute& resolution);
  /// Fails a call whose deadline has passed while it queued, and says whether it did.
  bool expireIfLate();
  /// Gives the call back to its retry owner, if it has one, and otherwise fails it.
  [[gnu::cold, gnu::noinline]] void failAttempt(const Error& error,
                                                Delivery delivery = Delivery::NotDelivered);
  [[gnu::cold]] void fail(const Error& error) { cancel(error, Urgency::Agreed); }
  /// Whether the user waits to hear of its delivery.
  bool awaitsDelivery() const { return extras_ && extras_->deliveryEvents; }
  /// Null unless it is Sent.
  Carrier* carrier() const { return state_ == State::Sent ? carrier_ : nullptr; }

  // For a retry owner that hedges. See call_hedging.cpp.

  bool mayBeHedged() const;
  /// A copy that is ready to be submitted, with the same retry owner; or null if none can be made. It lasts
  /// until either of the two is answered, or this one ends.
  Rc<OutgoingCall> makeHedge();
  bool hasHedge() const { return extras_ && extras_->hedge; }
  void dropHedge();
  /// Of a hedge: the call that it stands in for. Otherwise null.
  OutgoingCall* hedged() const { return extras_ ? extras_->hedged : nullptr; }
  /// Of a hedge: ends that call with this one's error.
  void passOnError(const Error& error);

  // What a carrier reads.

  /// The parameters if they are one segment and nothing more. Otherwise empty.
  Bytes smallParams() const { return smallParams_; }
  /// True if it surely is small and two-way, and has no metadata, chain or place in a stream.
  bool isBare() const { return isLikely(extras_ == nullptr) && token_ == 0 && notes_.info.metadata.empty(); }
  /// Writes the tokens of the serial actors that wait for it, at most kMaxChainBytes.
  void writeChain(ByteWriter& out) const;
  std::optional<wire::StreamPlace> streamPlace() const {
    return extras_ ? extras_->streamPlace : std::nullopt;
  }
  /// What its actor may take, as of `Loop::lastTime`. Centuries mean no limit.
  Duration timeAtActor() const {
    const bool unlimited = isUnlikely(extras_ != nullptr) && extras_->unlimitedAtActor;
    return unlimited ? kForever : Timer::due() - node().loop().lastTime();
  }
  /// What the carrier gave to `onStarted`.
  uint32_t id() const { return id_; }

  // From the carrier.

  void onStarted(Carrier& carrier, uint32_t id) {
    moveTo(State::Sent);
    carrier_ = &carrier;
    id_ = id;
  }
  /// Last in `start`: the carrier has copied the parameters, or has a loan of them.
  void onParamsTaken() {
    if (isUnlikely(extras_ != nullptr)) onParamsTakenWithExtras();
  }
  void onDelivered();
  /// Before the reply or the failure that it comes with.
  Metadata& replyMetadata() { return notes_.info.replyMetadata; }
  /// For results that `ReceivedMessage::isSmall`. A one-way call has empty ones as soon as it is admitted.
  void onReply(Bytes results);
  [[gnu::noinline]] void onReply(ArrivingMessage& results);
  /// The actor has answered with an error. With `ran` false, it admitted the call and then turned it away.
  [[gnu::cold, gnu::noinline]] void onErrorReply(const Error& error, bool ran);

 private:
  friend class ParamsLoan;
  friend class Survey;
  class DeliveryNote;

  /// What a small two-way call that succeeds does without. Every stage that is rare tests for this first.
  struct Extras {
    explicit Extras(BlockPool& from) : pool(from) {}
    BlockPool& pool;
    std::optional<Destinations> destinations;
    List<PromiseRoute> promises;
    List<ParamsLoan> loans;
    Rc<Operation> deliveryEvents;
    Rc<Operation> hedge;
    OutgoingCall* hedged = nullptr;
    bool isHedge = false;
    std::optional<uint64_t> balanceKey;
    std::optional<TimePoint> deadline;
    std::optional<wire::StreamPlace> streamPlace;
    uint64_t streamCostBytes = 0;
    Block inheritedChain;
    bool borrowsMemory = false;
    bool unlimitedAtActor = false;  // A one-way call's default timeout covers only its delivery.
    std::optional<Error> error;     // The first cause, which is what the user will be told.
  };
  struct DestroyExtras {
    [[gnu::noinline]] void operator()(Extras* extras) const { extras->pool.destroy(extras); }
  };

  static constexpr Duration kExpired{-1};

  static constexpr bool mayMove(State from, State to) {
    switch (to) {
      case State::Queued:
        return from == State::Draft || from == State::Sent;
      case State::Sent:
        return from == State::Queued;
      case State::Receiving:
        return from == State::Sent;
      case State::Stopping:
        return from != State::Draft && from != State::Stopping && from != State::Done;
      case State::Recalling:
        return from == State::Stopping;
      case State::Done:
        return from == State::Receiving || from == State::Recalling;
      default:
        return false;
    }
  }
  void moveTo(State next) {
    invariant(mayMove(state_, next));
    state_ = next;
  }

  CallRuntime& node() const { return *static_cast<CallRuntime*>(scheduler()); }
  [[gnu::noinline]] Extras& extras();
  Destinations* destinations() const {
    return extras_ && extras_->destinations ? &*extras_->destinations : nullptr;
  }
  Destinations& makeDestinations();
  bool hasLoans() const { return extras_ && !extras_->loans.empty(); }
  Status outcome() const { return extras_ && extras_->error ? Status(*extras_->error) : Status(); }
  std::string where() const { return channel_ ? channel_->where() : reference_->route().where(); }
  bool waitsFor(uint64_t token) const override { return token == token_; }
  bool wantedByOthers() const override;

  [[gnu::noinline]] static OutgoingCall* construct(CallRuntime& node);
  [[gnu::noinline]] void takeBuilder();
  [[gnu::noinline]] void changeChannel(Channel& channel) { channel_ = Rc(&channel); }

  // The stages of sending.
  // Those that give false have failed the call.
  bool setUpDeadline(const Inheritance* inherited);
  [[gnu::noinline]] bool setUpExactDeadline(TimePoint limit);
  Duration timeoutWithin(TimePoint limit, TimePoint now) const;
  void setTimes(TimePoint now, Duration timeout);
  bool intercept(const TraceContext* trace);
  bool seal();
  [[gnu::noinline]] bool sealLarge();
  [[gnu::noinline]] bool joinStream(Stream& stream);
  [[gnu::cold, gnu::noinline]] bool failUnsent(const Error& error);
  [[gnu::noinline]] void inheritChain(Bytes chain);
  [[gnu::noinline]] void onParamsTakenWithExtras();
  [[gnu::cold, gnu::noinline]] Error timedOut() const;
  [[gnu::cold, gnu::noinline]] void failBeforeStart();
  size_t unresolvedAncestors() const;

  // The stages of ending.
  [[gnu::noinline]] void onReplyWithExtras(Bytes results);
  void acceptSmallReply(Bytes results);
  template <class Results>
  void passOnReply(Results& results);
  Rc<OutgoingCall> takePlaceOfHedged();
  void onResultsHere();
  [[gnu::noinline]] bool awaitsMoreThanResults();
  [[gnu::noinline]] void windDown(const Error& why, Urgency urgency);
  void recallLoans(Urgency urgency);
  void onLoanEnded();
  void concludeIfMemoryIsFree();
  void conclude();
  void leaveRoute();
  [[gnu::noinline]] void concludeWithExtras();
  [[gnu::cold, gnu::noinline]] Error describeFailure();
  void scheduleInterceptors();
  void tellInterceptors();
  Rc<Reference> resolutionOf(const FieldPath& path);
  void announceDelivery(const Status& status);

  void dispose() override;
  [[gnu::cold, gnu::noinline]] void discard();
  void run() override { fail(timedOut()); }
  /// Of the results themselves, and then of all the destinations together.
  void onReceiveEnded(const Status& status) override;

  Rc<Reference> reference_;
  const MethodInfo* method_ = nullptr;
  BuiltMessage::Handle params_;
  Duration timeout_{};  // 0 if neither the user nor the schema has set one.
  Rc<Channel> channel_;
  CallRoute* retryOwner_ = nullptr;
  uint64_t token_ = 0;  // Not 0 if a serial actor waits for it.
  uint64_t sizeBytes_ = 0;
  CallMeter meter_;
  std::unique_ptr<Extras, DestroyExtras> extras_;
  ReceivedMessage results_;
  State state_ = State::Draft;
  CallKind kind_ = CallKind::TwoWay;
  Delivery delivery_ = Delivery::NotDelivered;  // The most that is known of any attempt.
  uint32_t id_ = 0;
  Carrier* carrier_ = nullptr;
  Bytes smallParams_;
  CallNotes notes_;
  Calling<Job, OutgoingCall, &OutgoingCall::tellInterceptors> resultJob_{*this};
};

}  // namespace errand::detail
