#include <errand/rpc/server/caller.h>

namespace errand::detail {

Caller::Caller(Directory& directory, MemoryBudget& budget)
    : node_(&directory.node()),
      directory_(directory),
      memory_(budget),
      streams_(node_->loop().options().maxActorsPerConnection) {}

Rc<CallQueue> Caller::queueAt(ActorCell& cell) {
  CallQueue*& queue = queues_[&cell];
  if (queue == nullptr) queue = new CallQueue(*this, cell);
  return Rc(queue);
}

void Caller::setHeldBack(bool heldBack) {
  gate_.shut = heldBack;
  memory_.setHeldBack(heldBack);
  while (EntryQueue* queue = heldBack ? nullptr : gate_.waiting.popFront())
    static_cast<CallQueue*>(queue)->cell().resume(*queue);
}

}  // namespace errand::detail
