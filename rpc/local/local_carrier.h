#pragma once

#include <errand/rpc/client/channel.h>
#include <errand/rpc/runtime/call_table.h>
#include <errand/rpc/server/incoming_call.h>

#include <memory>
#include <string>

namespace errand::detail {

/// What calls within a node hold is that node's own memory already, so their budget has no limit.
struct LocalBudget {
  MemoryBudget unlimited;
};

/// Carries calls to the actors of the same node. It is both sides of the seam, with no connection between.
class LocalCarrier final : LocalBudget, public Caller, public Carrier {
 public:
  explicit LocalCarrier(Directory& directory);

  Channel& makeChannel(Target target, ChannelTable& table);
  size_t callsInFlight() const { return calls_.size(); }
  /// Fails the calls under way, one-way calls apart, and all later ones.
  void close(const Error& why);
  template <class Visit>
  void forEachServedCall(Visit visit) {
    calls_.forEach([&](const Slot& slot) { visit(*slot.served); });
  }

  const std::string& name() const override { return name_; }
  std::shared_ptr<const PeerIdentity> identity() override { return identity_; }

  void start(Channel& channel, OutgoingCall& call) override;
  Delivery cancel(OutgoingCall& call) override;
  void watchDelivery(OutgoingCall& call) override;
  /// The round trip that pipelining saves costs nothing here.
  Rc<Channel> bindPromise(const OutgoingCall&, const FieldPath&) override { return {}; }
  CallWaitDetail describeWait(const OutgoingCall&) override {
    return {CallWait::Reply, "the actor has admitted it"};
  }

 private:
  class LocalChannel;
  class LocalResponder;
  struct Slot {
    /// Null once it wants no reply.
    OutgoingCall* made = nullptr;
    IncomingCall* served = nullptr;
    Rc<Channel> channel;
    uint64_t sizeBytes = 0;
  };

  ~LocalCarrier() override;

  Status admit(OutgoingCall& made, IncomingCall& served);
  void passOnFields(OutgoingCall& made, IncomingCall& served);
  void reply(IncomingCall& served, Bytes small);

  const std::string name_ = "this node";
  const std::shared_ptr<const PeerIdentity> identity_;
  CallTable<Slot> calls_;
  Status open_;
};

}  // namespace errand::detail
