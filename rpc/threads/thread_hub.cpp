#include <errand/rpc/threads/thread_hub.h>

namespace errand {
namespace detail {
namespace {

constexpr int kPostsPerTurn = 128;

}  // namespace

ThreadHub::ThreadHub(NodeCore& node)
    : node_(node),
      waker_(node.loop().service<Waker>()),
      crossThreadQueue_(std::make_shared<CrossThreadQueue>(waker_.bell(), node.loop().options().maxPosts)) {
  waker_.add(*this);
  if (!node.root().cancellation()) close();
}

bool ThreadHub::poll() {
  if (crossThreadQueue_->empty()) return false;
  node_.loop().post(*this);
  return true;
}

void ThreadHub::run() {
  const RunningScope scope(&node_, nullptr);
  for (int i = 0; i < kPostsPerTurn && (i == 0 || !node_.loop().turnIsOver()); ++i) {
    const std::unique_ptr<Posted> work = crossThreadQueue_->take();
    if (!work) return;
    try {
      work->run(node_.facade());
    } catch (...) {
      node_.reportEscapedException();
    }
  }
  // Otherwise the next poll finds the rest, and the network has its turn first.
  if (closed_) node_.loop().post(*this);
}

void ThreadHub::close() {
  closed_ = true;
  crossThreadQueue_->close();
  clientRefs_.clear();
  poll();
}

bool ThreadHub::endOffloaded() {
  const bool any = !offloaded_.empty();
  while (Offloaded* work = offloaded_.front()) {
    work->withdraw(node_.root().cancellation().error(), Urgency::Now);
  }
  return any;
}

ThreadHub& threadsOf(NodeCore& node) {
  if (!node.threadWork()) node.threadWork() = std::make_unique<ThreadHub>(node);
  return static_cast<ThreadHub&>(*node.threadWork());
}

}  // namespace detail

Poster Node::poster() { return Poster(threadsOf(core_).queue()); }

}  // namespace errand
