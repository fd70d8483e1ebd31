#pragma once

#include <errand/transport/rdma/send_queue.h>

namespace errand::detail {

/// What is left of a link that has closed. First it may linger, holding the control socket open until the
/// peer has its last frames: the peer takes the control socket's end to mean that no more will come. Then it
/// halts the send queue, and keeps it until the device has handed back its receive buffers.
class LingeringQueuePair final : SendQueue::Owner, LinkSink, Timer, Immovable {
 public:
  /// What Link::takeControlSocket was given, if it was called.
  struct ControlSocket {
    std::unique_ptr<Link> stream;
    std::optional<FrameTag> notice;
  };

  LingeringQueuePair(DeviceContext& context, std::unique_ptr<SendQueue> sendQueue,
                     ControlSocket controlSocket)
      : context_(context),
        sendQueue_(std::move(sendQueue)),
        controlSocket_(std::move(controlSocket.stream)),
        notice_(controlSocket.notice) {}
  ~LingeringQueuePair();

  void start(bool linger);
  /// Looks at the send queue and the control socket itself, for when the loop no longer runs.
  bool stillLingers();
  void stopLingering();

 private:
  void service() override;
  void run() override;
  void onLinkFailed(const Error&) override { stopLingering(); }

  void onPacket(Bytes) override {}
  void onFrame(FrameTag, Bytes) override {}
  void onRoom() override {}

  DeviceContext& context_;
  const std::unique_ptr<SendQueue> sendQueue_;
  const std::unique_ptr<Link> controlSocket_;
  const std::optional<FrameTag> notice_;
  bool lingering_ = true;
};

}  // namespace errand::detail
