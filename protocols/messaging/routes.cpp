#include <errand/protocols/messaging/routes.h>

#include <errand/protocols/messaging/message_access.h>
#include <errand/protocols/messaging/worker_core.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

static_assert(wire::kFirstUserHandler + kMaxHandlerId == UINT16_MAX);
static_assert(wire::startsWork(wire::kTagged) && wire::startsWork(wire::kPushed) &&
              wire::startsWork(wire::kNamed) && !wire::startsWork(wire::kBarrier));

class Routes::Route final : public Counted, public MessageHandler {
 public:
  Route(Worker::Handler handler, std::string_view owner) : handler_(std::move(handler)), owner_(owner) {}

  std::string_view owner() const { return owner_; }
  [[gnu::flatten]] void onMessage(Arrival& arrival) override { deliver(arrival, arrival.header); }

  void deliver(Arrival& arrival, Bytes header) {
    arrival.connection.expectToSend();
    // User code may replace this route, close the connection or destroy the worker.
    const Rc<Route> self(this);
    const Rc<Peer> peer(&Peer::of(arrival.connection));
    peer->announce();
    if (peer->core().ending() || !arrival.connection.status() || !arrival.connection.trust()) [[unlikely]]
      return refuse(arrival);
    MessageAccess::lend(*peer, arrival, header, handler_);
  }

 private:
  [[gnu::cold, gnu::noinline]] static void refuse(Arrival& arrival) {
    const Status& trust = arrival.connection.trust();
    arrival.refuse(trust ? Error(ErrorCode::Disconnected, "the peer is shutting down") : trust.error());
  }

  const Worker::Handler handler_;
  const std::string owner_;
};

Routes::Routes(WorkerCore& core) : core_(core) {
  for (const uint16_t id : {wire::kPushed, wire::kNamed, wire::kBarrier}) core.engine().setHandler(id, this);
}

Routes::~Routes() = default;

Error Routes::badHandlerId(uint32_t handlerId) {
  return {ErrorCode::InvalidArgument,
          concat("handler id ", handlerId, " exceeds kMaxHandlerId (", kMaxHandlerId, ")")};
}

Status Routes::check(const ReceiverName& name) {
  if (name.owner.size() <= wire::kMaxOwnerBytes) return {};
  return Error(ErrorCode::InvalidArgument, concat("a receiver's owner can have ", wire::kMaxOwnerBytes,
                                                  " bytes, not ", name.owner.size()));
}

// An old handler goes last, since destroying what it captured is user code too.
void Routes::set(uint32_t handlerId, Worker::Handler handler) {
  if (handlerId > kMaxHandlerId) raise(badHandlerId(handlerId));
  const auto old = numbered_.extract(handlerId);
  const Rc<Route> route(handler ? new Route(std::move(handler), "") : nullptr);
  if (route) numbered_.emplace(handlerId, route);
  core_.engine().setHandler(wire::kFirstUserHandler + handlerId, route.get());
}

void Routes::set(const ReceiverName& name, Worker::Handler handler) {
  check(name).value();
  const auto old = named_.extract(Name(name.id, name.owner));
  if (!handler) return;
  const Rc<Route> route(new Route(std::move(handler), name.owner));
  named_.emplace(Name(name.id, route->owner()), route);
}

void Routes::clear() {
  const auto numbered = std::exchange(numbered_, {});
  const auto named = std::exchange(named_, {});
}

void Routes::onMessage(Arrival& arrival) {
  if (!arrival.connection.trust() && arrival.handler != wire::kBarrier) [[unlikely]]
    return arrival.refuse(arrival.connection.trust().error());
  if (arrival.handler == wire::kPushed) Peer::of(arrival.connection).onPushed(arrival);
  if (arrival.handler == wire::kNamed) onNamed(arrival);
}

void Routes::onNamed(Arrival& arrival) {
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
