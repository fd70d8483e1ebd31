#include <errand/protocols/connection/handshake_queue.h>

#include <errand/transport/accept_limits.h>
#include <errand/transport/base/text.h>

#include <algorithm>

namespace errand::detail {

Result<Address> HandshakeQueue::listen(Address address) {
  // The IPv6 wildcard takes IPv4 too, so the two would conflict.
  for (size_t i = 0; address.isWildcard() && i < acceptors_.size(); ++i) {
    const Address bound = acceptors_[i]->address();
    if (bound.port != address.port) continue;
    if (bound.host == "::" && address.host == "0.0.0.0") return address;
    address.ipv6Only |= bound.host == "0.0.0.0";
  }
  auto acceptor = loop_.environment().listen(address, [this](auto stream) { add(std::move(stream)); });
  if (!acceptor) return acceptor.error();
  (*acceptor)->setPaused(paused_);
  return acceptors_.emplace_back(*std::move(acceptor))->address();
}

void HandshakeQueue::stopListening() {
  acceptors_.clear();
  waiting_.clear();
  paused_ = false;
  advanceJob_.unlink();
  retryTimer_.stop();
}

void HandshakeQueue::add(Result<std::unique_ptr<ByteStream>> stream) {
  if (!stream) return loop_.log(LogLevel::Warning, stream.error().message());
  // A new descriptor takes the lowest free number, so this one is in the host's share only if the next is.
  const bool inHostShare = loop_.environment().descriptorRoom().spare < 0;
  if (waiting_.size() >= (inHostShare ? kAssuredConnections : loop_.options().maxConnections)) {
    return loop_.log(LogLevel::Warning,
                     concat("dropped a connection: ", waiting_.size(), " are waiting for a handshake"));
  }
  waiting_.push_back({*std::move(stream), inHostShare});
  advance();
}

void HandshakeQueue::enter(Handshake& handshake) {
  started_.pushBack(handshake);
  ++startedCount_;
}

void HandshakeQueue::leave(Handshake& handshake) {
  if (!handshake.linked()) return;
  handshake.unlink();
  --startedCount_;
  if (handshake.welcomed()) lastWelcome_ = loop_.now();
  if (paused_) loop_.post(advanceJob_);
}

// Ends one handshake and starts one at most, so that the loop's other work can come between.
void HandshakeQueue::advance() {
  const size_t limit = handshakeLimit(loop_);
  bool moved = startedCount_ + (waiting_.empty() ? 0 : 1) > limit && makeWay(limit);
  if (!waiting_.empty() && startedCount_ < limit) {
    Waiting next = std::move(waiting_.front());
    waiting_.pop_front();
    start_(std::move(next.stream), next.inHostShare);
    moved = true;
  }
  setPaused(!waiting_.empty() || startedCount_ > limit);
  if (!paused_) return retryTimer_.stop();
  if (moved) return loop_.post(advanceJob_);
  if (!retryTimer_.running()) loop_.startTimer(retryTimer_, kLeastSilenceGrace / 4);
}

bool HandshakeQueue::mayEvict(const Handshake& handshake, TimePoint now, Duration grace) const {
  if (handshake.silent()) return now - handshake.startedAt() >= grace;
  // Closing a TLS handshake wastes work on both sides. While others finish, it is likelier to be slow than
  // dead.
  return now - std::max(handshake.startedAt(), lastWelcome_) >= loop_.options().connectTimeout / 2;
}

bool HandshakeQueue::makeWay(size_t limit) {
  const TimePoint now = loop_.now();
  const Duration grace = silenceGrace(limit);
  Handshake* chosen = nullptr;
  for (Handshake& handshake : started_) {
    if (!mayEvict(handshake, now, grace)) continue;
    if (chosen == nullptr || handshake.silent()) chosen = &handshake;
    if (chosen->silent()) break;
  }
  if (chosen == nullptr) return false;
  // The silence may be this node's own, if it has been too busy to read.
  const bool wasSilent = chosen->silent();
  chosen->readArrived();
  if (chosen->linked() && chosen->silent() == wasSilent) {
    chosen->fail(Error(ErrorCode::Overloaded, concat("it was ", wasSilent ? "silent" : "stalled",
                                                     " in its handshake, and made way (",
                                                     "maxHandshakes and RLIMIT_NOFILE allow ", limit, ")")));
  }
  return true;
}

void HandshakeQueue::setPaused(bool paused) {
  if (std::exchange(paused_, paused) == paused) return;
  for (const auto& acceptor : acceptors_) acceptor->setPaused(paused);
}

}  // namespace errand::detail
