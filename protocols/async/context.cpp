// The tree of contexts and operations: adoption, cancellation and search, none of them by recursion.
#include <errand/protocols/async/operation.h>

namespace errand::detail {
namespace {

enum class Step : uint8_t { Next, Descend, Stop };

}  // namespace

// Depth first. `visit` must leave the lists as they are. Returns whether it stopped.
template <class Visit>
bool Context::walk(Visit visit) const {
  const Context* context = this;
  for (Operation* operation = operations_.front();;) {
    while (operation == nullptr) {
      if (context == this) return false;
      const Operation& owner = static_cast<const InnerContext*>(context)->owner_;
      context = owner.context_;
      operation = context->operations_.next(owner);
    }
    InnerContext* inner = operation->innerContext();
    const Step step = visit(*operation, inner);
    if (step == Step::Stop) return true;
    if (step == Step::Descend && inner != nullptr) {
      context = inner;
      operation = inner->operations_.front();
    } else {
      operation = context->operations_.next(*operation);
    }
  }
}

bool Context::waitsFor(uint64_t token) const {
  return walk([&](const Operation& operation, const InnerContext*) {
    return operation.waitsFor(token) ? Step::Stop : Step::Descend;
  });
}

void Context::cancel(const Error& why) {
  if (!cancellation_) return;
  cancellation_ = why;
  // One that takes time to end leaves the list here, since it has heard all that this has to say.
  while (Operation* operation = operations_.popFront()) {
    Context* inner = operation->innerContext();
    if (inner == nullptr) {
      Rc(operation)->cancel(why, Urgency::Agreed);
      continue;
    }
    inner->inheritance_ = nullptr;
    if (inner->cancellation_) inner->cancellation_ = why;
    while (Operation* part = inner->operations_.back()) {
      part->unlink();
      operations_.pushFront(*part);
      part->context_ = this;
    }
  }
}

// Most operations move to a context near their own, so this seldom climbs far.
bool Context::liesWithin(const Operation& operation) const {
  for (const Context* context = this; !operation.belongsTo(context);) {
    const Operation* owner = context->enclosingOperation();
    if (owner == &operation) return true;
    if (owner == nullptr || !owner->linked()) break;
    context = owner->context_;
  }
  return false;
}

void Context::adopt(Operation& operation) {
  if (!cancellation_) [[unlikely]] {
    operation.unlink();
    return operation.onContextCancelled(cancellation_.error());
  }
  InnerContext* inner = operation.innerContext();
  // A task that awaits itself or its ancestor would form a ring that no cancellation could reach.
  if (inner != nullptr && (inner == this || (!inner->operations_.empty() && liesWithin(operation)))) return;
  operation.unlink();
  adoptNew(operation);
  if (inner != nullptr) inner->inherit(inheritance_);
}

void Context::disown() {
  while (Operation* operation = operations_.front()) scheduler_.root().adopt(*Rc(operation));
}

void InnerContext::inherit(const Inheritance* inheritance) {
  if (std::exchange(inheritance_, inheritance) == inheritance) return;
  walk([&](const Operation&, Context* inner) {
    const bool changed = inner != nullptr && std::exchange(inner->inheritance_, inheritance) != inheritance;
    return changed ? Step::Descend : Step::Next;
  });
}

void InnerContext::cancelAndDetach(const Error& why) {
  inheritance_ = nullptr;
  cancel(why);
}

void Operation::onContextCancelled(const Error& why) {
  if (InnerContext* inner = innerContext()) return inner->cancelAndDetach(why);
  cancel(why, Urgency::Agreed);
}

void Operation::askToCancel() {
  if (!done_ && !scheduler_->inForkedChild()) cancel(scheduler_->dropped(), Urgency::Agreed);
}

void Operation::abandon() {
  if (done_ || scheduler_->inForkedChild() || wantedByOthers()) return;
  cancel(scheduler_->dropped(), Urgency::Now);
}

}  // namespace errand::detail
