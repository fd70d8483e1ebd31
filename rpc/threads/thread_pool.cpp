#include <errand/rpc/offload.h>

#include <errand/rpc/core/node_core.h>
#include <errand/transport/base/text.h>
#include <errand/transport/environment.h>

#include <condition_variable>
#include <csignal>
#include <deque>
#include <thread>

namespace errand {

using namespace detail;

struct ThreadPool::State {
  void add(std::function<void()> work) {
    const std::lock_guard lock(mutex);
    if (unfinished >= maxThreads && unfinished - maxThreads >= maxQueued)
      throw Exception(ErrorCode::Overloaded, concat("the thread pool has ", maxQueued, " waiting"));
    if (unfinished >= threads.size() && threads.size() < maxThreads) startThread();
    queue.push_back(std::move(work));
    ++unfinished;
    changed.notify_one();
  }

  // The host's signals must not be handled here. A thread inherits the mask of the one that starts it.
  void startThread() {
    struct Blocked {
      Blocked() {
        sigset_t all;
        sigfillset(&all);
        for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
        pthread_sigmask(SIG_BLOCK, &all, &before);
      }
      ~Blocked() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
      sigset_t before;
    } const blocked;
    threads.emplace_back([this] { serve(); });
  }

  void serve() {
    for (std::unique_lock lock(mutex);; --unfinished) {
      changed.wait(lock, [this] { return stopping || !queue.empty(); });
      if (stopping) return;
      std::function<void()> work = std::move(queue.front());
      queue.pop_front();
      lock.unlock();
      std::exchange(work, nullptr)();
      lock.lock();
    }
  }

  size_t maxThreads = 0;
  size_t maxQueued = 0;
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> queue;
  size_t unfinished = 0;
  bool stopping = false;
  std::vector<std::thread> threads;
};

ThreadPool::ThreadPool(size_t maxThreads, size_t maxQueued) : state_(std::make_unique<State>()) {
  if (maxThreads == 0) raiseMisuse("a thread pool needs a thread");
  state_->maxThreads = maxThreads;
  state_->maxQueued = maxQueued;
}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(state_->mutex);
    state_->stopping = true;
  }
  state_->changed.notify_all();
  for (std::thread& thread : state_->threads) thread.join();
}

Executor ThreadPool::executorFor(Node& node) {
  if (coreOf(node).loop().environment().realTime())
    return [state = state_.get()](std::function<void()> work) { state->add(std::move(work)); };
  // A thread would make the run depend on more than its seed.
  return [&node](std::function<void()> work) {
    const RunningScope scope(&schedulerOf(node), nullptr);
    node.sleep(Duration(0)).then([work = std::move(work)](const Status&) { work(); });
  };
}

}  // namespace errand
