#include <errand/transport/system/background.h>

#include <errand/transport/base/text.h>
#include <errand/transport/environment.h>

#include <pthread.h>

#include <condition_variable>
#include <csignal>
#include <map>

namespace errand::detail {

/// The loop's side of a step. No other thread sees it.
struct Background::Record {
  Background& background;
  uint64_t id;
  Job* job;
  SharedBuffer memory;
  std::optional<Status> outcome{};
};

/// What the threads share. A device may call back after the loop has gone.
struct Background::Shared {
  explicit Shared(std::shared_ptr<Doorbell> doorbell) : bell(std::move(doorbell)) {}

  void report(uint64_t id, const Status& status) {
    {
      const std::lock_guard lock(mutex);
      ended.emplace_back(id, status);
      hasEnded = true;
    }
    endings.notify_all();
    bell->ring();
  }

  void work() {
    for (std::unique_lock lock(mutex);; lock.lock()) {
      ++idleThreads;
      arrivals.wait(lock, [this] { return stopping || !queue.empty(); });
      --idleThreads;
      if (stopping) return;
      auto next = queue.extract(queue.begin());
      lock.unlock();
      const Status status = std::exchange(next.mapped(), nullptr)();
      report(next.key(), status);
    }
  }

  const std::shared_ptr<Doorbell> bell;
  std::mutex mutex;
  std::condition_variable arrivals;
  std::condition_variable endings;
  std::map<uint64_t, std::function<Status()>> queue;
  std::vector<std::pair<uint64_t, Status>> ended;
  std::atomic<bool> hasEnded = false;
  size_t idleThreads = 0;
  bool stopping = false;
};

Background::Step::~Step() {
  if (!running()) return;
  record_->job = nullptr;
  withdraw();
}

bool Background::Step::running() const { return record_ && !record_->outcome; }
const Status& Background::Step::status() const { return *record_->outcome; }

void Background::Step::withdraw() {
  if (!running()) return;
  Background& background = record_->background;
  std::unique_lock lock(background.shared_->mutex);
  const auto queued = background.shared_->queue.extract(record_->id);
  lock.unlock();
  if (queued) background.end(record_->id, Error(ErrorCode::Cancelled, "cancelled"));
}

void Background::Step::wait() {
  while (running()) record_->background.awaitAny();
}

Background::Background(Loop& loop)
    : loop_(loop), shared_(std::make_shared<Shared>(loop.service<Waker>().bell())) {
  loop.service<Waker>().add(*this);
}

Background::~Background() {
  while (usingMemory_ > 0) awaitAny();
  // What is left waits for a device's stream, and uses no memory.
  for (const auto& [id, record] : running_)
    record->outcome = Error(ErrorCode::Cancelled, "the loop has gone");
  {
    const std::lock_guard lock(shared_->mutex);
    shared_->stopping = true;
  }
  shared_->arrivals.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

Background::Step Background::begin(Job& job, SharedBuffer memory) {
  Step step;
  step.record_ = std::make_shared<Record>(Record{*this, ++lastId_, &job, std::move(memory)});
  running_.emplace(lastId_, step.record_);
  if (step.record_->memory.size() > 0) ++usingMemory_;
  return step;
}

Background::Step Background::await(Job& job, SharedBuffer memory,
                                   const std::function<void(const DeviceKind::Done&)>& start) {
  const DeviceKind::Done done = [shared = shared_, id = lastId_ + 1](const Status& status) {
    shared->report(id, status);
  };
  Step step = begin(job, std::move(memory));
  try {
    start(done);
  } catch (...) {
    end(step.record_->id, currentExceptionAsError());
  }
  // It may have ended already.
  poll();
  return step;
}

Background::Step Background::runOnThread(Job& job, SharedBuffer memory, std::function<Status()> work) {
  Step step = begin(job, std::move(memory));
  try {
    // A thread would make a simulation depend on the machine.
    if (!loop_.environment().realTime()) {
      shared_->report(lastId_, work());
      return step;
    }
    const std::lock_guard lock(shared_->mutex);
    startThreadIfNeeded().value();
    shared_->queue.emplace(lastId_, std::move(work));
    shared_->arrivals.notify_one();
  } catch (...) {
    end(lastId_, currentExceptionAsError());
  }
  return step;
}

Status Background::startThreadIfNeeded() {
  const uint64_t limit = loop_.options().fileThreads;
  if (limit == 0) return Error(ErrorCode::PermissionDenied, "a file needs a thread, and fileThreads is 0");
  if (shared_->idleThreads > shared_->queue.size() || threads_.size() >= limit) return {};
  // The host's signals are not for these threads, and SIGXFSZ must not end the process.
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  Status status;
  try {
    pthread_setname_np(threads_.emplace_back(&Shared::work, shared_).native_handle(), "errand-files");
  } catch (const std::exception& refusal) {
    if (threads_.empty())
      status = Error(ErrorCode::Overloaded, concat("starting a thread for files: ", refusal.what()));
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return status;
}

void Background::end(uint64_t id, Status status) {
  const auto found = running_.extract(id);
  if (!found) return;
  Record& record = *found.mapped();
  record.outcome = std::move(status);
  if (std::exchange(record.memory, {}).size() > 0) --usingMemory_;
  if (record.job != nullptr) loop_.atTurnEnd(*record.job);
}

bool Background::poll() {
  if (!shared_->hasEnded) return false;
  std::unique_lock lock(shared_->mutex);
  auto ended = std::exchange(shared_->ended, {});
  shared_->hasEnded = false;
  lock.unlock();
  for (auto& [id, status] : ended) end(id, std::move(status));
  return true;
}

bool Background::arm() { return !shared_->hasEnded; }

void Background::awaitAny() {
  {
    std::unique_lock lock(shared_->mutex);
    shared_->endings.wait(lock, [this] { return !shared_->ended.empty(); });
  }
  poll();
}

bool Background::finishAll(Loop& loop) {
  auto* self = loop.findService<Background>();
  if (self == nullptr) return false;
  while (self->usingMemory_ > 0) self->awaitAny();
  loop.flush();
  return self->usingMemory_ > 0 || loop.hasJobs();
}

}  // namespace errand::detail
