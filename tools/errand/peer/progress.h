#pragma once

#include <errand/rpc/node.h>

namespace errand::cli {

/// Shows on stderr, if that is a terminal, how far a transfer has got. It leaves nothing behind.
class ProgressBar {
 public:
  ProgressBar(Node& node, std::string label, uint64_t totalBytes);
  ProgressBar(const ProgressBar&) = delete;
  ~ProgressBar();

  template <class AnyPending>
  auto await(AnyPending pending) {
    while (shown_ && !pending.ready()) tick();
    return pending.wait();
  }

 private:
  uint64_t movedBytes() const;
  void tick();

  Node& node_;
  const std::string label_;
  const uint64_t totalBytes_;
  const uint64_t startBytes_;
  const bool shown_;
  unsigned ticks_ = 0;
};

}  // namespace errand::cli
