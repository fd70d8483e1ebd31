#include <errand/transport/system/poller.h>

#include <errand/transport/loop.h>

#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace errand::detail {
namespace {

Fd opened(const char* name, int (*call)()) {
  Fd file = openDescriptor(call);
  if (!file) raise(systemError(name, errno));
  return file;
}

void clear(const Fd& counter) {
  uint64_t count = 0;
  [[maybe_unused]] const ssize_t ignored = ::read(counter.get(), &count, sizeof count);
}

}  // namespace

Poller::Poller()
    : epoll_(opened("epoll_create1", [] { return epoll_create1(EPOLL_CLOEXEC); })),
      timer_(opened("timerfd_create",
                    [] { return timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK); })),
      wake_(opened("eventfd", [] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); })) {
  for (Fd* own : {&timer_, &wake_}) {
    epoll_event event{EPOLLIN, {own}};
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, own->get(), &event) != 0)
      raise(systemError("epoll_ctl", errno));
  }
}

void Poller::fetch(int timeoutMilliseconds) {
  if (dispatched_ < readyCount_) return;
  dispatched_ = 0;
  readyCount_ = std::max(0, epoll_wait(epoll_.get(), ready_, kBatch, timeoutMilliseconds));
}

void Poller::sleep() { fetch(-1); }

[[gnu::hot]] bool Poller::poll(Loop& loop) {
  // A batch that was left over says nothing of what is ready now, so the caller should ask again.
  bool worked = dispatched_ > 0 && dispatched_ < readyCount_;
  fetch(0);
  while (dispatched_ < readyCount_) {
    const epoll_event event = ready_[dispatched_++];
    void* target = event.data.ptr;
    if (target == &timer_) {
      clear(timer_);
      timerSetFor_ = kNever;
    } else if (target == &wake_) {
      clear(wake_);
    } else if (target != nullptr) {
      static_cast<Watcher*>(target)->onEvents(event.events);
      worked = true;
      if (dispatched_ < readyCount_ && loop.inputIsOver()) break;
    }
  }
  return worked;
}

void Poller::wakeAt(TimePoint time) {
  // Moving the timer later would cost a system call for every call made. One early wake-up is cheaper.
  if (time >= timerSetFor_) return;
  timerSetFor_ = time;
  const int64_t nanoseconds = std::max<int64_t>(time.time_since_epoch().count(), 1);
  const itimerspec when{{}, {nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000}};
  timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &when, nullptr);
}

void Poller::wake() {
  const int savedErrno = errno;
  eventfd_write(wake_.get(), 1);
  errno = savedErrno;
}

Status Watcher::watch(Poller& poller, int descriptor, uint32_t events) {
  epoll_event event{events, {this}};
  if (epoll_ctl(poller.descriptor(), poller_ != nullptr ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, descriptor,
                &event) != 0) {
    return systemError("epoll_ctl", errno);
  }
  poller_ = &poller;
  descriptor_ = descriptor;
  return {};
}

void Watcher::unwatch() {
  Poller* poller = std::exchange(poller_, nullptr);
  if (poller == nullptr) return;
  // Closing would not be enough: a forked child may hold the descriptor too.
  epoll_ctl(poller->descriptor(), EPOLL_CTL_DEL, descriptor_, nullptr);
  for (epoll_event& event : std::span(poller->ready_, poller->readyCount_)) {
    if (event.data.ptr == this) event.data.ptr = nullptr;
  }
}

}  // namespace errand::detail
