#pragma once

#include <errand/rpc/client/peer_channel.h>

#include <string>

namespace errand::detail {

class Membership;

/// One node of a balanced reference, and whether it should get calls.
class Member final : ChannelWatcher, public Listed<Member> {
 public:
  /// From NotServing on, it is ejected. The order is also that of preference, when none is serving.
  enum class State : uint8_t {
    Serving,
    Connecting,  ///< It has been dialled, and has not yet said how healthy it is.
    Idle,        ///< No call has needed it.
    NotServing,
    Silent,  ///< It is connected.
    Down,    ///< Its connection was lost, or a dial failed or took too long.
    Draining,
  };

  Member(Membership& owner, std::string memberAddress, Rc<PeerChannel> channel);

  State state() const { return state_; }
  bool ejected() const { return state_ >= State::NotServing; }
  PeerChannel& channel() const { return *channel_; }
  uint64_t load() const { return channel_->callsInFlight() + channel_->queuedCalls(); }
  /// Why it gets no calls.
  std::string trouble() const;

  /// A call wants it. It is dialled if it is idle, or if it failed so long ago that it may well be back.
  void wake();
  /// Counts its silence, and with `redial` dials it if it is down. Says whether anything still awaits it.
  bool onBeat(Duration beat, bool redial);

  const std::string address;
  uint32_t weight = 1;
  // For its Membership.
  size_t servingIndex = 0;
  uint64_t credit = 0;

 private:
  void onChannelChanged(const Status& status) override;
  void moveTo(State state);

  Membership& owner_;
  const Rc<PeerChannel> channel_;
  State state_ = State::Idle;
  Status failure_;
  TimePoint failedAt_;
  // Silence is counted in beats, so that a stall of this node's own counts as one.
  Duration silence_{};
  uint64_t framesAtBeat_ = 0;
};

}  // namespace errand::detail
