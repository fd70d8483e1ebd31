#include <errand/rpc/cluster/member.h>

#include <errand/rpc/cluster/membership.h>

namespace errand::detail {

Member::Member(Membership& owner, std::string memberAddress, Rc<PeerChannel> channel)
    : address(std::move(memberAddress)), owner_(owner), channel_(std::move(channel)) {
  channel_->addWatcher(*this);
}

void Member::moveTo(State state) {
  if (state == state_) return;
  silence_ = {};
  owner_.onMemberChanged(*this, std::exchange(state_, state));
}

void Member::wake() {
  if (state_ == State::Down) {
    Loop& loop = channel_->node().loop();
    if (channel_->dialling() || channel_->connected() ||
        loop.now() - failedAt_ <= loop.options().maxReconnectDelay)
      return;
  } else if (state_ != State::Idle) {
    return;
  }
  moveTo(State::Connecting);
  // The channel tells of a failure. One that other references have connected has no news to tell.
  if (channel_->connect() && channel_->connected()) onChannelChanged({});
}

void Member::onChannelChanged(const Status& status) {
  if (!status) {
    failure_ = status;
    failedAt_ = channel_->node().loop().now();
    return moveTo(State::Down);
  }
  // It has left a session that could not be renewed.
  if (!channel_->connected()) return moveTo(State::Idle);
  if (const std::optional<Health> health = channel_->askHealth()) {
    moveTo(*health == Health::Serving    ? State::Serving
           : *health == Health::Draining ? State::Draining
                                         : State::NotServing);
  }
}

bool Member::onBeat(Duration beat, bool redial) {
  if (state_ == State::Down && redial) (void)channel_->connect();
  const bool connected = channel_->connected();
  const bool awaited = state_ == State::Connecting || channel_->callsInFlight() > 0;
  const uint64_t frames = connected ? channel_->framesHeard() : framesAtBeat_;
  if (std::exchange(framesAtBeat_, frames) != frames) {
    silence_ = {};
    if (state_ == State::Silent) onChannelChanged({});
  } else if (!awaited) {
    silence_ = {};
  } else if (state_ <= State::Connecting || state_ == State::NotServing) {
    // A handler that takes long does not keep its node from answering this.
    if (connected && silence_ == Duration(0)) channel_->ping();
    silence_ += beat;
    if (silence_ >= owner_.options().ejectAfter) moveTo(connected ? State::Silent : State::Down);
  }
  return awaited;
}

std::string Member::trouble() const {
  if (channel_->dialling()) return channel_->whyUnreachable();
  switch (state_) {
    case State::NotServing:
      return "it is not serving";
    case State::Draining:
      return "it is draining";
    case State::Idle:
      return "it has not been dialled";
    default:
      return state_ == State::Down && !failure_ ? failure_.error().message() : "no answer";
  }
}

}  // namespace errand::detail
