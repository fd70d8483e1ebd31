#pragma once

#include <errand/rpc/client/channel.h>
#include <errand/rpc/client/destinations.h>
#include <errand/rpc/client/promise_route.h>
#include <errand/rpc/client/reference.h>
#include <errand/rpc/message/wire.h>
#include <errand/transport/base/invariant.h>
#include <errand/rpc/message/metadata_codec.h>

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

  OutgoingCall(CallRuntime& node, Reference& reference, const MethodInfo& method)
      : Operation(&node), reference_(&reference), method_(&method), params_(node.newMessage(reference.route().sizeHint())) {
    markAsCall();
  }

  State state() const { return state_; }

  // From the user.

  Reference& reference() const { return *reference_; }
  /// Until it is sent, and then for a carrier within `start` or with a loan.
  BuiltMessage& params() const { return *params_; }
  void setTimeout(Duration timeout) {
    timeout_ = std::max(timeout, Duration(0));
    if (isUnlikely(extras_ != nullptr)) extras_->deadline.reset();
  }
  void setDeadline(TimePoint deadline) { extras().deadline = deadline; }
  CallNotes& notes() {
    if (!notes_) notes_ = node().notes().take();
    return *notes_;
  }
  void setBalanceKey(uint64_t hash) { extras().balanceKey = hash; }
  void addDestination(Draft::Selector selector, MutableBytes destination);

  void send(CallKind kind);
  [[gnu::cold, gnu::noinline]] void cancel(const Error& why, Urgency urgency) override;

  ReceivedMessage& results() { return results_; }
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
  void setChannel(Channel& channel) { channel_ = Rc(&channel); }
  /// See CallRoute. It is the route of the call's own reference, or null.
  void setRetryOwner(CallRoute* route) { retryOwner_ = route; }
  /// Fails a call whose deadline has passed while it queued, and says whether it did.
  bool expireIfLate();
  /// Gives the call back to its retry owner, if it has one, and otherwise fails it.
  [[gnu::cold, gnu::noinline]] void failAttempt(const Error& error, Delivery delivery);
  void fail(const Error& error) { cancel(error, Urgency::Agreed); }
  /// Null unless it is Sent.
  Carrier* carrier() const { return state_ == State::Sent ? carrier_ : nullptr; }

  // What a carrier reads.

  /// The parameters if they are one segment and nothing more. Otherwise empty.
  Bytes smallParams() const { return {smallParams_, isLikely(smallParams_ != nullptr) ? sizeBytes_ : 0}; }
  /// False if it surely has no metadata, chain or place in a stream.
  bool mayHaveFields() const { return token_ != 0 || extras_ || metadata() != nullptr; }
  /// Null if there is none.
  const Metadata* metadata() const { return notes_ && !notes_->info.metadata.empty() ? &notes_->info.metadata : nullptr; }
  /// Writes the tokens of the serial actors that wait for it, at most kMaxChainBytes.
  void writeChain(ByteWriter& out) const;
  std::optional<wire::StreamPlace> streamPlace() const { return extras_ ? extras_->streamPlace : std::nullopt; }
  /// What its actor may take, as of `Loop::lastTime`.
  Duration timeAtActor() const {
    return isLikely(timedAtActor_) && isLikely(deadline_ != kNever) ? deadline_ - node().loop().lastTime() : kForever;
  }
  /// What the carrier gave to `onStarted`.
  uint32_t id() const { return id_; }

  // From the carrier.

  void onStarted(Carrier& carrier, uint32_t id) {
    moveTo(State::Sent);
    // What came with the failure of an earlier attempt is no part of this one's reply.
    if (notes_) MetadataAccess::clear(notes_->info.replyMetadata);
    carrier_ = &carrier;
    id_ = id;
  }
  /// Last in `start`: the carrier has copied the parameters, or has a loan of them.
  void onParamsTaken() {
    if (isUnlikely(extras_ != nullptr)) return onParamsTakenWithExtras();
    if (retryOwner_ == nullptr) params_.reset();
  }
  void onDelivered();
  /// Before the reply or the failure that it comes with.
  Metadata& replyMetadata() { return notes().info.replyMetadata; }
  /// For results that `ReceivedMessage::isSmall`. A one-way call has empty ones as soon as it is admitted.
  void onReply(Bytes results);
  [[gnu::noinline]] void onReply(ArrivingMessage& results);
  /// The actor has answered with an error. With `ran` false, it admitted the call and then turned it away.
  [[gnu::cold, gnu::noinline]] void onErrorReply(const Error& error, bool ran);

 private:
  friend class ParamsLoan;
  friend class Survey;
  class DeliveryNote;

  /// What most calls do without.
  struct Extras {
    explicit Extras(BlockPool& from) : pool(from) {}
    BlockPool& pool;
    std::optional<Destinations> destinations;
    List<PromiseRoute> promises;
    List<ParamsLoan> loans;
    Rc<Operation> deliveryEvents;
    std::optional<uint64_t> balanceKey;
    std::optional<TimePoint> deadline;
    std::optional<wire::StreamPlace> streamPlace;
    uint64_t streamCostBytes = 0;
    Block inheritedChain;
    bool borrowsMemory = false;
  };
  struct DestroyExtras {
    [[gnu::noinline]] void operator()(Extras* extras) const { extras->pool.destroy(extras); }
  };

  static constexpr Duration kNoTimeoutSet = Duration::min();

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
  Destinations* destinations() const { return extras_ && extras_->destinations ? &*extras_->destinations : nullptr; }
  bool hasLoans() const { return extras_ && !extras_->loans.empty(); }
  std::string where() const { return channel_ ? channel_->where() : reference_->route().where(); }
  bool waitsFor(uint64_t token) const override { return token == token_; }
  bool wantedByOthers() const override;

  // The stages of sending.
  Status prepare(const Inheritance* inherited);
  Status setUpDeadline(const Inheritance* inherited);
  [[gnu::noinline]] Status intercept();
  [[gnu::noinline]] Status sealLargeParams();
  [[gnu::noinline]] Status joinStream(Stream& stream);
  [[gnu::noinline]] void inheritChain(Bytes chain);
  [[gnu::noinline]] void onParamsTakenWithExtras();
  [[gnu::cold, gnu::noinline]] Error timedOut() const;
  size_t unresolvedAncestors() const;

  // The stages of ending.
  void onResultsHere();
  [[gnu::noinline]] void windDown(const Error& why, Urgency urgency);
  void recallLoans(Urgency urgency);
  void onLoanEnded();
  void concludeIfMemoryIsFree();
  void conclude();
  [[gnu::cold, gnu::noinline]] Status concludeFailure();
  [[gnu::noinline]] void tellExtras();
  Rc<Reference> resolutionOf(const FieldPath& path);
  void announceDelivery(const Status& status);

  void dispose() override;
  void run() override { fail(timedOut()); }
  /// Of the results themselves, and then of all the destinations together.
  void onReceiveEnded(const Status& status) override;

  Rc<Reference> reference_;
  const MethodInfo* const method_;
  BuiltMessage::Handle params_;
  Duration timeout_ = kNoTimeoutSet;
  Rc<Channel> channel_;
  CallRoute* retryOwner_ = nullptr;
  uint64_t token_ = 0;  // Set if a serial actor waits for it.
  uint64_t sizeBytes_ = 0;
  CallMeter meter_;
  Rc<CallNotes> notes_;
  std::unique_ptr<Extras, DestroyExtras> extras_;
  ReceivedMessage results_;
  std::optional<Error> error_;  // The first cause, which is what the user will be told.
  State state_ = State::Draft;
  CallKind kind_ = CallKind::TwoWay;
  Delivery delivery_ = Delivery::NotDelivered;  // The most that is known of any attempt.
  bool timedAtActor_ = true;  // A one-way call's default timeout covers only its delivery.
uint32_t id_ = 0;
  Carrier* carrier_ = nullptr;
  const std::byte* smallParams_ = nullptr;
  TimePoint deadline_;
};

}  // namespace errand::detail
