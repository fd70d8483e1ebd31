#include <errand/protocols/connection/renewal.h>

#include <errand/protocols/base/backoff.h>
#include <errand/protocols/connection/engine.h>
#include <errand/transport/base/text.h>
#include <errand/transport/base/transport_names.h>

#include <bit>

namespace errand::detail {

Renewal::Renewal(Connection& connection, StreamSecurity security)
    : connection_(connection), loop_(connection.loop_), streams_(connection, *this, std::move(security)) {}

void Renewal::stop() {
  dropHandshake();
  streams_.stop();
  pause_.stop();
  backoff_.stop();
  grace_.stop();
  replayJob_.unlink();
  deferred_ = ByteVector();
}

void Renewal::onCredentialsChanged() {
  judge();
  if (connection_.dialled_) {
    dropHandshake();
    backoff_.stop();
    failedRedials_ = 0;
    // What is sent from now on goes under the new credentials.
    if (wantsNewStream()) startPause();
  }
  update();
}

// A later one would go on asking for new streams, however many were made.
uint64_t Renewal::plausible(uint64_t generation) const {
  return std::min(generation, streams_.generation() + 1);
}

void Renewal::onRedial(uint64_t generation) {
  peerAsked_.of = plausible(generation);
  update();
}

void Renewal::onDistrust(uint64_t generation, const Error& why) {
  if (generation < streams_.generation()) return;
  peerDistrusts_.of = plausible(generation);
  peerTrust_ = Error(ErrorCode::PermissionDenied, why.message());
  if (connection_.dialled_) return update();
  // A dialler says so once it has failed to renew, so there is nothing to wait for.
  if (!grace_.running()) loop_.startTimer(grace_, loop_.options().graceTime);
  endPause();
}

void Renewal::onSwitched() {
  failedRedials_ = 0;
  loop_.log(LogLevel::Info, concat("the connection with ", connection_.peerName_, " has new credentials"));
  judge();
  update();
}

void Renewal::onDeclined() {
  onRedialFailed(Error(ErrorCode::Disconnected, "the listener no longer had the new stream"));
}

void Renewal::judge() {
  ownTrust_ = streams_.security().authentication->checkAgainst(*connection_.engine_->tls());
  if (ownTrust_) return;
  // The peer is told in the same words, so they name the side by its role.
  ownTrust_ = Error(ErrorCode::PermissionDenied,
                    concat("the ", connection_.dialled_ ? "dialler" : "listener",
                           " has withdrawn this connection's credentials: ", ownTrust_.error().message()));
}

Status Renewal::trust() const {
  return ownTrust_ && peerDistrusts_.holdsIn(streams_.generation()) ? peerTrust_ : ownTrust_;
}

// Only a new stream takes back a Distrust, whatever the credentials have become since.
bool Renewal::wantsNewStream() const {
  const uint64_t generation = streams_.generation();
  return !streams_.security().authentication->usedCredentialsOf(*connection_.engine_->tls()) ||
         peerAsked_.holdsIn(generation) || peerDistrusts_.holdsIn(generation) ||
         toldDistrust_.holdsIn(generation);
}

// A device that matches tags delivers a message as it comes, so such a message cannot wait.
bool Renewal::defers() const {
  return pause_.running() && !trust() &&
         !(loop_.options().tagOffload && isRdmaTransport(connection_.transport()));
}

void Renewal::startPause() {
  if (!pause_.running()) loop_.startTimer(pause_, loop_.options().graceTime / 2);
}

void Renewal::endPause() {
  pause_.stop();
  update();
}

// Brings everything into line with both sides' trust and the timers.
void Renewal::update() {
  const Status trusted = trust();
  const bool dialled = connection_.dialled_;
  if (trusted) {
    grace_.stop();
    if (!dialled || !wantsNewStream()) pause_.stop();
  } else if (!grace_.running()) {
    loop_.startTimer(grace_, loop_.options().graceTime);
    // Time is short from now on, so the attempts start afresh.
    dropHandshake();
    backoff_.stop();
    failedRedials_ = 0;
    pause_.stop();
    startPause();
  }

  if (dialled) {
    if (!handshake_ && !backoff_.running() && !streams_.underWay() && wantsNewStream()) redial();
    if (!trusted && !pause_.running()) tell(toldDistrust_, wire::Kind::Distrust, trusted);
  } else if (!ownTrust_) {
    tell(toldDistrust_, wire::Kind::Distrust, ownTrust_);
  } else if (!streams_.security().authentication->showedCertificateOf(*connection_.engine_->tls())) {
    tell(asked_, wire::Kind::Redial, {});
  }

  const bool deferring = defers();
  connection_.diverts_ = connection_.saidGoodbye_ || deferring || hasDeferred();
  if (!deferring && hasDeferred()) loop_.post(replayJob_);
  const Status trust = deferring ? Status() : trusted;
  if (std::exchange(connection_.trust_, trust) && !trust) {
    loop_.log(LogLevel::Warning,
              concat("refusing new work with ", connection_.peerName_, ": ", trust.error().message()));
    connection_.outbox_.failNewWork(trust.error());
  }
  connection_.outbox_.setPaused(pause_.running());
}

void Renewal::tell(Said& said, wire::Kind kind, const Status& why) {
  if (said.holdsIn(streams_.generation())) return;
  said.of = streams_.generation();
  connection_.writer_.sendNotice(kind, *said.of, 0, why);
}

void Renewal::redial() {
  // The connection is ending.
  if (!connection_.agreement_.stream || connection_.saidGoodbye_) return;
  Engine& engine = *connection_.engine_;
  handshake_ =
      std::make_unique<Handshake>(engine, connection_.writer_.trace(), [this](Result<Agreement> next) {
        dropHandshake();
        if (!next) return onRedialFailed(next.error());
        streams_.begin(*std::move(next));
      });
  handshake_->redial(connection_.agreement_, streams_.security().name);
}

void Renewal::dropHandshake() {
  if (handshake_) handshake_->abandon();
  connection_.engine_->bury(std::move(handshake_));
}

void Renewal::onRedialFailed(const Error& error) {
  loop_.log(failedRedials_ == 0 ? LogLevel::Warning : LogLevel::Debug,
            concat("cannot renew the connection with ", connection_.peerName_, " yet: ", error.message()));
  const Options& options = loop_.options();
  constexpr Duration kLeast = std::chrono::milliseconds(1);
  const Duration first = std::max<Duration>(options.reconnectDelay, kLeast);
  const Duration most = std::max<Duration>(options.maxReconnectDelay, kLeast);
  loop_.startTimer(backoff_, backoffAfter(++failedRedials_, first, most, loop_.environment()));
  // Messages go on waiting only if they would otherwise fail, and the next try may do better.
  if (trust() || error.code() == ErrorCode::PermissionDenied) pause_.stop();
  update();
  if (error.code() == ErrorCode::Stale) connection_.tellObservers(&Connection::Observer::onSuperseded);
}

void Renewal::defer(FrameTag tag, Bytes frame) {
  deferred_.reserve(std::bit_ceil(deferred_.size() + sizeof(Deferred) + roundUp(frame.size(), 8)));
  append(deferred_, bytesOf(Deferred{static_cast<uint32_t>(frame.size()), tag}));
  append(deferred_, frame);
  deferred_.resize(roundUp(deferred_.size(), 8));
  // No credit returns for these, so only a peer that ignores its credit can send more.
  if (deferred_.size() > loop_.options().creditBytes) connection_.onViolation(tag);
}

void Renewal::replay() {
  // A handler may close the connection, or start another pause.
  if (defers()) return;
  const Rc<Connection> alive(&connection_);
  const ByteVector frames = std::exchange(deferred_, {});
  connection_.diverts_ = connection_.saidGoodbye_;
  for (ByteReader reader(frames); !reader.rest().empty();) {
    const auto head = reader.read<Deferred>();
    connection_.onDeferredFrame(head.tag, reader.takePadded(head.sizeBytes));
  }
  connection_.onQuieter();
}

void Renewal::onPeerGone() {
  if (!hasDeferred()) return;
  if (defers()) endPause();
  replay();
}

void Renewal::onGraceOver() { connection_.abort(trust().error()); }

}  // namespace errand::detail
