#pragma once

#include <errand/protocols/connection/connection.h>
#include <errand/rpc/client/channel.h>
#include <errand/rpc/message/wire.h>
#include <errand/rpc/runtime/call_table.h>
#include <errand/rpc/session/holds.h>

#include <map>

namespace errand::detail {

class HeaderWriter;
class Session;

/// The calls that this node makes over one session. A small one is a frame and a slot, and nothing more: what
/// is known of its delivery follows from its message's number and the peer's cumulative ack.
///
/// The actor's node answers every call that it admits exactly once, so a slot outlasts a call that is
/// cancelled, and keeps its place in the window.
class SessionCarrier final : public Carrier {
 public:
  SessionCarrier(Session& session, Connection& connection) : session_(session), connection_(connection) {}

  size_t callsInFlight() const { return calls_.size(); }
  template <class Visit>
  void forEachCall(Visit visit) {
    calls_.forEach([&](const Slot& slot) {
      if (slot.call != nullptr) visit(*slot.call);
    });
  }

  void start(Channel& channel, OutgoingCall& call) override;
  Delivery cancel(OutgoingCall& call) override;
  void watchDelivery(OutgoingCall& call) override;
  Rc<Channel> bindPromise(const OutgoingCall& parent, const FieldPath& path) override;
  CallWaitDetail describeWait(const OutgoingCall& call) override;

  // From the session.
  void onReply(Arrival& arrival);
  bool onRefused(const Error& error, uint64_t message, uint32_t label);
  void onClosed(const Error& error);

 private:
  class CallSend;
  class ReplyReferences;

  struct SlotState {
    /// Null once it wants no reply.
    OutgoingCall* call = nullptr;
    /// Null once it is answered. A reply with references keeps its slot until Finish is sent.
    Rc<Channel> channel;
    /// While the connection has one for it.
    CallSend* send = nullptr;
    /// Its number, if it left as one frame with no CallSend. Otherwise 0, and `delivery` says what is known.
    uint64_t message = 0;
    uint64_t sizeBytes = 0;
    uint32_t channelId = 0;
    CallKind kind = CallKind::TwoWay;
    Delivery delivery = Delivery::NotDelivered;
  };
  using Slot = CallTable<SlotState>::Entry;

  /// References in parameters keep their actors alive until the call is answered.
  struct OfferedReferences {
    OfferedReferences(Holds& holds, ReferenceTable table)
        : references(std::move(table)), offer(holds, references) {}
    ReferenceTable references;
    Holds::Offer offer;
  };

  Status checkMayStart(const OutgoingCall& call) const;
  /// False if it has failed the attempt.
  [[gnu::noinline]] bool mayStart(OutgoingCall& call) const;
  [[gnu::noinline]] void sendWithFields(Slot& slot, OutgoingCall& call);
  static wire::CallHeader headerOf(const Slot& slot, const OutgoingCall& call);
  [[gnu::noinline]] void addExtras(const Slot& slot, OutgoingCall& call, HeaderWriter& header);
  [[gnu::noinline]] void sendAsObject(Slot& slot, OutgoingCall& call, Bytes header);
  [[gnu::noinline]] void awaitAck(Slot& slot);
  Slot* slotOf(const OutgoingCall& call);
  Delivery deliveryOf(const Slot& slot) const;
  /// Frees the slot's place in the window, and gives its call, or null.
  OutgoingCall* markAnswered(Slot& slot);
  void failSlot(Slot& slot, const Error& error, Delivery delivery);
  [[gnu::noinline]] void dropOffer(uint32_t id);
  [[gnu::noinline]] void onReplyWithFields(Slot& slot, OutgoingCall* answered, Arrival& arrival,
                                           wire::ReplyHeader header, Bytes encoded);
  [[gnu::cold, gnu::noinline]] static void refuseReply(Arrival& arrival);
  [[gnu::cold, gnu::noinline]] static void failForShortage(OutgoingCall& call);

  Session& session_;
  Connection& connection_;
  CallTable<SlotState> calls_;
  std::map<uint32_t, OfferedReferences> offers_;
};

/// For a message that is queued in a connection. `what` names it.
CallWaitDetail waitInOutbox(const Outbox& outbox, std::string_view what);

}  // namespace errand::detail
