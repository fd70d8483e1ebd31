#include <errand/rpc/session/native_channel.h>

#include <errand/rpc/session/peers.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

NativeChannel::NativeChannel(Peers& peers, Target target, ChannelTable& table)
    : PeerChannel(peers.node(), std::move(target), &table), peers_(peers) {}

NativeChannel::NativeChannel(Session& session, uint32_t id)
    : PeerChannel(session.node(), {}, nullptr), peers_(session.peers()) {
  useSession(session);
  openAs(id);
}

NativeChannel::~NativeChannel() {
  if (bound_) session_->channelIds().unbind(*this);
  if (session_ != nullptr) session_->onLessUsed();
}

std::string NativeChannel::where() const {
  if (session_ != nullptr) return session_->name();
  if (peers_.isMember(target().incarnation)) return "a member of this node's group";
  return target().addresses.empty() ? "a node with no address" : printable(target().addresses[0].toString());
}

Channel::Path NativeChannel::path() const {
  return session_ != nullptr ? Path{session_->connection().peer().incarnation, session_->number()} : Path();
}

std::optional<ConnectionInfo> NativeChannel::connection() const {
  if (session_ == nullptr) return std::nullopt;
  return session_->info();
}

CallWaitDetail NativeChannel::describeWait() const {
  if (dial_) {
    return {CallWait::Connection,
            concat(dial_->pausing() ? "pausing after a failure to connect: " : "the connection is not open: ",
                   dial_->describe())};
  }
  if (session_ == nullptr || session_->connection().state() != Connection::State::Open || leaving_.running())
    return {CallWait::Connection, "the connection is not open"};
  if (!bound_) return {CallWait::Window, "the connection has calls to maxActorsPerConnection other actors"};
  return Channel::describeWait();
}

void NativeChannel::useSession(Session& session) {
  if (session_ != nullptr || session.connection().state() == Connection::State::Closed) return;
  session_ = &session;
  session.attach(*this);
  dial_.reset();
  if (queuedCalls() > 0) pumpSoon();
  tellWatchers({});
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
  tellWatchers({});
  if (queuedCalls() > 0) resume();
}

void NativeChannel::closeWhenUnused() {
  if (session_ != nullptr) session_->closeWhenUnused();
  if (dial_) dial_->closeOthersThan(nullptr);
}

Status NativeChannel::connect() {
  if (session_ != nullptr || dial_) return {};
  const auto session = dial();
  if (!session) {
    dial_.reset();
    tellWatchers(session.status());
  } else if (*session != nullptr) {
    useSession(**session);
  }
  return session.status();
}

Result<Session*> NativeChannel::dial() {
  if (peers_.isMember(target().incarnation)) return peers_.sessionToMember(target().incarnation);
  if (target().addresses.empty()) {
    return Error(ErrorCode::Disconnected,
                 "the actor's node listens nowhere, and its connection to this one is gone");
  }
  dial_ = std::make_unique<PeerDial>(peers_, target(),
                                     [this](const Result<Session*>& outcome) { onDialled(outcome); });
  return dial_->start();
}

void NativeChannel::onDialled(const Result<Session*>& outcome) {
  const Rc<Channel> self(this);
  dial_.reset();
  if (!outcome) {
    tellWatchers(outcome.status());
    return failQueue(outcome.error());
  }
  useSession(**outcome);
  resume();
}

void NativeChannel::onSessionClosed(const Error& error) {
  const Rc<Channel> self(this);
  session_ = nullptr;
  onUnbound();
  if (leaving_.running()) return finishLeaving();
  tellWatchers(error);
  failQueue(error);
}

std::optional<Health> NativeChannel::askHealth() {
  session_->watchHealth();
  return session_->peerHealth();
}

uint64_t NativeChannel::framesHeard() const { return session_->connection().framesHeard(); }
void NativeChannel::ping() { session_->connection().ping(); }

}  // namespace errand::detail
