#pragma once

#include <errand/transport/rdma/lane.h>

namespace errand::detail {

/// What is left of a link that has closed. First it may linger, holding the control socket open until the
/// peer has its last frames: the peer takes the control socket's end to mean that no more will come. Then it
/// halts the lane, and keeps it until the device has handed back its receive buffers.
class Remnant final : Lane::Owner, LinkSink, Timer, Immovable {
 public:
  /// What Link::holdLifeline was given, if it was called.
  struct ControlSocket {
    std::unique_ptr<Link> stream;
    std::optional<FrameTag> notice;
  };

  Remnant(Hub& hub, std::unique_ptr<Lane> lane, ControlSocket controlSocket)
      : hub_(hub),
        lane_(std::move(lane)),
        controlSocket_(std::move(controlSocket.stream)),
        notice_(controlSocket.notice) {}
  ~Remnant();

  void start(bool linger);
  /// Looks at the lane and the control socket itself, for when the loop no longer runs.
  bool stillLingers();
  void stopLingering();

 private:
  void service() override;
  void run() override;
  void onLinkFailed(const Error&) override { stopLingering(); }

  void onPacket(Bytes) override {}
  void onFrame(FrameTag, Bytes) override {}
  void onRoom() override {}

  Hub& hub_;
  const std::unique_ptr<Lane> lane_;
  const std::unique_ptr<Link> controlSocket_;
  const std::optional<FrameTag> notice_;
  bool lingering_ = true;
};

}  // namespace errand::detail
