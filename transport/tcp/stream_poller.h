#pragma once

#include <errand/transport/loop.h>
#include <errand/transport/tcp/frame_reader.h>

#include <memory>

namespace errand::detail {

class StreamLink;

/// What a loop's stream links share: one read buffer, and the way that a spinning loop looks for their
/// frames.
///
/// While streams have traffic, every poll asks epoll. Once one link has had all the traffic for a while, it
/// is taken out of epoll and read directly. That saves a system call for each frame, and epoll's callback for
/// each packet. It goes back when another link speaks, or before the loop sleeps.
class StreamPoller final : Polled {
 public:
  explicit StreamPoller(Loop& loop) : loop_(loop), buffer_(new std::byte[FrameReader::kSharedBytes]) {}

  Loop& loop() const { return loop_; }
  MutableBytes buffer() const { return {buffer_.get(), FrameReader::kSharedBytes}; }

  void onReceived(StreamLink& link);
  void onClosed(const StreamLink& link);

 private:
  static constexpr uint32_t kReadsBeforeDirect = 128;

  bool poll() override;
  bool arm() override;
  bool readsDirectly() const { return readsInRow_ == kReadsBeforeDirect; }
  void returnToEpoll();

  Loop& loop_;
  const std::unique_ptr<std::byte[]> buffer_;
  StreamLink* lastLink_ = nullptr;
  uint32_t readsInRow_ = 0;  // From `lastLink_`, with no sleep in between.
  uint32_t emptyPolls_ = 0;
};

}  // namespace errand::detail
