#include <errand/rpc/session/native_channel.h>

#include <errand/rpc/session/peers.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

NativeChannel::NativeChannel(Peers& peers, Target target, ChannelTable& table)
    : Channel(peers.node(), std::move(target), &table), peers_(peers) {}

NativeChannel::NativeChannel(Session& session, uint32_t id)
    : Channel(session.node(), {}, nullptr), peers_(session.peers()) {
  useSession(session);
  openAs(id);
}

NativeChannel::~NativeChannel() {
  if (bound_) session_->channelIds().unbind(*this);
}

std::string NativeChannel::where() const {
  if (session_ != nullptr) return session_->name();
  if (peers_.isMember(target().incarnation)) return "a member of this node's group";
  return address_ < target().addresses.size() ? printable(target().addresses[address_].toString())
                                              : "a node with no address";
}

Channel::Path NativeChannel::path() const {
  return session_ != nullptr ? Path{session_->connection().peer().incarnation, session_->number()} : Path();
}

std::optional<ConnectionInfo> NativeChannel::connection() const {
  if (session_ == nullptr || session_->connection().state() == Connection::State::Opening)
    return std::nullopt;
  return session_->info();
}

CallWaitDetail NativeChannel::describeWait() const {
  if (session_ == nullptr) return {CallWait::Connection, "pausing after a failure to connect"};
  if (session_->connection().state() != Connection::State::Open || leaving_.running())
    return {CallWait::Connection, "the connection is not open"};
  if (!bound_) return {CallWait::Window, "the connection has calls to maxActorsPerConnection other actors"};
  return Channel::describeWait();
}

void NativeChannel::useSession(Session& session) {
  if (session_ != nullptr || session.connection().state() == Connection::State::Closed) return;
  session_ = &session;
  session.attach(*this);
  if (session.connection().state() == Connection::State::Open) down_ = false;
  // It may have been waiting for a backoff to end.
  if (queuedCalls() > 0) pumpSoon();
}

void NativeChannel::tryOpen() {
  if (leaving_.running()) {
    if (callsInFlight() == 0) node().loop().startTimer(leaving_, Duration(0));
  } else if (session_ != nullptr && session_->connection().state() == Connection::State::Open) {
    if (const auto id = session_->channelIds().bind(*this)) openAs(*id);
  }
}

void NativeChannel::onQueueEmptied() {
  if (bound_) session_->channelIds().onMaybeIdle(*this);
}

void NativeChannel::openAs(uint32_t id) {
  bound_ = true;
  const PeerFacts& peer = session_->connection().peer();
  open(session_->carrier(), id, peer.windowCalls, peer.windowBytes);
}

void NativeChannel::onBound(uint32_t id) {
  openAs(id);
  pump();
}

void NativeChannel::onUnbound() {
  Listed<ChannelIds>::unlink();
  bound_ = false;
  close();
}

void NativeChannel::leaveSession() {
  if (leaving_.running()) return;
  Listed<ChannelIds>::unlink();
  close();
  Loop& loop = node().loop();
  loop.startTimer(leaving_, callsInFlight() == 0 ? Duration(0) : loop.options().graceTime / 2);
}

void NativeChannel::finishLeaving() {
  leaving_.stop();
  if (bound_ && allAnswered()) session_->channelIds().unbind(*this);
  onUnbound();
  Listed<Session>::unlink();
  session_ = nullptr;
  if (queuedCalls() > 0) resume();
}

void NativeChannel::forgetOldFailure() {
  if (!down_ || session_ != nullptr || Timer::running()) return;
  Loop& loop = node().loop();
  down_ = loop.now() - failedAt_ <= loop.options().maxReconnectDelay;
}

Status NativeChannel::connect() {
  if (session_ != nullptr || Timer::running()) return {};
  const auto session = dial();
  if (session && *session != nullptr) useSession(**session);
  return session.status();
}

Result<Session*> NativeChannel::dial() {
  const Target& target = this->target();
  if (peers_.isMember(target.incarnation)) return peers_.sessionToMember(target.incarnation);
  if (target.addresses.empty()) {
    return Error(ErrorCode::Disconnected,
                 "the actor's node listens nowhere, and its connection to this one is gone");
  }
  for (;; ++address_) {
    Address address = target.addresses[address_];
    const Status allowed = address_ < target.firstUntrusted ? Status() : peers_.applyDialFilter(address);
    Duration wait{};
    auto session = allowed ? peers_.sessionTo(address, target.incarnation, wait) : allowed.error();
    if (session && *session == nullptr) node().loop().startTimer(*this, wait);
    if (session) return session;
    if (address_ + 1 < target.addresses.size()) continue;
    address_ = 0;
    return session;
  }
}

void NativeChannel::onSessionOpen() {
  down_ = false;
  pump();
}

void NativeChannel::onSessionClosed(const Error& error, bool wasOpen) {
  const Rc<Channel> self(this);
  session_ = nullptr;
  onUnbound();
  if (leaving_.running()) return finishLeaving();
  down_ = true;
  failedAt_ = node().loop().now();
  const bool anotherAddress = !wasOpen && address_ + 1 < target().addresses.size();
  if (!wasOpen) address_ = anotherAddress ? address_ + 1 : 0;
  if (anotherAddress && connect()) return pump();
  failQueue(error);
}

}  // namespace errand::detail
