// The life of a connection. What it does with frames is in frame_dispatch.cpp.
#include <errand/protocols/connection/connection.h>

#include <errand/protocols/connection/engine.h>
#include <errand/protocols/connection/renewal.h>
#include <errand/transport/base/text.h>

#include <algorithm>

namespace errand::detail {
namespace {

// Silence is counted in beats, not read off the clock, so that a stall of this node's own counts as one.
constexpr int kBeatsPerTimeout = 5;

Error closedHere() { return {ErrorCode::Disconnected, "the connection was closed"}; }

}  // namespace

Connection::Connection(Engine& engine, std::string peerName, bool dialled)
    : engine_(&engine),
      loop_(engine.loop()),
      dialled_(dialled),
      peerName_(std::move(peerName)),
      writer_(loop_, peerName_),
      outbox_(writer_, *this),
      inbox_(writer_, *this, *this, engine.handlers()) {}

Connection::~Connection() = default;

Handshake& Connection::startHandshake() {
  handshake_ = std::make_unique<Handshake>(*engine_, writer_.trace(), [this](Result<Agreement> agreement) {
    if (!agreement) return fail(agreement.error());
    if (!dialled_ && !agreement->peer.continues.empty()) return passOn(*std::move(agreement));
    open(*std::move(agreement));
  });
  return *handshake_;
}

void Connection::passOn(Agreement agreement) {
  StreamSwitch& owner = *engine_->acceptedStreams_.at(agreement.peer.continues);
  owner.offer(std::move(agreement));
  fail(Error(ErrorCode::Disconnected, "its stream went to the connection that it continues"));
}

void Connection::open(Agreement agreement) {
  agreement_ = std::move(agreement);
  engine_->bury(std::move(handshake_));
  Link& link = agreement_.upgrade ? *agreement_.upgrade : *agreement_.stream;
  if (agreement_.stream) agreement_.stream->setSink(controlSocket_);
  link.setSink(*this);
  link.activate();
  const bool closing = grace_.running();
  state_ = closing ? State::Closing : State::Open;
  if (agreement_.peerParts) awaitGoodbye();
  writer_.open(link);
  if (loop_.options().log) {
    const std::string why = transportReason();
    loop_.log(LogLevel::Info, concat(dialled_ ? "connected to " : "accepted ", peerName_, " over ",
                                     transport(), why.empty() ? "" : "; ", why));
  }
  if (agreement_.security.authentication) {
    renewal_ = std::make_unique<Renewal>(*this, std::move(agreement_.security));
    // They may have changed during the handshake.
    renewal_->onCredentialsChanged();
  }
  engine_->onOpened(*this);
  outbox_.open(peer().creditBytes, peer().maxBulkBytes);
  if (!outbox_.idle()) watchPeer();
  tellObservers(&Observer::onOpen);
  onQuieter();
}

const std::shared_ptr<const PeerIdentity>& Connection::lastingIdentity() {
  if (!lastingIdentity_) lastingIdentity_ = std::make_shared<const PeerIdentity>(agreement_.identity);
  return lastingIdentity_;
}

std::string Connection::transportReason() const {
  const std::string remark = agreement_.upgrade ? agreement_.upgrade->remark() : "";
  return concat(agreement_.fallbackReason, remark.empty() || agreement_.fallbackReason.empty() ? "" : "; ",
                remark);
}

void Connection::ControlSocket::onFrame(FrameTag tag, Bytes frame) {
  if (wire::kindOf(tag) == wire::Kind::Parting) connection_.awaitGoodbye();
  if (wire::kindOf(tag) == wire::Kind::Switch &&
      !(connection_.renewal_ && connection_.renewal_->streams().onSwitch(frame)))
    connection_.onViolation(tag);
  // The listener gave up before it read the dialler's choice of link.
  if (wire::kindOf(tag) == wire::Kind::Reject && connection_.dialled_)
    connection_.finish(Handshake::rejection(frame), true);
}

void Connection::ControlSocket::onLinkFailed(const Error& error) {
  if (!connection_.renewal_ || !connection_.renewal_->streams().onOldStreamEnded())
    connection_.onStreamLost(error);
}

void Connection::onLinkFailed(const Error& error) {
  if (renewal_) {
    if (!agreement_.upgrade && renewal_->streams().onOldStreamEnded()) return;
    renewal_->onPeerGone();
  }
  fail(error);
}

void Connection::onStreamLost(const Error& error) {
  if (agreement_.upgrade) agreement_.upgrade->drain();
  if (renewal_) renewal_->onPeerGone();
  fail(error);
}

void Connection::tellObservers(void (Observer::*event)()) {
  for (Observer* observer : observers_) {
    if (observer != nullptr) (observer->*event)();
  }
}

bool Connection::anyObserver(bool (Observer::*question)() const) const {
  return std::ranges::any_of(
      observers_, [&](const Observer* observer) { return observer != nullptr && (observer->*question)(); });
}

void Connection::startHeartbeat() {
  const Duration timeout = loop_.options().peerTimeout;
  if (timeout == kForever || !writer_.isOpen()) return;
  framesAtBeat_ = framesHeard_;
  silentBeats_ = 0;
  loop_.startTimer(heartbeat_, timeout / kBeatsPerTimeout);
}

void Connection::onHeartbeat() {
  if (outbox_.idle() && !inbox_.receiving() && !anyObserver(&Observer::awaitsPeer)) return;
  const Duration timeout = loop_.options().peerTimeout;
  silentBeats_ = std::exchange(framesAtBeat_, framesHeard_) != framesHeard_ ? 0 : silentBeats_ + 1;
  if (silentBeats_ == kBeatsPerTimeout) {
    return fail(Error(ErrorCode::Disconnected,
                      concat("the peer was silent for peerTimeout (", formatDuration(timeout), ")")));
  }
  // While a long transfer comes in, the sender's own pings are stuck behind it.
  if (silentBeats_ > 0 || inbox_.receiving()) writer_.ping();
  loop_.startTimer(heartbeat_, timeout / kBeatsPerTimeout);
}

void Connection::close() {
  if (state_ == State::Closed || grace_.running()) return;
  if (state_ == State::Opening && outbox_.idle() && !closeIsDelayed()) return fail(closedHere());
  if (state_ == State::Open) state_ = State::Closing;
  loop_.startTimer(grace_, loop_.options().graceTime);
  onQuieter();
}

void Connection::onQuieter() {
  if (isUnlikely(state_ == State::Closing)) loop_.atTurnEnd(goodbyeJob_);
}

void Connection::sayGoodbyeIfQuiet() {
  if (outbox_.idle() && !inbox_.receiving() && !closeIsDelayed() && !(renewal_ && renewal_->delaysClose()))
    sayGoodbye(Error(ErrorCode::Disconnected, "the peer closed the connection"));
}

// The peer answers by closing. Waiting for that keeps a reset from destroying what it has not yet read.
void Connection::sayGoodbye(const Error& why) {
  if (std::exchange(saidGoodbye_, true)) return;
  diverts_ = true;
  // A message that a handler has at this moment is neither known to be lost nor yet admitted.
  if (dispatching_) writer_.sendNotice(wire::Kind::Hold, writer_.receipts().acked() + 1);
  writer_.sendNotice(wire::Kind::Goodbye, writer_.receipts().acked() + (dispatching_ ? 1 : 0), 0, why);
}

// The peer has gone, but its last frames may not show yet, so the stream's end must not count.
void Connection::awaitGoodbye() {
  engine_->bury(std::move(agreement_.stream));
  if (!grace_.running()) loop_.startTimer(grace_, loop_.options().graceTime);
}

void Connection::onGraceOver() { abort(closedHere()); }

void Connection::abort(const Error& error) {
  const bool explain = error.code() != ErrorCode::Disconnected;
  sayGoodbye(explain ? error : Error(ErrorCode::Disconnected, "the peer closed the connection"));
  fail(error);
}

void Connection::finish(const Error& cause, bool peerSaidGoodbye) {
  if (state_ == State::Closed) return;
  const Error error = state_ == State::Closing && saidGoodbye_ ? closedHere() : cause;
  state_ = State::Closed;
  status_ = error;
  heartbeat_.stop();
  grace_.stop();
  goodbyeJob_.unlink();
  if (renewal_) renewal_->stop();
  if (handshake_) handshake_->abandon();
  engine_->bury(std::move(handshake_));
  const bool goodbyeLeft = saidGoodbye_ && !writer_.blocked();
  writer_.close();
  if (agreement_.upgrade) {
    agreement_.upgrade->takeControlSocket(
        agreement_.stream, goodbyeLeft ? std::optional(wire::tagOf(wire::Kind::Parting)) : std::nullopt);
  }
  engine_->bury(std::move(agreement_.upgrade));
  engine_->bury(std::move(agreement_.stream));
  engine_->onClosed(*this);

  loop_.log(error.code() == ErrorCode::Disconnected ? LogLevel::Info : LogLevel::Warning,
            concat("the connection with ", peerName_, " ended: ", error.message()));
  outbox_.close(error, peerSaidGoodbye);
  inbox_.close(error);
  for (Observer* observer : std::exchange(observers_, {})) {
    if (observer != nullptr) observer->onClosed(error);
  }
}

}  // namespace errand::detail
