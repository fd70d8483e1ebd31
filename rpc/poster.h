#pragma once

#include <errand/transport/base/error.h>
#include <errand/transport/base/types.h>

#include <memory>

namespace errand {

class Node;

namespace detail {

class BlockingCore;
class CrossThreadQueue;

/// Work on its way to a node's thread.
class Posted : Immovable {
 public:
  virtual ~Posted() = default;
  virtual void run(Node& node) = 0;
};

template <class Work>
std::unique_ptr<Posted> makePosted(Work work) {
  struct Made final : Posted {
    explicit Made(Work&& given) : held(std::move(given)) {}
    void run(Node& node) override { held(node); }
    Work held;
  };
  return std::make_unique<Made>(std::move(work));
}

}  // namespace detail

/// Hands work to a node from any thread. It is a value that any number of threads may use at once, also after
/// the node has gone.
class Poster {
 public:
  /// One whose posts all fail.
  Poster() = default;
  explicit Poster(std::shared_ptr<detail::CrossThreadQueue> queue) : crossThreadQueue_(std::move(queue)) {}

  /// Has the node call `work(node)` from its run queue, and destroy it there. Work that is accepted runs
  /// exactly once, in the order accepted, even if the node is destroyed first. This never waits: it fails as
  /// Overloaded while `Options::maxPosts` are queued, and as Disconnected once the node has gone.
  template <class Work>
  Status post(Work work) const {
    return submit(detail::makePosted(std::move(work)));
  }

 private:
  friend class detail::BlockingCore;
  Status submit(std::unique_ptr<detail::Posted> work) const;

  std::shared_ptr<detail::CrossThreadQueue> crossThreadQueue_;
};

}  // namespace errand
