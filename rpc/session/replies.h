#pragma once

#include <errand/protocols/connection/connection.h>
#include <errand/rpc/session/binding.h>
#include <errand/rpc/session/holds.h>

#include <functional>
#include <map>

namespace errand::detail {

/// Sends the replies of one session, and holds back the peer's handlers while it leaves too many unread.
///
/// A reply is *unread* until the peer's node has received it, and one with references until Finish says so.
/// Bulk fields that the peer has yet to fetch count only against the memory budget.
class Replies final : Job {
 public:
  Replies(Session& session, Connection& connection) : session_(session), connection_(connection) {}

  /// Fails the call if its results cannot be sent.
  void send(Binding& binding, IncomingCall& call, Bytes small) {
    Connection& connection = connection_;
    if (isLikely(call.hasBareReply() && small.size() <= connection.peer().maxMessageBytes) &&
        isLikely(connection.outbox().trySend(wire::kReply, wire::ReplyHeader{call.id(), 0, 0}, small)))
      return binding.window.give(call.messageBytes());
    sendWithFields(binding, call, small);
  }

  /// Null unless that call's reply has references, and the peer has not said Finish.
  BuiltMessage* unfinishedResults(uint32_t id) const;
  void onFinish(uint32_t id);
  void onClosed();

  /// The calls whose replies are in the connection's hands, and whether each is still queued there.
  void forEach(const std::function<void(const IncomingCall&, bool queued)>& visit) const;

 private:
  class ReplySend;
  struct Unfinished {
    Unfinished(Holds& holds, IncomingCall& answered)
        : call(&answered), results(*answered.sealedResults()), offer(holds, results.references()) {
      call->caller().memory().takeForReply(sizeBytes());
    }
    ~Unfinished() { call->caller().memory().giveForReply(sizeBytes()); }
    uint64_t sizeBytes() const { return call->messageBytes() + results.payload().size(); }

    const Rc<IncomingCall> call;
    BuiltMessage& results;
    Holds::Offer offer;
  };

  [[gnu::noinline]] void sendWithFields(Binding& binding, IncomingCall& call, Bytes small);
  Status checkResults(BuiltMessage& results) const;
  /// Decides again whether the peer's handlers are held back.
  void run() override;

  Session& session_;
  Connection& connection_;
  std::map<uint32_t, Unfinished> unfinished_;
  uint64_t sending_ = 0;
  Window unread_;
};

}  // namespace errand::detail
