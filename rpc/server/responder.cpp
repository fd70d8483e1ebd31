#include <errand/rpc/server/responder.h>

namespace errand::detail {

Result<CallQueue*> Responder::resolve() {
  if (awaitsAddress()) return nullptr;
  // First, since one that has been resolved is trusted from then on.
  if (Status status = checkMayCall(); !status) return status.error();
  ActorCell* cell = address_.name.empty() ? directory_.find(address_.actor, address_.token)
                                          : directory_.findOrBuiltin(address_.name);
  if (cell == nullptr || !queue_ || &queue_->cell() != cell)
    queue_ = cell != nullptr ? caller_->queueAt(*cell) : Rc<CallQueue>();
  version_ = directory_.version();
  if (!queue_) return noActor(address_.name);
  return queue_.get();
}

}  // namespace errand::detail
