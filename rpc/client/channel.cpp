#include <errand/rpc/client/channel.h>

#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/core/node_core.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

Channel::Channel(NodeCore& node, Target target) : CallRoute(node, true), target_(std::move(target)) {}

Channel::Channel(Session& session, uint32_t id) : CallRoute(session.node(), true), id_(id), promised_(true) {
  useSession(session);
}

Channel::~Channel() = default;

void Channel::dispose() {
  // A child must leave the parent's connections alone.
  if (node().inForkedChild()) return;
  if (id_) session_->unbind(*id_);
  if (!promised_) node().forget(*this);
  delete this;
}

std::string Channel::where() const {
  if (node().isOwn(target_)) return "this node";
  if (session_ != nullptr) return session_->connection().peerName();
  if (node().isMember(target_.incarnation)) return "a member of this node's group";
  return address_ < target_.addresses.size() ? printable(target_.addresses[address_].toString())
                                             : "a node with no address";
}

void Channel::useSession(Session& session) {
  if (session_ != nullptr || session.connection().state() == Connection::State::Closed) return;
  session_ = &session;
  session.attach(*this);
  if (session.connection().state() == Connection::State::Open) down_ = false;
}

void Channel::leaveSession() {
  if (leaving_.running()) return;
  shutGate();
  Loop& loop = node().loop();
  loop.startTimer(leaving_, inFlight_.empty() ? Duration(0) : loop.options().graceTime / 2);
}

void Channel::leaveIfDrained() {
  if (leaving_.running() && inFlight_.empty()) node().loop().startTimer(leaving_, Duration(0));
}

void Channel::finishLeaving() {
  leaving_.stop();
  if (id_ && inFlight_.empty()) session_->unbind(*id_);
  Listed<Channel>::unlink();
  session_ = nullptr;
  id_.reset();
  openGate({});
}

void Channel::forgetOldFailure() {
  if (!down_ || session_ != nullptr || running()) return;
  Loop& loop = node().loop();
  down_ = loop.now() - failedAt_ <= loop.options().maxReconnectDelay;
}

Status Channel::connect() {
  if (session_ != nullptr || running()) return {};
  const auto session = node().isOwn(target_) ? node().sessionToSelf() : dial();
  if (session && *session != nullptr) useSession(**session);
  return session.status();
}

Result<Session*> Channel::dial() {
  if (node().isMember(target_.incarnation)) return node().sessionToMember(target_.incarnation);
  if (target_.addresses.empty()) {
    return Error(ErrorCode::Disconnected,
                 "the actor's node listens nowhere, and its connection to this one is gone");
  }
  for (;; ++address_) {
    Address address = target_.addresses[address_];
    const Status allowed = address_ < target_.firstUntrusted ? Status() : node().applyDialFilter(address);
    Duration wait{};
    auto session = allowed ? node().sessionTo(address, target_.incarnation, wait) : allowed.error();
    if (session && *session == nullptr) node().loop().startTimer(*this, wait);
    if (session) return session;
    if (address_ + 1 < target_.addresses.size()) continue;
    address_ = 0;
    return session;
  }
}

bool Channel::isOpen() const {
  return isLikely(session_ != nullptr) && isLikely(shutGates_ == 0) &&
         isLikely(session_->connection().state() == Connection::State::Open);
}

bool Channel::windowHasRoom(uint64_t sizeBytes) const {
  const PeerFacts& peer = session_->connection().peer();
  return inFlight_.hasRoom(sizeBytes, peer.windowCalls, peer.windowBytes);
}

bool Channel::canLaunch(const OutgoingCall& call) const {
  return isOpen() && (windowHasRoom(call.sizeBytes()) || call.isMonitor());
}

bool Channel::isClearFor(uint64_t sizeBytes) const {
  return isLikely(id_.has_value()) && isLikely(queue_.empty()) && isOpen() && windowHasRoom(sizeBytes);
}

Status Channel::submit(OutgoingCall& call) {
  call.setChannel(*this);
  if (queue_.empty() && canLaunch(call)) [[likely]]
    return launch(call);
  return enqueue(call);
}

Status Channel::enqueue(OutgoingCall& call) {
  if (Status status = connect(); !status) return status;
  if (Status status = checkQueueRoom(queued_, call.sizeBytes(), node().loop().options()); !status)
    return status;
  pushBack(call);
  leaveIfDrained();
  pump();
  return {};
}

bool Channel::canQueueBehindWindow(uint64_t sizeBytes) const {
  const Options& options = node().loop().options();
  return isOpen() && !queue_.empty() &&
         queued_.hasRoom(sizeBytes, options.maxQueuedCalls, options.maxQueuedBytes);
}

void Channel::pushBack(OutgoingCall& call) {
  queued_.take(call.sizeBytes());
  queue_.pushBack(call);
  lookahead_.push(call.hint());
}

[[gnu::flatten]] Status Channel::launch(OutgoingCall& call) {
  if (!id_) [[unlikely]] {
    const auto id = session_->bind(target_);
    if (!id) return id.error();
    id_ = *id;
  }
  if (Status status = call.checkFor(*session_); !status) [[unlikely]]
    return status;
  if (!call.isMonitor()) onLaunched(call.sizeBytes());
  call.launch(*session_);
  return {};
}

void Channel::onAnswered(const OutgoingCall& call) {
  if (!call.isMonitor()) inFlight_.give(call.sizeBytes());
  // One run serves all the answers of a turn, and comes before their callers hear of them.
  if (queue_.empty()) [[likely]]
    return;
  node().loop().post(pumpJob_);
  leaveIfDrained();
}

void Channel::remove(OutgoingCall& call) {
  call.Listed<Channel>::unlink();
  queued_.give(call.sizeBytes());
  // A long queue has left the cache.
  if (const Lookahead::Hint* later = lookahead_.pop()) {
    prefetch<sizeof(OutgoingCall)>(later->call);
    prefetch<128>(later->message);
  }
}

void Channel::dequeue(OutgoingCall& call) {
  remove(call);
  // The next may be small enough.
  pump();
}

std::vector<Rc<OutgoingCall>> Channel::takeQueue() {
  std::vector<Rc<OutgoingCall>> calls;
  while (OutgoingCall* call = queue_.popFront()) calls.emplace_back(call);
  queued_ = {};
  lookahead_ = {};
  return calls;
}

void Channel::openGate(std::span<const Rc<OutgoingCall>> first) {
  --shutGates_;
  for (auto call = first.rbegin(); call != first.rend(); ++call) {
    (*call)->setChannel(*this);
    queued_.take((*call)->sizeBytes());
    queue_.pushFront(**call);
    lookahead_.push((*call)->hint());
  }
  if (!queue_.empty()) run();
}

// As a timer, at the end of a backoff.
void Channel::run() {
  const Rc<Channel> self(this);
  if (const Status status = connect(); !status) {
    for (const auto& call : takeQueue()) call->failAttempt(status.error());
  }
  pump();
}

[[gnu::flatten]] void Channel::pump() {
  if (std::exchange(pumping_, true)) return;
  const Rc<Channel> self(this);
  while (!queue_.empty() && canLaunch(*queue_.front())) {
    OutgoingCall& first = *queue_.front();
    remove(first);
    if (id_ && first.tryLaunchQueuedPlain()) [[likely]]
      continue;
    const Rc call(&first);
    if (Status status = launch(*call); !status) call->failAttempt(status.error());
  }
  pumping_ = false;
}

void Channel::onSessionOpen() {
  down_ = false;
  pump();
}

void Channel::onSessionClosed(const Error& error, bool wasOpen) {
  const Rc<Channel> self(this);
  session_ = nullptr;
  id_.reset();
  if (leaving_.running()) return finishLeaving();
  down_ = true;
  failedAt_ = node().loop().now();
  const bool anotherAddress = !wasOpen && address_ + 1 < target_.addresses.size();
  if (!wasOpen) address_ = anotherAddress ? address_ + 1 : 0;
  if (anotherAddress && connect()) return pump();
  for (const auto& call : takeQueue()) call->failAttempt(error);
}

}  // namespace errand::detail
