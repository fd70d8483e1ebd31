#include <errand/protocols/connection/stream_switch.h>

#include <errand/protocols/connection/engine.h>

#include <algorithm>

namespace errand::detail {

StreamSwitch::StreamSwitch(Connection& connection, Owner& owner, StreamSecurity security)
    : connection_(connection), owner_(owner), security_(std::move(security)) {
  if (!connection_.dialled_) connection_.engine_->acceptedStreams_.emplace(security_.name, this);
}

void StreamSwitch::stop() {
  dropNext();
  underWay_ = false;
  if (!connection_.dialled_) connection_.engine_->acceptedStreams_.erase(security_.name);
}

void StreamSwitch::keep(Agreement next) {
  dropNext();
  next_ = std::make_unique<Agreement>(std::move(next));
  next_->stream->setSink(*this);
}

void StreamSwitch::dropNext() {
  Timer::stop();
  if (const auto next = std::move(next_)) connection_.engine_->bury(std::move(next->stream));
}

void StreamSwitch::begin(Agreement next) {
  keep(std::move(next));
  // One side has left, or is leaving.
  if (!connection_.agreement_.stream || connection_.saidGoodbye_) return dropNext();
  underWay_ = true;
  sendSwitch(next_->security.ownProof);
}

void StreamSwitch::offer(Agreement next) {
  ++unansweredOffers_;
  // The dialler will be declined, and try again.
  if (underWay_) return connection_.engine_->bury(std::move(next.stream));
  keep(std::move(next));
  connection_.loop_.startTimer(*this, connection_.loop_.options().connectTimeout);
}

void StreamSwitch::sendSwitch(Bytes proof) {
  const FrameTag tag = wire::tagOf(wire::Kind::Switch);
  connection_.writer_.trace().sent(tag, proof, proof.size());
  connection_.agreement_.stream->streamSwitching()->sendLast(tag, proof);
}

bool StreamSwitch::proves(Bytes proof) const {
  return next_ && std::ranges::equal(proof, next_->security.peerProof);
}

bool StreamSwitch::onSwitch(Bytes proof) { return connection_.dialled_ ? onAnswer(proof) : onRequest(proof); }

bool StreamSwitch::onRequest(Bytes proof) {
  // An answer needs no room, so each must have cost the peer a handshake.
  if (underWay_ || unansweredOffers_ == 0) return false;
  --unansweredOffers_;
  if (!proves(proof)) {
    sendSwitch({});
    connection_.agreement_.stream->streamSwitching()->reopen();
    return true;
  }
  Timer::stop();
  underWay_ = true;
  sendSwitch(next_->security.ownProof);
  adoptSecurity();
  owner_.onSwitched();
  return true;
}

bool StreamSwitch::onAnswer(Bytes proof) {
  if (!std::exchange(underWay_, false)) return false;
  if (proof.empty()) {
    dropNext();
    connection_.agreement_.stream->streamSwitching()->reopen();
    connection_.onQuieter();
    owner_.onDeclined();
    return true;
  }
  if (!next_) {
    connection_.onStreamLost(Error(ErrorCode::Disconnected, "its new stream was lost"));
    return true;
  }
  if (!proves(proof)) return false;
  adoptSecurity();
  // A new stream has room, unless it has failed, which it reports.
  const FrameTag resume = wire::tagOf(wire::Kind::Resume);
  if (next_->stream->send(resume, {})) connection_.writer_.trace().sent(resume, {}, 0);
  moveOver();
  if (connection_.status()) owner_.onSwitched();
  return true;
}

void StreamSwitch::onFrame(FrameTag tag, Bytes frame) {
  connection_.writer_.trace().received(tag, frame, frame.size());
  if (underWay_ && !connection_.dialled_ && wire::kindOf(tag) == wire::Kind::Resume) return moveOver();
  onLinkFailed(Error(ErrorCode::Protocol, "the peer did not resume on the new stream"));
}

// The dialler learns from the answer whether it can stay. A listener that has answered cannot.
void StreamSwitch::onLinkFailed(const Error& error) {
  dropNext();
  if (underWay_ && !connection_.dialled_) connection_.onStreamLost(error);
}

// The dialler closes the old stream as it sends Resume, and either may be seen first.
bool StreamSwitch::onOldStreamEnded() {
  if (!underWay_ || connection_.dialled_) return false;
  moveOver();
  return true;
}

void StreamSwitch::adoptSecurity() {
  if (!connection_.dialled_) {
    auto& accepted = connection_.engine_->acceptedStreams_;
    accepted.emplace(next_->security.name, this);
    accepted.erase(security_.name);
  }
  security_ = std::move(next_->security);
  ++generation_;
  PeerIdentity& identity = connection_.agreement_.identity;
  if (identity.fingerprint == next_->identity.fingerprint) return;
  identity = std::move(next_->identity);
  connection_.lastingIdentity_.reset();
}

void StreamSwitch::moveOver() {
  Agreement& agreement = connection_.agreement_;
  underWay_ = false;
  if (!agreement.stream || !agreement.stream->streamSwitching()->handOver(*next_->stream))
    return connection_.fail(Error(ErrorCode::Disconnected, "its old stream ended too soon"));
  connection_.engine_->bury(std::exchange(agreement.stream, std::move(next_->stream)));
  next_.reset();
  if (agreement.upgrade) {
    agreement.stream->setSink(connection_.controlSocket_);
  } else {
    agreement.stream->setSink(connection_);
    agreement.stream->activate();
    connection_.writer_.open(*agreement.stream);
    connection_.outbox_.onRoom();
  }
  connection_.onQuieter();
}

}  // namespace errand::detail
