#pragma once

#include <errand/rpc/core/node_core.h>
#include <errand/rpc/offload.h>
#include <errand/rpc/ref.h>
#include <errand/rpc/threads/cross_thread_queue.h>

#include <unordered_map>

namespace errand::detail {

/// A node's dealings with other threads. It is made when first needed, so other nodes pay nothing for it.
class ThreadHub final : public ThreadWork, Polled, Job {
 public:
  explicit ThreadHub(NodeCore& node);

  Waker& waker() { return waker_; }
  const std::shared_ptr<CrossThreadQueue>& queue() const { return crossThreadQueue_; }
  bool closed() const { return closed_; }

  /// The references of blocking clients, which must be made and dropped on this thread.
  std::unordered_map<const void*, AnyRef>& clientRefs() { return clientRefs_; }
  void add(Offloaded& work) { offloaded_.pushBack(work); }

  void close() override;
  bool endOffloaded() override;

 private:
  bool poll() override;
  bool arm() override { return crossThreadQueue_->empty(); }
  void run() override;

  NodeCore& node_;
  Waker& waker_;
  const std::shared_ptr<CrossThreadQueue> crossThreadQueue_;
  std::unordered_map<const void*, AnyRef> clientRefs_;
  List<Offloaded> offloaded_;
  bool closed_ = false;
};

ThreadHub& threadsOf(NodeCore& node);

}  // namespace errand::detail
