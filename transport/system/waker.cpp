#include <errand/transport/system/waker.h>

#include <errand/transport/environment.h>

namespace errand::detail {

bool Doorbell::wake() {
  if (!asleep_.exchange(false)) return false;
  const std::lock_guard lock(mutex_);
  if (environment_ != nullptr) environment_->wake();
  return environment_ != nullptr;
}

Waker::Waker(Loop& loop) : loop_(loop), bell_(std::make_shared<Doorbell>(loop.environment())) {
  loop_.setWaker(this);
  loop_.startPolling(*this);
}

Waker::~Waker() {
  loop_.setWaker(nullptr);
  const std::lock_guard lock(bell_->mutex_);
  bell_->environment_ = nullptr;
}

void Waker::add(Polled& queue) {
  queues_.pushBack(queue);
  loop_.startPolling(*this);
}

bool Waker::poll() {
  if (std::exchange(armed_, false)) bell_->asleep_.store(false, std::memory_order_relaxed);
  bool worked = false;
  for (Polled* queue = queues_.front(); queue != nullptr;) {
    Polled* next = queues_.next(*queue);
    worked |= queue->poll();
    // A callback can close another link. The rest then wait for the next turn.
    queue = next != nullptr && next->linked() ? next : nullptr;
  }
  return worked;
}

bool Waker::arm() {
  armed_ = true;
  bell_->asleep_.store(true, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (Polled& queue : queues_) {
    if (!queue.arm()) return false;
  }
  return true;
}

}  // namespace errand::detail
