#pragma once

#include <errand/rpc/core/call_notes.h>
#include <errand/rpc/core/spare_calls.h>
#include <errand/rpc/message/built_message.h>
#include <errand/rpc/message/header_fields.h>
#include <errand/rpc/message/received_message.h>
#include <errand/rpc/observe/call_meters.h>
#include <errand/rpc/server/binding.h>

namespace errand::detail {

class Session;

/// The actor's side of one call, from admission until its answer has gone. It answers exactly once. The way
/// in is in call_admission.cpp, and the way out in call_answer.cpp. The common case of both has a short cut
/// in plain_call.cpp.
class IncomingCall final : public Letter,
                           public Counted,
                           public Listed<IncomingCall>,
                           Send,
                           Timer,
                           PayloadReceive::Listener,
                           public SpareLink {
 public:
  /// Puts the call in its actor's mailbox, or says why not.
  [[gnu::noinline]] static Status admit(Session& session, Arrival& arrival);
  /// The same for a plain call that has nothing in its way. With any other, it does nothing.
  static bool tryAdmitPlain(Session& session, const Arrival& arrival);

  explicit IncomingCall(Scheduler& node) : Letter(node) {}

  std::string_view name() const override { return method_.info != nullptr ? method_.info->name : "a method"; }
  void start() override;
  uint64_t source() const override;
  [[gnu::noinline]] void interrupt(const Error& why) override;
  void rebind() override;

  // From the session and the binding.
  uint32_t id() const { return header_.call; }
  void onCallerGone(const Error& why);
  /// Keeps the promise now, if the call has ended, or when it does.
  void promiseTo(Binding& binding);
  void onPromiseKept();
  void sendBack();

  // From the handler.
  ReceivedMessage& params() { return params_; }
  BuiltMessage& results();
  [[gnu::cold, gnu::noinline]] CallNotes& notes();
  void fail(Error error) { failure_ = std::move(error); }
  Session& session() const { return *session_; }
  const PeerIdentity& identity();
  Duration remaining();
  const TraceContext* trace() const;

 private:
  friend class SpareCalls<IncomingCall>;
  friend class Survey;
  enum class State : uint8_t { Waiting, Running, Ended };

  static Rc<IncomingCall> make(Session& session, Binding& binding, const wire::CallHeader& header);
  bool is(uint16_t flag) const { return (header_.flags & flag) != 0; }
  Window& window() const { return is(wire::kMonitor) ? binding_->monitors : binding_->window; }
  [[gnu::cold, gnu::noinline]] static Error noSuchMethod();
  Status acceptParams(Arrival& arrival, const MessageShape& shape);
  Status checkWindow() const;
  Status findActor();
  void enterMailbox();

  void dispose() override;
  Bytes chain() const { return chain_.bytes(); }
  ActorScope* actorScope() const override { return &cell_->scope(); }
  void onTaskEnded() override;
  [[gnu::cold, gnu::noinline]] void onException();
  bool tryAnswerPlain();
  bool tryKeepAsSpare(NodeCore& node);
  /// The leak checker must see the link.
  static void guard(const IncomingCall& call, bool on) {
    poison(bytesOf(call), on);
    poison(bytesOf<SpareLink>(call), false);
  }
  [[gnu::noinline]] void concludeHandler();
  void end();
  void answer();
  Status sealResults();
  [[gnu::cold, gnu::noinline]] void checkReplyMetadata();
  [[gnu::cold, gnu::noinline]] void encodeLongHeader();
  [[gnu::cold, gnu::noinline]] bool intercept();
  [[gnu::cold, gnu::noinline]] void keepPromise(Binding& binding);
  void leaveWindow();

  void run() override;
  void onStarted() override { leaveWindow(); }
  void onFinished(const Status& status) override;
  void onReceiveEnded(const Status& status) override;

  Rc<Session> session_;
  Rc<Binding> binding_;
  Rc<ActorCell> cell_;  // Null while it waits for a promise.
  BoundMethod method_;
  wire::CallHeader header_{};
  wire::ReplyHeader reply_{};
  State state_ = State::Waiting;
  bool inWindow_ = false;
  bool unsent_ = false;
  bool openReply_ = false;
  bool plainSoFar_ = false;    // It has been admitted by the short way, and has not been ended by the long.
  uint64_t fetchedBytes_ = 0;  // Of the bulk fields of a one-way call.
  std::optional<wire::StreamPlace> streamPlace_;
  Status failure_;
  CallMeter meter_;
  Task<> task_;
  Rc<CallNotes> notes_;
  std::shared_ptr<const PeerIdentity> identity_;  // Once it has been asked for.
  Block chain_;
  Block longHeader_;
  ReceivedMessage params_;
  BuiltMessage::Handle results_;
  std::unique_ptr<List<Binding>> promises_;
};

}  // namespace errand::detail
