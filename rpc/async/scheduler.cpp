#include <errand/rpc/async/operation.h>
#include <errand/rpc/pending.h>
#include <errand/transport/base/text.h>

#include <kj/exception.h>

namespace errand {
namespace detail {
namespace {

class Sleep : public Operation, Timer {
 public:
  Sleep(Scheduler* scheduler, Duration duration) : Operation(scheduler) {
    scheduler->loop().startTimer(*this, std::max(duration, Duration(0)));
  }

 private:
  std::string_view label() const override { return "a sleep"; }
  void run() override { finish(); }
};

}  // namespace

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

void Scheduler::reportEscapedException() {
  ++loop_.counters().callbackExceptions;
  loop_.log(LogLevel::Warning, concat("a callback threw: ", describeException().message()));
}

Error describeException() {
  try {
    throw;
  } catch (const kj::Exception& exception) {
    return {ErrorCode::Failed, exception.getDescription().cStr()};
  } catch (...) {
    return currentExceptionAsError();
  }
}

Pending<void> sleepOn(Scheduler& scheduler, Duration duration) {
  const auto operation = makeOperation<Sleep>(&scheduler, duration);
  scheduler.current().adopt(*operation);
  return Pending<void>(*operation);
}

}  // namespace detail

Pending<void> sleep(SaturatingDuration duration) {
  if (detail::running.scheduler == nullptr) {
    detail::raiseMisuse("errand::sleep is for handlers, tasks and callbacks; elsewhere use Node::sleep");
  }
  return detail::sleepOn(*detail::running.scheduler, duration);
}

}  // namespace errand
