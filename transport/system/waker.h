#pragma once

#include <errand/transport/loop.h>

#include <atomic>
#include <mutex>

namespace errand::detail {

/// How other threads wake a loop. It may outlive the loop.
class Doorbell : Immovable {
 public:
  explicit Doorbell(Environment& environment) : environment_(&environment) {}

  /// Call it after making the change that the loop should see. It makes a system call only if the loop
  /// sleeps, and says whether it did.
  bool ring() {
    // Pairs with the fence in `Waker::arm`: one side or the other sees the other's store.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return asleep_.load(std::memory_order_relaxed) && wake();
  }

 private:
  friend class Waker;
  bool wake();

  alignas(128) std::atomic<bool> asleep_{false};
  std::mutex mutex_;
  Environment* environment_;  // Null once the waker has gone.
};

/// Polls the queues that other threads fill for one loop.
class Waker final : public LoopService, Polled {
 public:
  explicit Waker(Loop& loop);
  ~Waker() override;

  Loop& loop() const { return loop_; }
  const std::shared_ptr<Doorbell>& bell() const { return bell_; }
  /// It is polled until it unlinks itself. Its `arm` need only say whether it has nothing to do.
  void add(Polled& queue);

 private:
  bool poll() override;
  bool arm() override;

  Loop& loop_;
  const std::shared_ptr<Doorbell> bell_;
  List<Polled> queues_;
  bool armed_ = false;
};

}  // namespace errand::detail
