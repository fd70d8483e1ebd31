#include <errand/rpc/session/binding.h>

#include <errand/rpc/client/reference.h>
#include <errand/rpc/session/session.h>

namespace errand::detail {

Error promiseLeadsElsewhere() { return {ErrorCode::Stale, "the promise leads elsewhere"}; }

Binding::Binding(Session& session, ActorAddress address)
    : Responder(session, std::move(address)), session_(session) {}

Binding::Binding(Session& session, FieldPath path)
    : Responder(session, {}), session_(session), state_(State::Promised), path_(std::move(path)) {}

Status Binding::checkMayCall() const {
  return state_ == State::Elsewhere ? promiseLeadsElsewhere() : session_.checkMayCall(address());
}

// Cancels are mostly of the oldest calls and promises of the newest, so a search saves every call an index.
IncomingCall* Binding::find(uint32_t id) const {
  if (!calls.empty() && calls.back()->id() == id) return calls.back();
  for (IncomingCall& call : calls) {
    if (call.id() == id) return &call;
  }
  return nullptr;
}

[[gnu::hot, gnu::flatten]] void Binding::reply(IncomingCall& call, Bytes small) {
  Session& session = session_;
  session.replies().send(*this, call, small);
  session.server().onReplied(call);
}

void Binding::keep(BuiltMessage* results) {
  const Rc<Binding> self(this);
  Listed<Binding>::unlink();
  const AnyRef ref = results != nullptr ? referenceAt(results->root().asReader(), path_) : AnyRef();
  const auto channel = ref ? RefAccess::reference(ref).route().channel() : Result<Channel*>(nullptr);
  const Target* target = channel && *channel != nullptr ? &(*channel)->standIn().target() : nullptr;
  if (target == nullptr || !session_.directory().isOwn(*target)) {
    state_ = State::Elsewhere;
    // Not from here, since each call that is sent back can break further promises, to any depth.
    return session_.node().loop().post(*this);
  }
  state_ = State::Bound;
  setAddress({.actor = target->actor, .token = target->token});
  for (IncomingCall* call = calls.front(); call != nullptr;) std::exchange(call, calls.next(*call))->assign();
}

void Binding::run() {
  const Rc<Binding> self(this);
  while (IncomingCall* call = calls.front()) call->turnAway(promiseLeadsElsewhere());
}

}  // namespace errand::detail
