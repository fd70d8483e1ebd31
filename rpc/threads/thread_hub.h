#pragma once

#include <errand/rpc/offload.h>
#include <errand/rpc/ref.h>
#include <errand/rpc/threads/inlet.h>

#include <unordered_map>

namespace errand::detail {

class NodeCore;

/// A node's dealings with other threads. It is made when first needed, so other nodes pay nothing for it.
class ThreadHub final : Polled, Job {
 public:
  explicit ThreadHub(NodeCore& node);

  Doorway& doorway() { return doorway_; }
  const std::shared_ptr<Inlet>& inlet() const { return inlet_; }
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
  bool arm() override { return inlet_->empty(); }
  void run() override;

  NodeCore& node_;
  Doorway doorway_;
  const std::shared_ptr<Inlet> inlet_;
  std::unordered_map<const void*, AnyRef> clientRefs_;
  List<Offloaded> offloaded_;
  bool closed_ = false;
};

}  // namespace errand::detail
