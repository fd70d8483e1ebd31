#include <errand/protocols/async/scheduler.h>

#include <errand/protocols/async/operation.h>
#include <errand/transport/base/text.h>
#include <errand/transport/loop.h>

#include <algorithm>

namespace errand::detail {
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

class TimeLimit final : public Counted, Timer {
 public:
  TimeLimit(Operation& operation, Duration limit)
      : operation_(operation), limit_(std::max(limit, Duration(0))) {
    operation.scheduler()->loop().startTimer(*this, limit_);
  }

 private:
  void run() override {
    Rc(&operation_)
        ->cancel(Error(ErrorCode::DeadlineExceeded,
                       concat("its timeout passed (", formatDuration(limit_), ")"), Delivery::Unknown),
                 Urgency::Agreed);
  }

  Operation& operation_;
  const Duration limit_;
};

}  // namespace

Scheduler::Scheduler(Loop& loop) : loop_(loop), mark_(loop.processMark()) {}

[[gnu::hot]] void Scheduler::post(Job& job) { loop_.post(job); }
[[gnu::hot]] void Waiter::wake() { scheduler->loop().post(*this); }

[[gnu::hot]] void* Scheduler::allocate(size_t sizeBytes) { return loop_.blocks().take(sizeBytes); }
[[gnu::hot]] void Scheduler::deallocate(void* block, size_t sizeBytes) noexcept {
  loop_.blocks().give(block, sizeBytes);
}

Error Scheduler::reportEscapedException() {
  Error error = exceptionAsError();
  ++loop_.counters().callbackExceptions;
  loop_.log(LogLevel::Warning, concat("a callback threw: ", error.message()));
  return error;
}

Rc<Operation> makeSleep(Scheduler& scheduler, Duration duration) {
  Rc<Operation> operation = makeOperation<Sleep>(&scheduler, duration);
  scheduler.current().adopt(*operation);
  return operation;
}

Rc<Counted> makeTimeLimit(Operation& operation, Duration limit) {
  return Rc<Counted>(new TimeLimit(operation, limit));
}

}  // namespace errand::detail
