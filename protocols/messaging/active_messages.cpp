#include <errand/protocols/messaging/active_messages.h>

#include <errand/protocols/messaging/message_access.h>
#include <errand/protocols/messaging/messenger_core.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

static_assert(wire::kFirstUserHandler + kMaxHandlerId == UINT16_MAX);
static_assert(wire::startsWork(wire::kTagged) && wire::startsWork(wire::kPushed) &&
              wire::startsWork(wire::kNamed) && !wire::startsWork(wire::kBarrier));

class ActiveMessages::Registered final : public Counted, public MessageHandler {
 public:
  Registered(MessengerCore& core, Messenger::Handler handler, std::string_view owner)
      : core_(core), handler_(std::move(handler)), owner_(owner) {}

  std::string_view owner() const { return owner_; }
  [[gnu::flatten]] void onMessage(Arrival& arrival) override { deliver(arrival, arrival.header); }

  void deliver(Arrival& arrival, Bytes header) {
    arrival.connection.expectToSend();
    // User code may replace this registered, close the connection or destroy the worker.
    const Rc<Registered> self(this);
    const Rc<Peer> peer(core_.admit(arrival));
    if (!peer) [[unlikely]]
      return;
    peer->announce();
    if (core_.ending() || !arrival.connection.status() || !arrival.connection.trust()) [[unlikely]]
      return refuse(arrival);
    MessageAccess::lend(*peer, arrival, header, handler_);
  }

 private:
  [[gnu::cold, gnu::noinline]] static void refuse(Arrival& arrival) {
    const Status& trust = arrival.connection.trust();
    arrival.refuse(trust ? Error(ErrorCode::Disconnected, "the peer is shutting down") : trust.error());
  }

  MessengerCore& core_;
  const Messenger::Handler handler_;
  const std::string owner_;
};

ActiveMessages::ActiveMessages(MessengerCore& core) : core_(core) {
  for (const uint16_t id : {wire::kPushed, wire::kNamed, wire::kBarrier}) core.engine().setHandler(id, this);
}

ActiveMessages::~ActiveMessages() = default;

Error ActiveMessages::badHandlerId(uint32_t handlerId) {
  return {ErrorCode::InvalidArgument,
          concat("handler id ", handlerId, " exceeds kMaxHandlerId (", kMaxHandlerId, ")")};
}

Status ActiveMessages::check(const ReceiverName& name) {
  if (name.owner.size() <= wire::kMaxOwnerBytes) return {};
  return Error(ErrorCode::InvalidArgument, concat("a receiver's owner can have ", wire::kMaxOwnerBytes,
                                                  " bytes, not ", name.owner.size()));
}

// An old handler goes last, since destroying what it captured is user code too.
void ActiveMessages::set(uint32_t handlerId, Messenger::Handler handler) {
  if (handlerId > kMaxHandlerId) raise(badHandlerId(handlerId));
  const auto old = numbered_.extract(handlerId);
  const Rc<Registered> registered(handler ? new Registered(core_, std::move(handler), "") : nullptr);
  if (registered) numbered_.emplace(handlerId, registered);
  core_.engine().setHandler(wire::kFirstUserHandler + handlerId, registered.get());
}

void ActiveMessages::set(const ReceiverName& name, Messenger::Handler handler) {
  check(name).value();
  const auto old = named_.extract(Name(name.id, name.owner));
  if (!handler) return;
  const Rc<Registered> registered(new Registered(core_, std::move(handler), name.owner));
  named_.emplace(Name(name.id, registered->owner()), registered);
}

void ActiveMessages::clear() {
  const auto numbered = std::exchange(numbered_, {});
  const auto named = std::exchange(named_, {});
}

void ActiveMessages::onMessage(Arrival& arrival) {
  Peer* from = arrival.handler != wire::kBarrier ? core_.admit(arrival) : nullptr;
  if (from == nullptr) return;
  arrival.handler == wire::kPushed ? from->onPushed(arrival) : onNamed(arrival);
}

void ActiveMessages::onNamed(Arrival& arrival) {
  ByteReader reader(arrival.header);
  const auto head = reader.read<wire::NameHead>();
  const Bytes lentOwner = reader.takePadded(std::min<uint64_t>(head.ownerBytes, wire::kMaxOwnerBytes));
  if (!reader.ok() || lentOwner.size() != head.ownerBytes)
    return arrival.refuse(Error(ErrorCode::Protocol, "the receiver's name is malformed"));
  const std::string_view owner = asText(core_.copyHeader(lentOwner));
  const auto found = named_.find(Name(head.id, owner));
  if (found != named_.end()) return found->second->deliver(arrival, reader.rest());
  arrival.refuse(Error(ErrorCode::Unimplemented,
                       concat("the peer has no receiver ", head.id, " of \"", printable(owner), "\"")));
}

}  // namespace errand::detail
