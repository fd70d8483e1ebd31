#pragma once

#include <errand/transport/base/options.h>

#include <string_view>

namespace errand::detail {

/// A count of calls and their bytes, against a limit on each. One call always fits, however large.
class Window {
 public:
  /// With no limits.
  Window() = default;
  Window(uint64_t maxCalls, uint64_t maxBytes) { setLimits(maxCalls, maxBytes); }
  void setLimits(uint64_t maxCalls, uint64_t maxBytes);

  bool empty() const { return callsLeft_ == maxCalls_; }
  uint64_t calls() const { return maxCalls_ - callsLeft_; }
  uint64_t sizeBytes() const { return maxBytes_ - bytesLeft_; }

  bool hasRoom(uint64_t sizeBytes) const {
    return (isLikely(callsLeft_ > 0) && isLikely(bytesLeft_ >= static_cast<int64_t>(sizeBytes))) || empty();
  }
  /// `what` names it, and `limits` is how the names of its two options start.
  Status checkRoom(uint64_t sizeBytes, std::string_view what, std::string_view limits) const {
    return isLikely(hasRoom(sizeBytes)) ? Status() : overloaded(what, limits);
  }

  void take(uint64_t sizeBytes) {
    --callsLeft_;
    bytesLeft_ -= static_cast<int64_t>(sizeBytes);
  }
  void give(uint64_t sizeBytes) {
    ++callsLeft_;
    bytesLeft_ += static_cast<int64_t>(sizeBytes);
  }
  /// A call that it counts has grown or shrunk.
  void resize(int64_t changeBytes) { bytesLeft_ -= changeBytes; }
  void clear() {
    callsLeft_ = maxCalls_;
    bytesLeft_ = maxBytes_;
  }

 private:
  static constexpr int64_t kNoLimit = INT64_MAX;

  [[gnu::cold, gnu::noinline]] Error overloaded(std::string_view what, std::string_view limits) const;

  int64_t callsLeft_ = kNoLimit;
  int64_t bytesLeft_ = kNoLimit;
  int64_t maxCalls_ = kNoLimit;
  int64_t maxBytes_ = kNoLimit;
};

inline Window queueWindow(const Options& options) { return {options.maxQueuedCalls, options.maxQueuedBytes}; }
inline Status checkQueueRoom(const Window& queue, uint64_t sizeBytes) {
  return queue.checkRoom(sizeBytes, "the queue for this actor", "maxQueued");
}

inline Window mailboxWindow(const Options& options) {
  return {options.maxMailboxCalls, options.maxMailboxBytes};
}
inline Status checkMailboxRoom(const Window& mailbox, uint64_t sizeBytes) {
  return mailbox.checkRoom(sizeBytes, "the mailbox", "maxMailbox");
}

}  // namespace errand::detail
