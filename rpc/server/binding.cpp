#include <errand/rpc/server/binding.h>

#include <errand/rpc/core/node_core.h>
#include <errand/rpc/server/incoming_call.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

Error Binding::noActor() const {
  if (name_.empty())
    return {ErrorCode::Stale, "no such actor: it has been stopped, or the reference is not genuine"};
  return {ErrorCode::NotFound, concat("no actor is published as \"", printable(name_), "\"")};
}

void Binding::keep(NodeCore& node, capnp::AnyPointer::Reader results) {
  Listed<Binding>::unlink();
  const Rc<Reference> reference = referenceAt(results, path_);
  const auto channel = reference ? reference->route().channel() : Result<Channel*>(nullptr);
  if (!channel || *channel == nullptr || !node.isOwn((*channel)->target())) {
    state_ = State::Elsewhere;
    // Not from here, since each call that is sent back can break further promises, to any depth.
    return node.loop().post(*this);
  }
  state_ = State::Bound;
  actor_ = (*channel)->target().actor;
  token_ = (*channel)->target().token;
  for (IncomingCall* call = calls.front(); call != nullptr;)
    std::exchange(call, calls.next(*call))->onPromiseKept();
}

void Binding::run() {
  const Rc<Binding> self(this);
  while (IncomingCall* call = calls.front()) call->sendBack();
}

}  // namespace errand::detail
