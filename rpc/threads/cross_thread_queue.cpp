#include <errand/rpc/threads/cross_thread_queue.h>

#include <errand/transport/base/text.h>

namespace errand {
namespace detail {

Status CrossThreadQueue::add(std::unique_ptr<Posted> work, size_t limit) {
  {
    const std::lock_guard lock(mutex_);
    if (closed_) return gone();
    if (queue_.size() >= limit)
      return Error(ErrorCode::Overloaded, concat("the node has maxPosts (", limit, ") waiting"));
    queue_.push_back(std::move(work));
    filled_.store(true, std::memory_order_relaxed);
  }
  bell_->ring();
  return {};
}

std::unique_ptr<Posted> CrossThreadQueue::take() {
  const std::lock_guard lock(mutex_);
  if (queue_.empty()) return nullptr;
  std::unique_ptr<Posted> work = std::move(queue_.front());
  queue_.pop_front();
  filled_.store(!queue_.empty(), std::memory_order_relaxed);
  return work;
}

void CrossThreadQueue::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
}

}  // namespace detail

Status Poster::submit(std::unique_ptr<detail::Posted> work) const {
  if (!crossThreadQueue_) return Error(ErrorCode::InvalidArgument, "the poster has no node");
  return crossThreadQueue_->post(std::move(work));
}

}  // namespace errand
