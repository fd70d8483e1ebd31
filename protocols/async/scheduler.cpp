#include <errand/protocols/async/operation.h>

namespace errand::detail {

void Context::cancel(const Error& why) {
  if (!cancellation_) return;
  cancellation_ = why;
  // One that takes time to end leaves the list here, since it has heard all that this has to say.
  while (Operation* operation = operations_.popFront()) Rc(operation)->onContextCancelled(why);
}

void Context::adopt(Operation& operation) {
  operation.unlink();
  if (!cancellation_) [[unlikely]]
    return operation.onContextCancelled(cancellation_.error());
  adoptNew(operation);
  operation.onAdopted(this);
}

bool Context::waitsFor(uint64_t token) const {
  for (const Operation& operation : operations_) {
    if (operation.waitsFor(token)) return true;
  }
  return false;
}

void Context::disown() {
  while (Operation* operation = operations_.front()) scheduler_.root().adopt(*Rc(operation));
}

void Operation::askToCancel() {
  if (!done_ && !scheduler_->inForkedChild()) cancel(scheduler_->dropped(), Urgency::Agreed);
}

void Operation::abandon() {
  if (done_ || scheduler_->inForkedChild() || wantedByOthers()) return;
  cancel(scheduler_->dropped(), Urgency::Now);
}

}  // namespace errand::detail
