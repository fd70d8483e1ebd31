#include <errand/protocols/async/operation.h>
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
