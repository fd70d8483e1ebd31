// What the actor's public types do with their IncomingCall and ActorCell.
#include <errand/rpc/core/node_core.h>
#include <errand/rpc/server/incoming_call.h>

namespace errand {

using namespace detail;

AnyCall::AnyCall(IncomingCall& call) : call_(&call) {}

IncomingCall& AnyCall::call() const {
  if (!call_) [[unlikely]]
    raiseMisuse("the call has been moved from");
  return static_cast<IncomingCall&>(*call_);
}

void AnyCall::fail(Error error) const { call().fail(std::move(error)); }

TimePoint AnyCall::deadline() const {
  const Duration remaining = call().remaining();
  return after(call().scheduler().loop().now(), remaining);
}

bool AnyCall::cancelled() const { return !call().cancellation(); }
const std::string& AnyCall::peer() const { return call().session().connection().peerName(); }
const PeerIdentity& AnyCall::identity() const { return call().session().connection().identity(); }
capnp::AnyPointer::Reader AnyCall::anyParams() const { return call().params().root(); }
capnp::AnyPointer::Builder AnyCall::anyResults() const { return call().results().root(); }
IncomingBulk AnyCall::takeBulk(uint32_t slot) const {
  return call().params().takeBulk(call().scheduler(), slot);
}
const uint64_t& AnyCall::attachData(SharedBuffer data) const {
  return call().results().attach({std::move(data), true});
}

Task<> detail::unimplemented(const AnyCall& call) {
  call.fail(ErrorCode::Unimplemented, "the actor does not implement this method");
  return {};
}

Node& Actor::node() const {
  if (errand_cell == nullptr)
    raiseMisuse("an actor has no node until it is spawned; pass one to its constructor");
  return errand_cell->node().facade();
}

AnyLocal::AnyLocal(ActorCell& cell) : cell_(&cell) {}

ActorCell& AnyLocal::cell() const {
  if (!cell_) raiseMisuse("the handle refers to no actor");
  return static_cast<ActorCell&>(*cell_);
}

void AnyLocal::stop() const { cell().stop(); }
bool AnyLocal::stopped() const { return cell().stopped(); }

AnyRef AnyLocal::anyRef() const {
  return cell().node().refTo({std::nullopt, "", cell().id(), cell().token()});
}

}  // namespace errand
