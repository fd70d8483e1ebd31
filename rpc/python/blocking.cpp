// A node that has no loop and no thread. One waiting thread leads, which is to take the turns, and the others
// follow.
#include <errand/rpc/python/core.h>
#include <errand/rpc/python/pending.h>

#include <poll.h>

#include <ctime>

namespace errand::python {
namespace {

// A signal that another thread takes interrupts no wait here, so Python is asked this often.
constexpr std::chrono::milliseconds kSignalInterval{50};

}  // namespace

void Core::refuseNestedCall() {
  throw Exception(ErrorCode::Deadlock,
                  "a blocking call cannot be made from inside another on the same connection");
}

void Core::wait(const Operation& operation) {
  requireOwnProcess();
  if (holder_ == std::this_thread::get_id()) refuseNestedCall();
  struct Leaving {
    Core& core;
    ~Leaving() { core.wakeFollowers(!core.leading_); }
  } const leaving{*this};
  while (!operation.ended) {
    leading_ ? follow(operation) : lead(operation);
    if (interruption_) std::rethrow_exception(std::exchange(interruption_, nullptr));
    passOnLogs();
    if (!operation.ended) checkSignals();
    requireOwnProcess();
  }
}

void Core::lead(const Operation& operation) {
  struct Leading {
    bool& flag;
    ~Leading() { flag = false; }
  } const leading{leading_ = true};
  pollfd watched{-1, POLLIN, 0};
  runLoop([&](Node& node) {
    const TimePoint until = node.now() + kSignalInterval;
    for (anyEnded_ = false; !operation.ended;) {
      node.progress();
      if (anyEnded_ || contenders_ > 0) return;
      if (node.arm()) return void(watched.fd = node.descriptor());
      if (node.now() >= until) return;
    }
  });
  wakeFollowers(false);
  if (operation.ended) return;
  const WithoutGil sleeping;
  if (watched.fd >= 0) poll(&watched, 1, kSignalInterval.count());
  // A mutex is not fair, and this thread would have it back before another has woken.
  while (contenders_ > 0) std::this_thread::yield();
}

void Core::follow(const Operation& operation) {
  Follower self{&operation, {}};
  sem_init(&self.woken, 0, 0);
  followers_.push_back(&self);
  {
    const WithoutGil sleeping;
    const auto until = (std::chrono::steady_clock::now() + kSignalInterval).time_since_epoch();
    const timespec time{until / std::chrono::seconds(1), (until % std::chrono::seconds(1)).count()};
    sem_clockwait(&self.woken, CLOCK_MONOTONIC, &time);
  }
  std::erase(followers_, &self);
  sem_destroy(&self.woken);
}

void Core::wakeFollowers(bool toLead) {
  if (inherited()) return;
  for (Follower* follower : followers_) {
    if (follower->operation->ended || std::exchange(toLead, false)) sem_post(&follower->woken);
  }
}

void Core::flush() {
  if (!blocking() || inherited() || closed_ || leading_ || depth_ > 0 || !tryLock()) return;
  try {
    node_->progress();
  } catch (const std::bad_alloc&) {
    // Destructors call this. The next call meets the shortage too, and reports it.
  }
  unlock();
}

}  // namespace errand::python
