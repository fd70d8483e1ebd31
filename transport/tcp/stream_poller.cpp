#include <errand/transport/tcp/stream_poller.h>

#include <errand/transport/environment.h>
#include <errand/transport/tcp/stream_link.h>

namespace errand::detail {
namespace {

// About a millisecond's worth. After that, the loop's own occasional look at the descriptors is enough.
constexpr uint32_t kMaxEmptyPolls = 4096;

}  // namespace

[[gnu::hot]] void StreamPoller::onReceived(StreamLink& link) {
  if (!loop_.environment().realTime()) return;
  if (lastLink_ != &link) returnToEpoll();
  lastLink_ = &link;
  emptyPolls_ = 0;
  loop_.startPolling(*this);
  if (!readsDirectly() && ++readsInRow_ == kReadsBeforeDirect) link.watchReadable(false);
}

void StreamPoller::onClosed(const StreamLink& link) {
  if (lastLink_ != &link) return;
  lastLink_ = nullptr;
  readsInRow_ = 0;
}

void StreamPoller::returnToEpoll() {
  if (readsDirectly()) lastLink_->watchReadable(true);
  readsInRow_ = 0;
}

[[gnu::hot]] bool StreamPoller::poll() {
  if (++emptyPolls_ > kMaxEmptyPolls) [[unlikely]] {
    returnToEpoll();
    unlink();
    return false;
  }
  if (readsDirectly()) return lastLink_->receive();
  loop_.pollDescriptorsSoon();
  return false;
}

bool StreamPoller::arm() {
  returnToEpoll();
  return true;
}

}  // namespace errand::detail
