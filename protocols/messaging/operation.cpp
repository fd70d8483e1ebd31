#include <errand/protocols/messaging/operation.h>

#include <algorithm>

namespace errand::detail {

void MessagingOperation::expireAfter(Duration limit) {
  Loop& loop = scheduler()->loop();
  if (done() || scheduler()->inForkedChild() || limit >= loop.remaining(*this)) return;
  loop.startTimer(*this, std::max(limit, Duration(0)));
}

void MessagingOperation::run() {
  Rc(this)->cancel(Error(ErrorCode::DeadlineExceeded, "the timeout passed"), Urgency::Agreed);
}

// Whatever a Future holds that is not done is a MessagingOperation.
void setTimeout(Operation& operation, Duration limit) {
  if (!operation.done()) static_cast<MessagingOperation&>(operation).expireAfter(limit);
}

Status waitAndFlush(Scheduler& scheduler, const Operation* operation) {
  const bool done = operation == nullptr || operation->done();
  if (scheduler.inForkedChild()) [[unlikely]]
    return done ? Status() : forkedChildError();
  if (!done) return scheduler.waitFor(*operation);
  if (Loop& loop = scheduler.loop(); !loop.inTurn()) {
    loop.flush();
    loop.askDriverAgain();
  }
  return {};
}

Error forkedChildError() { return {ErrorCode::InvalidArgument, "a forked child needs a worker of its own"}; }

Rc<Operation> failedOperation(Scheduler& scheduler, const Error& error) {
  Rc<Operation> operation = makeOperation<Operation>(&scheduler);
  operation->finish(error);
  return operation;
}

}  // namespace errand::detail
