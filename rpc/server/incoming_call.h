#pragma once

#include <errand/rpc/message/received_message.h>
#include <errand/rpc/message/wire.h>
#include <errand/rpc/server/binding.h>

namespace errand::detail {

class Session;

/// The actor's side of one call, from admission until its answer has gone. It answers exactly once.
class IncomingCall final : public Counted,
                           public Context,
                           public Listed<ActorCell>,
                           public Listed<Binding>,
                           Send,
                           Timer,
                           Parcel::Listener {
 public:
  /// Puts the call in its actor's mailbox, or says why not.
  static Status admit(Session& session, Arrival& arrival);

  IncomingCall(Session& session, Binding& binding, ActorCell& cell, const BoundMethod& method,
               const wire::CallHeader& header);

  // From the actor's cell.
  uint64_t sizeBytes() const { return sizeBytes_; }
  bool reentrant() const { return method_.info->reentrant; }
  std::string_view methodName() const { return method_.info->name; }
  /// Whether its parameters are all here.
  bool ready() const { return !params_.arriving(); }
  void start();
  /// Ends a call that has not started. One that has is cancelled, and ends when its handler does.
  void interrupt(const Error& why);

  // From the session.
  uint32_t id() const { return reply_.call; }
  void onCallerGone(const Error& why);

  // From the handler.
  ReceivedMessage& params() { return params_; }
  BuiltMessage& results();
  void fail(Error error) { failure_ = std::move(error); }
  Session& session() const { return *session_; }
  Duration remaining() override;

 private:
  enum class State : uint8_t { Waiting, Running, Ended };

  void dispose() override;
  Bytes chain() const override { return chain_.bytes(); }
  bool holdsActor() const override { return cell_->isHeldBy(*this); }
  void onTaskEnded() override;
  void end();
  void answer();
  Status sealResults();
  void leaveWindow();

  void run() override;
  void onStarted() override { leaveWindow(); }
  void onFinished(const Status& status) override;
  void onParcelEnded(const Status& status) override;

  const Rc<Session> session_;
  const Rc<Binding> binding_;
  const Rc<ActorCell> cell_;
  const BoundMethod method_;
  wire::ReplyHeader reply_;
  uint64_t sizeBytes_ = 0;
  State state_ = State::Waiting;
  const bool oneWay_;
  bool inWindow_ = false;
  bool openReply_ = false;
  Status failure_;
  Task<> task_;
  Block chain_;
  Block longHeader_;
  ReceivedMessage params_;
  BuiltMessage::Handle results_;
};

}  // namespace errand::detail
