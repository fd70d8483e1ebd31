#include "engine.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <csignal>

#include "report.h"

namespace nic {
namespace {

// Clients spin, and the model must get a turn among them: short time slices let it preempt them on waking.
// Kernels before 6.12 ignore the slice.
void askForPromptWakeUps() {
  struct {
    uint32_t size = 48;
    uint32_t policy = SCHED_OTHER;
    uint64_t flags = 0;
    int32_t nice = getpriority(PRIO_PROCESS, 0);
    uint32_t priority = 0;
    uint64_t sliceNs = 100'000;
    uint64_t unused[2] = {};
  } attributes;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
  prctl(PR_SET_TIMERSLACK, 1000);
}

}  // namespace

void ModelLock::lock() {
  ++waiters_;
  mutex_.lock();
  --waiters_;
}

void ModelLock::lockAfterClients() {
  if (waiters_ != 0) usleep(10);
  mutex_.lock();
}

Engine::Engine(const std::string& directory, Device::EventRegistry& events, ModelLock& lock)
    : lock_(lock), device_(directory, events) {
  // The client's signals are not for this thread, but a sanitizer should still see it crash.
  sigset_t blocked;
  sigset_t previous;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV);
  sigdelset(&blocked, SIGBUS);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  auto start = [](void* self) -> void* {
    static_cast<Engine*>(self)->run();
    return nullptr;
  };
  int error = pthread_create(&thread_, nullptr, start, this);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  require(error == 0, error, "cannot start the model's thread");
  // A starting thread takes the locks of a sanitizer's allocator, which a fork must not find held.
  started_.wait(false);
}

Engine::~Engine() {
  stopping_ = true;
  device_.fabric().wake();
  pthread_join(thread_, nullptr);
}

void Engine::run() {
  prctl(PR_SET_NAME, "nic-model");
  askForPromptWakeUps();
  started_ = true;
  started_.notify_one();
  while (!stopping_) {
    lock_.lockAfterClients();
    std::chrono::nanoseconds pause = device_.step();
    lock_.unlock();
    if (pause.count() > 0) device_.fabric().wait(pause);
  }
}

}  // namespace nic
