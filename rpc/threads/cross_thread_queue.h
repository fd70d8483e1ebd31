#pragma once

#include <errand/rpc/poster.h>
#include <errand/transport/system/waker.h>

#include <deque>

namespace errand::detail {

/// The queue by which other threads reach a node. All of it is safe from any thread.
class CrossThreadQueue : Immovable {
 public:
  CrossThreadQueue(std::shared_ptr<Doorbell> bell, size_t maxPosts)
      : bell_(std::move(bell)), maxPosts_(maxPosts) {}

  Status post(std::unique_ptr<Posted> work) { return add(std::move(work), maxPosts_); }
  /// As `post`, but never Overloaded: for Errand's own messages, whose number something else bounds.
  template <class Work>
  Status deliver(Work work) {
    return add(makePosted(std::move(work)), SIZE_MAX);
  }
  const std::shared_ptr<Doorbell>& bell() const { return bell_; }

  bool empty() const { return !filled_.load(std::memory_order_relaxed); }
  /// Null if it is empty.
  std::unique_ptr<Posted> take();
  /// Accepts no more. What it has can still be taken.
  void close();

  static Error gone() { return {ErrorCode::Disconnected, "the node has been destroyed"}; }

 private:
  Status add(std::unique_ptr<Posted> work, size_t limit);

  const std::shared_ptr<Doorbell> bell_;
  const size_t maxPosts_;
  std::mutex mutex_;
  std::deque<std::unique_ptr<Posted>> queue_;
  bool closed_ = false;
  std::atomic<bool> filled_{false};
};

}  // namespace errand::detail
