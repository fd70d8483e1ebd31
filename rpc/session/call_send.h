#pragma once

#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/session/session.h>

namespace errand::detail {

/// A call's message, while the connection needs an object for it: because it is large, because it waits for
/// the link, or because somebody awaits its ack. It destroys itself when the connection is done with it.
class SessionCarrier::CallSend final : public Send, ParamsLoan {
 public:
  CallSend(Session& session, Slot& slot) : session_(&session), id_(slot.id) { slot.send = this; }

  void sendParams(OutgoingCall& call, Bytes headerBytes) {
    header_ = Block(session_->node().loop().blocks(), headerBytes.size());
    copyBytes(header_.data(), headerBytes);
    beginLoan(call);
    handler = wire::kCall;
    sync = true;
    header = header_.bytes();
    payload = call.params().payload();
    attachments = call.params().attachments();
    session_->connection().outbox().send(*this);
  }

 private:
  /// Null once the call is answered.
  Slot* slot() const {
    Slot* found = session_->carrier().calls_.find(id_);
    return found != nullptr && found->send == this && found->channel ? found : nullptr;
  }

  void recall(Urgency urgency) override { session_->connection().outbox().withdraw(*this, urgency); }
  void onReleased() override { endLoan(); }

  void onAdmitted() override {
    if (const Slot* own = slot(); own != nullptr && own->call != nullptr) own->call->onDelivered();
  }

  void onFinished(const Status& status) override {
    const Rc<Session> session = session_;
    Slot* const own = slot();
    const Delivery known = delivery();
    const bool lacksBytes = sourceFailed();
    session->node().loop().blocks().destroy(this);
    if (own == nullptr) return;
    own->send = nullptr;
    own->message = 0;
    own->delivery = known;
    // Any other failure is followed by an answer, or by the end of the session.
    if (!status && known == Delivery::NotDelivered)
      return session->carrier().failSlot(*own, status.error(), known);
    if (lacksBytes && own->call != nullptr) return own->call->fail(status.error());
    if (status && own->kind == CallKind::OneWay && own->call != nullptr)
      std::exchange(own->call, nullptr)->onReply(Bytes());
  }

  const Rc<Session> session_;
  const uint32_t id_;
  Block header_;
};

}  // namespace errand::detail
