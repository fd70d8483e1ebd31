#include <errand/rpc/core/node_messaging.h>

#include <errand/rpc/core/node_core.h>
#include <errand/rpc/server/incoming_call.h>
#include <errand/rpc/session/native_channel.h>

namespace errand {
namespace detail {

NodeMessaging::NodeMessaging(NodeCore& node)
    : MessengerHolder{{node, node.engine(), "node"}}, NodeMessenger(core), node_(node) {
  if (!node.root().cancellation()) core.beginEnding();
}

Status NodeMessaging::checkRunning() const {
  if (node_.inForkedChild()) return forkedChildError();
  return core.ending() ? core.destroyedError() : Status();
}

Result<Endpoint> NodeMessaging::endpointOf(const Session* session) {
  if (session == nullptr)
    return Error(ErrorCode::Disconnected, "the node is pausing after a failure to connect");
  if (const Status& status = session->connection().status(); !status) return status.error();
  return core.open(session->connection());
}

// Calls within a node take no connection, so messages need one of their own.
Result<Endpoint> NodeMessaging::endpointToSelf() {
  if (Peer* self = core.findPeer(selfId_); self != nullptr && self->connection().status())
    return self->endpoint();
  if (node_.draining()) return Error(ErrorCode::Disconnected, "this node is draining");
  Endpoint self = core.open(*node_.engine().connectToSelf());
  selfId_ = self.id();
  return self;
}

}  // namespace detail

using namespace detail;

NodeMessenger& Node::messaging() {
  std::unique_ptr<NodeMessaging>& messaging = core_.messaging();
  if (!messaging) messaging = std::make_unique<NodeMessaging>(core_);
  return *messaging;
}

Result<Endpoint> NodeMessenger::endpoint(const AnyRef& actor) {
  auto& self = static_cast<NodeMessaging&>(*this);
  CallRoute& route = RefAccess::reference(actor).route();
  if (&route.node() != &self.node_) raiseMisuse("the reference belongs to another node");
  if (Status status = self.checkRunning(); !status) return status.error();
  const Result<Channel*> channel = route.channel();
  if (!channel) return channel.error();
  if (self.node_.directory().isOwn((*channel)->target())) return self.endpointToSelf();
  auto* native = dynamic_cast<NativeChannel*>(*channel);
  if (native == nullptr) return Error(ErrorCode::Unimplemented, "the actor's protocol carries no messages");
  if (Status status = native->connect(); !status) return status.error();
  return self.endpointOf(native->session());
}

Result<Endpoint> NodeMessenger::endpoint(const AnyCall& call) {
  auto& self = static_cast<NodeMessaging&>(*this);
  const Caller& caller = call.call().caller();
  if (&caller.node() != &self.node_) raiseMisuse("the call belongs to another node");
  if (Status status = self.checkRunning(); !status) return status.error();
  if (&caller == self.node_.peers().local()) return self.endpointToSelf();
  const auto* session = dynamic_cast<const Session*>(&caller);
  if (session == nullptr) return Error(ErrorCode::Unimplemented, "the caller's protocol carries no messages");
  return self.endpointOf(session);
}

Result<Endpoint> NodeMessenger::endpoint(std::string_view address) {
  auto& self = static_cast<NodeMessaging&>(*this);
  if (Status status = self.checkRunning(); !status) return status.error();
  const Result<Address> parsed = Address::parsePeer(address);
  if (!parsed) return parsed.error();
  DialBackoff::Record last;
  const Result<Session*> session = self.node_.peers().sessionTo(*parsed, 0, last);
  if (!session) return session.error();
  return self.endpointOf(*session);
}

}  // namespace errand
