#include <errand/protocols/worker/worker_core.h>

#include <errand/transport/base/text.h>

namespace errand::detail {

WorkerCore::WorkerCore(Rc<Engine> engine) : Scheduler(engine->loop()), engine_(std::move(engine)) {
  if (loop_.options().tagOffload) messenger_.tags().offload();
  engine_->onAccepted([this](Connection& connection) { messenger_.peerOf(connection); });
  loop_.environment().setService([this] {
    const Rc<WorkerCore> self(this);
    progress();
    return finished_ || arm();
  });
}

WorkerCore::~WorkerCore() = default;

bool WorkerCore::progress() {
  const Rc<WorkerCore> self(this);
  noticeSubmitted();
  const bool worked = loop_.progress();
  if (ending()) [[unlikely]]
    shutDown();
  return worked;
}

bool WorkerCore::arm() {
  noticeSubmitted();
  return loop_.arm();
}

template <class Done>
void WorkerCore::drive(Done done) {
  if (inForkedChild()) [[unlikely]]
    raise(forkedChildError());
  const Rc<WorkerCore> self(this);
  loop_.runUntil([&] {
    noticeSubmitted();
    return ending() || done();
  });
  if (!loop_.inTurn()) loop_.flush();
  if (ending()) [[unlikely]]
    shutDown();
  // The worker is no longer armed, so a host that also drives it must look again.
  loop_.askDriverAgain();
}

void WorkerCore::run() {
  drive([this] { return stopWanted_.load(std::memory_order_relaxed) && stopWanted_.exchange(false); });
}

[[gnu::flatten]] bool WorkerCore::runUntil(const std::function<bool()>& condition, Duration timeout) {
  if (timeout != kForever) return runUntilOrTimeout(condition, timeout);
  bool met = false;
  drive([&] { return met = condition(); });
  return met;
}

bool WorkerCore::runUntilOrTimeout(const std::function<bool()>& condition, Duration timeout) {
  struct Limit final : Timer {
    void run() override { passed = true; }
    bool passed = false;
  };
  const Rc<WorkerCore> self(this);
  Limit limit;
  if (!inForkedChild()) loop_.startTimer(limit, std::max(timeout, Duration(0)));
  bool met = false;
  drive([&] { return (met = condition()) || limit.passed; });
  return met;
}

Status WorkerCore::waitFor(const Operation& operation) {
  const auto done = [&] { return operation.done(); };
  if (inForkedChild()) [[unlikely]]
    return done() ? Status() : forkedChildError();
  if (!loop_.inTurn()) [[likely]] {
    drive(done);
    // Only a task that awaits something foreign can outlast its worker.
    if (!done()) return messenger_.destroyedError().withDelivery(Delivery::Unknown);
  } else if (!done()) {
    return Error(ErrorCode::Deadlock, "wait() would block the worker from inside; use co_await or then()",
                 Delivery::Unknown);
  }
  return {};
}

void WorkerCore::stop() {
  stopWanted_.store(true);
  loop_.environment().wake();
}

Status WorkerCore::submit(std::function<void()> work) {
  if (inForkedChild()) return forkedChildError();
  if (!work) return Error(ErrorCode::InvalidArgument, "the submitted work is null");
  // The work may destroy the worker, so it must not start until this has finished with that.
  const std::lock_guard lock(submittedMutex_);
  if (!takesSubmissions_) return messenger_.destroyedError();
  if (const uint64_t limit = loop_.options().maxQueuedCalls; submitted_.size() >= limit)
    return Error(ErrorCode::Overloaded, concat("submitted work has reached maxQueuedCalls (", limit, ")"));
  submitted_.push_back(std::move(work));
  if (!hasSubmitted_.exchange(true)) loop_.environment().wake();
  return {};
}

void WorkerCore::runSubmitted() {
  std::unique_lock lock(submittedMutex_);
  const auto batch = std::exchange(submitted_, {});
  hasSubmitted_.store(false);
  lock.unlock();
  for (const auto& work : batch) guarded(work);
}

void WorkerCore::shutDown() {
  messenger_.beginEnding();
  if (loop_.inTurn() || std::exchange(tearingDown_, true)) return;
  const Rc<WorkerCore> self(this);
  {
    const std::lock_guard lock(submittedMutex_);
    takesSubmissions_ = false;
  }
  noticeSubmitted();
  engine_->shutDown(Error(ErrorCode::Disconnected, "the worker was destroyed"));
  root().cancel(messenger_.destroyedError());
  messenger_.cancelOperations();
  finished_ = true;
  loop_.environment().setService([] { return true; });
  messenger_.clear();
  loop_.flush();
  loop_.askDriverAgain();
}

}  // namespace errand::detail
