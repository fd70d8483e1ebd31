#pragma once

#include <errand/transport/base/options.h>

namespace errand::detail {

/// A count of calls and their bytes, against a limit on each. One call always fits, however large.
class Window {
 public:
  bool empty() const { return calls_ == 0; }
  uint64_t calls() const { return calls_; }
  uint64_t sizeBytes() const { return bytes_; }
  bool hasRoom(uint64_t sizeBytes, uint64_t maxCalls, uint64_t maxBytes) const {
    return (isLikely(calls_ < maxCalls) && isLikely(bytes_ + sizeBytes <= maxBytes)) || calls_ == 0;
  }
  void take(uint64_t sizeBytes) {
    ++calls_;
    bytes_ += sizeBytes;
  }
  void give(uint64_t sizeBytes) {
    --calls_;
    bytes_ -= sizeBytes;
  }

  /// A call that it counts has grown or shrunk.
void resize(int64_t changeBytes) { bytes_ += changeBytes; }

/// Why there is no room. `limits` is how the names of the two options start.
  [[gnu::cold, gnu::noinline]] Error overloaded(std::string_view what, std::string_view limits,
                                                uint64_t maxCalls, uint64_t maxBytes) const;

 private:
  uint64_t calls_ = 0;
  uint64_t bytes_ = 0;
};

inline Status checkQueueRoom(const Window& queue, uint64_t sizeBytes, const Options& options) {
  if (queue.hasRoom(sizeBytes, options.maxQueuedCalls, options.maxQueuedBytes)) return {};
  return queue.overloaded("the queue for this actor", "maxQueued", options.maxQueuedCalls,
                          options.maxQueuedBytes);
}

inline Status checkMailboxRoom(const Window& mailbox, uint64_t sizeBytes, const Options& options) {
  if (mailbox.hasRoom(sizeBytes, options.maxMailboxCalls, options.maxMailboxBytes)) [[likely]]
    return {};
  return mailbox.overloaded("the mailbox", "maxMailbox", options.maxMailboxCalls, options.maxMailboxBytes);
}

}  // namespace errand::detail
