#include <errand/rpc/async/actor_scope.h>

namespace errand::detail {

void ActorScope::cancel(const Error& why) {
  if (!cancellation_) return;
  cancellation_ = why;
  // Members leave only from the run queue, so none does meanwhile.
  for (const Member& member : members_) {
    if (member.operation_ != nullptr) cancel(*member.operation_);
  }
}

void ActorScope::cancel(Operation& operation) const {
  if (!operation.done() && !operation.independent()) operation.onContextCancelled(cancellation_.error());
}

void ActorScope::add(Member& member, Operation& operation) {
  member.scope_ = this;
  member.operation_ = &operation;
  members_.pushBack(member);
  if (!cancellation_) cancel(operation);
}

void ActorScope::remove(Member& member) {
  member.scope_ = nullptr;
  member.unlink();
  if (!cancellation_ && empty()) loop_.post(owner_);
}

}  // namespace errand::detail
