#include <errand/protocols/async/actor_scope.h>
#include <errand/transport/loop.h>

namespace errand::detail {
namespace {

// Enough for any chain of clean-up. A callback that sets itself again whatever the result would never end.
constexpr uint8_t kMaxRoundsAfterCancel = 8;

}  // namespace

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
  member.round_ = round_;
  members_.pushBack(member);
  if (!cancellation_) cancel(operation);
}

bool ActorScope::beginCallback(Member& member) {
  member.operation_ = nullptr;
  if (cancellation_) return true;
  if (member.round_ < kMaxRoundsAfterCancel) {
    round_ = member.round_ + 1;
    return true;
  }
  loop_.log(LogLevel::Warning, "dropped a callback that kept starting again after its actor had ended");
  return false;
}

void ActorScope::remove(Member& member) {
  member.scope_ = nullptr;
  member.unlink();
  if (!cancellation_ && empty()) loop_.post(owner_);
}

}  // namespace errand::detail
