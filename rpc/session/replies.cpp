#include <errand/rpc/session/replies.h>

#include <errand/rpc/session/header_fields.h>
#include <errand/rpc/session/session.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

/// A reply that is large, or that waits for the link. It destroys itself when the connection is done with it.
class Replies::ReplySend final : public Send {
 public:
  ReplySend(Replies& replies, Binding& binding, IncomingCall& call, Bytes headerBytes)
      : replies_(replies),
        binding_(binding),
        call_(&call),
        header_(node().loop().blocks(), headerBytes.size()) {
    copyBytes(header_.data(), headerBytes);
    handler = wire::kReply;
    expires = true;
    header = header_.bytes();
    if (BuiltMessage* results = call.sealedResults()) {
      payload = results->payload();
      attachments = results->attachments();
      attachedBytes_ = results->attachedBytes();
    }
    if (!call.isMonitor()) node().countIncoming(1);
    memory().takeEager(MemoryBudget::kOverheadBytes);
    memory().takeForReply(messageBytes() + attachedBytes_);
    replies.unread_.take(messageBytes());
    ++replies.sending_;
  }

  const IncomingCall& call() const { return *call_; }

 private:
  CallRuntime& node() const { return replies_.session_.node(); }
  MemoryBudget::Share& memory() const { return replies_.session_.memory(); }
  /// The call's parameters are kept too.
  uint64_t messageBytes() const { return payload.size() + call_->messageBytes(); }

  void onStarted() override {
    if (std::exchange(inWindow_, false)) binding_.leaveWindow(*call_);
  }
  // Bulk fields keep the memory in use for as long as the caller likes, so the ack must do.
  void onAdmitted() override {
    if (!attachments.empty()) onRead();
  }
  void onReleased() override {
    // The handler may have kept its call, and with it the results.
    if (BuiltMessage* results = call_->sealedResults()) results->dropAttachments();
    onRead();
  }
  void onRead() {
    if (!std::exchange(unread_, false)) return;
    replies_.unread_.give(messageBytes());
    replies_.run();
  }

  void onFinished(const Status&) override {
    const Rc<Session> session(&replies_.session_);
    onStarted();
    onRead();
    memory().giveEager(MemoryBudget::kOverheadBytes);
    memory().giveForReply(messageBytes() + attachedBytes_);
    --replies_.sending_;
    replies_.run();
    if (!call_->isMonitor()) node().countIncoming(-1);
    node().loop().blocks().destroy(this);
  }

  Replies& replies_;
  Binding& binding_;  // The call keeps these two alive.
  const Rc<IncomingCall> call_;
  const Block header_;
  uint64_t attachedBytes_ = 0;
  bool inWindow_ = true;
  bool unread_ = true;
};

void Replies::sendWithFields(Binding& binding, IncomingCall& call, Bytes small) {
  // A one-way call that never wholly arrived has been refused, which is its only answer.
  if ((call.kind() == CallKind::OneWay && !call.ready) || connection_.state() == Connection::State::Closed)
    return binding.leaveWindow(call);
  if (BuiltMessage* results = call.sealedResults()) {
    if (const Status status = checkResults(*results); !status)
      call.fail(status.error().withContext("its results"));
  }

  const Error* error = call.error();
  BuiltMessage* results = call.sealedResults();
  const uint16_t flags = call.turnedAway() ? wire::kNotRun : 0;
  HeaderWriter header(wire::ReplyHeader{
      call.id(), static_cast<uint16_t>(error != nullptr ? error->code() : ErrorCode()), flags});
  if (error != nullptr) header.addError(*error);
  header.addMetadata(call.replyMetadata());
  if (results != nullptr) header.addShape(results->shape());
  if (results != nullptr && results->hasReferences()) {
    unfinished_.erase(call.id());
    unfinished_.try_emplace(call.id(), session_.holds(), call);
  }

  Outbox& outbox = connection_.outbox();
  if (results == nullptr) small = {};
  if ((results == nullptr || !small.empty()) && outbox.trySend(wire::kReply, header.bytes(), small))
    return binding.leaveWindow(call);
  outbox.send(*session_.node().loop().blocks().make<ReplySend>(*this, binding, call, header.bytes()));
  run();
}

Status Replies::checkResults(BuiltMessage& results) const {
  const uint64_t sizeBytes = results.payload().size();
  if (sizeBytes > connection_.peer().maxMessageBytes)
    return tooLarge(sizeBytes, "the caller's maxMessageBytes", connection_.peer().maxMessageBytes);
  if (Status status = connection_.outbox().check(results.payload(), results.attachments()); !status)
    return status;
  // Holding back stops only the handlers that have not started.
  if (sending_ > 1 && sizeBytes + results.attachedBytes() > MemoryBudget::kOverheadBytes &&
      session_.memory().repliesOverflow())
    return Error(ErrorCode::Overloaded,
                 "the replies that the caller has not taken fill its share of maxMemoryBytes");
  return results.hasReferences() ? session_.holds().checkRoomFor(results.references()) : Status();
}

// One reply never holds the others back, however large it is.
void Replies::run() {
  const Options& options = session_.node().loop().options();
  session_.setHeldBack(
      connection_.state() != Connection::State::Closed &&
      (std::max<uint64_t>(unread_.calls(), unfinished_.size()) >= options.maxOpenReplies ||
       (unread_.calls() > 1 && unread_.sizeBytes() >= options.maxUnreadReplyBytes) ||
       (std::max(sending_, unfinished_.size()) > 1 && session_.memory().repliesMustWait(*this))));
}

BuiltMessage* Replies::unfinishedResults(uint32_t id) const {
  const auto found = unfinished_.find(id);
  return found != unfinished_.end() ? &found->second.results : nullptr;
}

void Replies::onFinish(uint32_t id) {
  unfinished_.erase(id);
  run();
}

void Replies::onClosed() {
  unfinished_.clear();
  run();
}

void Replies::forEach(const std::function<void(const IncomingCall&, bool)>& visit) const {
  connection_.outbox().forEachSend([&](const Send& send) {
    if (const auto* reply = dynamic_cast<const ReplySend*>(&send)) visit(reply->call(), reply->queued());
  });
}

}  // namespace errand::detail
