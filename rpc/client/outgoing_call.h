#pragma once

#include <errand/rpc/client/channel.h>
#include <errand/rpc/client/landings.h>
#include <errand/rpc/message/wire.h>
#include <errand/rpc/request.h>

namespace errand::detail {

/// The caller's side of one call, from its first parameter to the last use of its results.
///
/// Its user may be told of the ending well before this goes: a cancelled call keeps its place in the window
/// until the actor's node answers, as that does exactly once for every call that it admits.
class OutgoingCall : public Operation, public Listed<Channel>, Send, Timer, Parcel::Listener {
 public:
  OutgoingCall(Scheduler* scheduler, Channel& channel, const MethodInfo& method);

  // From the user.
  BuiltMessage& params() { return *params_; }
  void setTimeout(Duration timeout) { timeout_ = timeout; }
  void addLanding(Draft::Selector selector, MutableBytes destination);
  void submit(bool oneWay);
  void cancel(const Error& why, Urgency urgency) override;
  ReceivedMessage& results() { return results_; }
  Pending<void> deliveryEvent();
  bool waitsFor(uint64_t token) const override { return token == token_; }

  // From the channel.
  uint64_t sizeBytes() const { return sizeBytes_; }
  Status checkFor(Session& session) const;
  void launch(Session& session);
  void fail(const Error& error) { cancel(error, Urgency::Agreed); }

  // From the session.
  void onReply(Arrival& arrival, uint32_t errorCode, Bytes fields);
  void onSessionClosed(const Error& error);

 private:
  Status prepare(Context& context);
  void inheritChain(Context& context, Bytes segmentTable);
  void leaveSession();
  void succeed();
  bool landing() const { return landings_ && landings_->busy(); }
  void settle();
  void conclude();
  Error describe(const Error& cause) const;
  void announceDelivery(const Status& status);

  void run() override;
  void onAdmitted() override;
  void onReleased() override;
  void onFinished(const Status& status) override;
  /// Of the results themselves, and then of all the landings together.
  void onParcelEnded(const Status& status) override;

  const Rc<Channel> channel_;
  const MethodInfo& method_;
  Session* session_ = nullptr;  // While it is in the session's table.
  Outbox* outbox_ = nullptr;
  wire::CallHeader header_{};
  uint64_t sizeBytes_ = 0;
  std::optional<Duration> timeout_;
  uint64_t token_ = 0;

  bool oneWay_ = false;
  bool timedAtActor_ = true;
  bool borrows_ = false;
  bool underWay_ = false;  // It holds a reference to itself.
  bool answered_ = false;
  bool cancelSent_ = false;
  bool succeeded_ = false;
  bool stopping_ = false;
  Status failure_;  // The first cause, which is what the user will be told.

  Block longHeader_;
  Rc<Operation> deliveryEvent_;
  BuiltMessage::Handle params_;
  ReceivedMessage results_;
  std::unique_ptr<Landings> landings_;
};

}  // namespace errand::detail
