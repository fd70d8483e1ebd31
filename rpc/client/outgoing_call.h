#pragma once

#include <errand/rpc/client/landings.h>
#include <errand/rpc/client/promise_route.h>
#include <errand/rpc/core/call_notes.h>
#include <errand/rpc/core/node_core.h>
#include <errand/rpc/message/header_fields.h>

namespace errand::detail {

/// The caller's side of one call, from its first parameter to the last use of its results. Sending is in
/// call_sending.cpp, and ending in call_ending.cpp. The common case of both has a short cut in
/// plain_call.cpp.
///
/// Its user may be told of the ending well before this goes: a cancelled call keeps its place in the window
/// until the actor's node answers, as that does exactly once for every call that it admits.
class OutgoingCall final : public Operation,
                           public Listed<Channel>,
                           Send,
                           Timer,
                           PayloadReceive::Listener,
                           public SpareLink {
 public:
  static Rc<OutgoingCall> make(Reference& reference, const MethodInfo& method);
  OutgoingCall(NodeCore& node, Reference& reference, const MethodInfo& method);

  // From the user.
  Reference& reference() const { return *reference_; }
  BuiltMessage& params() { return *params_; }
  void setTimeout(Duration timeout) {
    timeout_ = timeout;
    if (extras_) [[unlikely]]
      extras_->deadline.reset();
  }
  void setDeadline(TimePoint deadline) { extras().deadline = deadline; }
  [[gnu::cold, gnu::noinline]] CallNotes& notes();
  void setBalanceKey(uint64_t hash) { extras().balanceKey = hash; }
  void addLanding(Draft::Selector selector, MutableBytes destination);
  /// Sends a plain call if nothing is in its way, and otherwise does nothing.
  bool trySendPlain();
  [[gnu::noinline]] void submit(CallKind kind);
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
  /// See CallRoute. Null ends the stewardship.
  void setSteward(CallRoute* steward) { steward_ = Rc(steward); }
  void setChannel(Channel& channel) { channel_ = Rc(&channel); }
  Status checkFor(Session& session) const;
  Lookahead::Hint hint() const { return {this, header.data()}; }
  void launch(Session& session);
  /// A quicker `checkFor` and `launch` on a bound channel. It does nothing unless it is a plain call.
  bool tryLaunchQueuedPlain();
  /// Gives the call back to its steward, if it has one, and otherwise fails it.
  [[gnu::cold, gnu::noinline]] void failAttempt(const Error& error);
  void fail(const Error& error) { cancel(error, Urgency::Agreed); }
  Session* sessionAwaitingAnswer() const { return answered_ ? nullptr : session_; }
  wire::CallName name() const { return {header_.channel, header_.call}; }

  // From the session.
  /// For a reply with no error, flags or fields. Ends a plain call, and otherwise does nothing.
  bool tryEndPlain(const Arrival& arrival);
  [[gnu::noinline]] void onReply(Arrival& arrival, const wire::ReplyHeader& reply, Bytes fields);
  void onSessionClosed(const Error& error);

 private:
  friend class SpareCalls<OutgoingCall>;
  friend class Survey;
  class DeliveryNote;

  /// What a plain call does without.
  struct Extras {
    [[gnu::noinline]] ~Extras();

    std::optional<Landings> landings;
    List<PromiseRoute> promises;
    Status attemptFailure;
    std::optional<uint64_t> balanceKey;
    std::optional<TimePoint> deadline;
    Rc<CallNotes> notes;
  };

  NodeCore& node() const { return *static_cast<NodeCore*>(scheduler()); }
  [[gnu::cold, gnu::noinline]] Extras& extras();
  Landings* landings() const { return extras_ && extras_->landings ? &*extras_->landings : nullptr; }
  CallNotes* existingNotes() const { return extras_ ? extras_->notes.get() : nullptr; }
  std::string where() const { return channel_ ? channel_->where() : reference_->route().where(); }
  bool mayBeSentBack() const { return steward_ && channel_ && channel_->isPromised(); }
  bool landing() const { return landings() != nullptr && landings()->busy(); }
  bool waitsFor(uint64_t token) const override { return token == token_; }
  bool wantedByOthers() const override;

  Duration ownTimeout(Duration otherwise) const {
    return timeout_.value_or(method_->timeout != Duration(0) ? method_->timeout : otherwise);
  }
  Duration timeLeft() const {
    return Timer::running() ? TimerWheel::remaining(*this, node().loop().recentTime()) : *timeout_;
  }
  wire::CallHeader headerFor(uint32_t id, const Channel& channel, uint32_t encodedTimeout) const {
    return {.interfaceId = method_->interfaceId,
            .call = id,
            .channel = channel.id(),
            .timeout = encodedTimeout,
            .method = method_->index,
            .flags = 0};
  }
  bool tryLaunchPlain(Channel& channel, Bytes message, Duration timeout);
  bool tryQueuePlain(Channel& channel, Bytes message);
  bool tryKeepAsSpare();
  /// Every use of a call starts with this part. The leak checker must see the rest.
  static void guard(const OutgoingCall& call, bool on) { poison(bytesOf<Operation>(call), on); }
  void reuse(NodeCore& node, Reference& reference, const MethodInfo& method);
  Status prepare(Context& context);
  [[gnu::noinline]] Status prepareLongHeader(Context& context);
  [[gnu::cold, gnu::noinline]] Error timedOut() const;
  [[gnu::cold, gnu::noinline]] void announceLaunch();
  size_t unresolvedAncestors() const;

  void leaveSession();
  void takeReply(Arrival& arrival, const wire::ReplyHeader& reply, const ReceivedFields& fields);
  void onResultsHere();
  void succeed();
  void settle();
  [[gnu::cold, gnu::noinline]] void returnToSteward();
  void conclude();
  [[gnu::cold, gnu::noinline]] void tellOthers();
  Rc<Reference> resolutionOf(const FieldPath& path);
  Delivery attemptDelivery() const;
  [[gnu::cold, gnu::noinline]] Error describe(const Error& cause) const;
  [[gnu::cold, gnu::noinline]] void announceDelivery(const Status& status);

  void dispose() override;
  void run() override { fail(timedOut()); }
  void onAdmitted() override;
  void onReleased() override;
  void onFinished(const Status& status) override;
  /// Of the results themselves, and then of all the landings together.
  void onReceiveEnded(const Status& status) override;

  Rc<Reference> reference_;
  const MethodInfo* method_;
  Rc<Channel> channel_;
  Session* session_ = nullptr;  // While it is in the session's table.
  Outbox* outbox_ = nullptr;    // During an attempt, and after the last.
  wire::CallHeader header_{};
  uint64_t sizeBytes_ = 0;
  std::optional<Duration> timeout_;
  uint64_t token_ = 0;
  uint64_t streamCostBytes_ = 0;  // Once a streaming call has its place.
  uint64_t streamNumber_ = 0;

  CallKind kind_ = CallKind::Plain;
  Delivery earlierAttempts_ = Delivery::NotDelivered;
  bool timedAtActor_ = true;
  bool borrows_ = false;
  bool underWay_ = false;  // It holds a reference to itself.
  bool answered_ = false;
  bool sentBack_ = false;
  bool cancelSent_ = false;
  bool succeeded_ = false;
  bool stopping_ = false;
  bool followsStream_ = false;
  bool queuedPlain_ = false;
  bool plainSoFar_ = false;  // It has been sent by the short way, and has not left it.
  Status failure_;           // The first cause, which is what the user will be told.
  CallMeter meter_;

  Block longHeader_;  // Or room for the header and message of a plain call, should it have to queue.
  Rc<CallRoute> steward_;
  Rc<Operation> deliveryEvent_;
  BuiltMessage::Handle params_;
  ReceivedMessage results_;
  std::unique_ptr<Extras> extras_;
};

}  // namespace errand::detail
