#pragma once

#include <errand/transport/base/error.h>
#include <errand/transport/base/fd.h>
#include <errand/transport/base/types.h>

#include <sys/epoll.h>

namespace errand::detail {

class Loop;

/// One epoll descriptor, with a timer and a wake-up inside it. Everything is level-triggered.
class Poller : Immovable {
 public:
  /// Throws if the descriptors are refused.
  Poller();

  int descriptor() const { return epoll_.get(); }
  /// Calls the watchers that are ready, and says whether there were any. If the loop's time for input runs
  /// out, the rest come first in the next call.
  bool poll(Loop& loop);
  /// Blocks until something is ready. The next `poll` dispatches it without asking again.
  void sleep();
  void wakeAt(TimePoint time);
  void wake();

 private:
  friend class Watcher;
  static constexpr int kBatch = 64;

  void fetch(int timeoutMilliseconds);

  Fd epoll_;
  Fd timer_;
  Fd wake_;
  TimePoint timerSetFor_ = kNever;
  epoll_event ready_[kBatch];
  int readyCount_ = 0;
  int dispatched_ = 0;
};

/// Hears of events on one descriptor, which must stay open until `unwatch` or destruction.
class Watcher : Immovable {
 public:
  /// May destroy this or any other watcher.
  virtual void onEvents(uint32_t events) = 0;

 protected:
  Watcher() = default;
  ~Watcher() { unwatch(); }

  /// Starts watching, or changes the events.
  Status watch(Poller& poller, int descriptor, uint32_t events);
  void unwatch();

 private:
  Poller* poller_ = nullptr;
  int descriptor_ = -1;
};

}  // namespace errand::detail
