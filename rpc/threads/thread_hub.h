#pragma once

#include <errand/rpc/offload.h>
#include <errand/rpc/ref.h>
#include <errand/rpc/threads/cross_thread_queue.h>

#include <unordered_map>

namespace errand::detail {

class NodeCore;

/// A node's dealings with other threads. It is made when first needed, so other nodes pay nothing for it.
class ThreadHub final : Polled, Job {
 public:
  explicit ThreadHub(NodeCore& node);

  Waker& waker() { return waker_; }
  const std::shared_ptr<CrossThreadQueue>& queue() const { return crossThreadQueue_; }
  bool closed() const { return closed_; }

  /// The references of blocking clients, which must be made and dropped on this thread.
  std::unordered_map<const void*, AnyRef>& clientRefs() { return clientRefs_; }
  void add(Offloaded& work) { offloaded_.pushBack(work); }

  /// The node is going: it accepts no more posts, and those that it has are in the run queue.
  void close();
  /// Ends offloaded work, waiting for what has started. Says whether there was any.
  bool endOffloaded();

 private:
  bool poll() override;
  bool arm() override { return crossThreadQueue_->empty(); }
  void run() override;

  NodeCore& node_;
  Waker waker_;
  const std::shared_ptr<CrossThreadQueue> crossThreadQueue_;
  std::unordered_map<const void*, AnyRef> clientRefs_;
  List<Offloaded> offloaded_;
  bool closed_ = false;
};

}  // namespace errand::detail
