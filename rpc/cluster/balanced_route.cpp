#include <errand/rpc/cluster/balanced_route.h>

#include <errand/rpc/client/outgoing_call.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

constexpr size_t kMostTroublesShown = 8;

/// Whether another attempt is both safe and likely to fare better.
bool worthRetrying(const OutgoingCall& call, const Error& error) {
  const bool neverRan = error.delivery() == Delivery::NotDelivered;
  if (!neverRan && !call.method().idempotent) return false;
  const ErrorCode code = error.code();
  return code == ErrorCode::Disconnected || code == ErrorCode::Overloaded || code == ErrorCode::Cancelled ||
         (neverRan && code == ErrorCode::NotFound);
}

/// Whether a member that is still connected is draining, or lacks the actor. Only then, or when it is
/// ejected, may its keys go to another: one that is busy still has their data.
bool isOutOfService(const Error& error) {
  return error.delivery() == Delivery::NotDelivered &&
         (error.code() == ErrorCode::Disconnected || error.code() == ErrorCode::NotFound);
}

}  // namespace

BalancedRoute::BalancedRoute(Membership& members, std::vector<std::string> among)
    : CallRoute(members.node()), members_(&members), among_(std::move(among)) {}

BalancedRoute::~BalancedRoute() = default;

Result<Channel*> BalancedRoute::channel() {
  return Error(ErrorCode::InvalidArgument, "a balanced reference leads to no one actor");
}

[[gnu::hot, gnu::flatten]] void BalancedRoute::submit(OutgoingCall& call) {
  Membership& members = *members_;
  members.earnRetry();
  if (isUnlikely(call.kind() > CallKind::OneWay || !members.steady() || !usesAll_))
    return submitWithChecks(call);
  call.setRetryOwner(this);
  members.next().Channel::submit(call);
}

void BalancedRoute::submitWithChecks(OutgoingCall& call) {
  if (call.kind() > CallKind::OneWay) return call.fail(channel().error());
  if (hashes() && !call.balanceKey())
    return call.fail(Error(ErrorCode::InvalidArgument, "a consistent hash needs the request's balanceKey"));
  call.setRetryOwner(this);
  dispatch(call, nullptr, true);
}

Member* BalancedRoute::pick(const OutgoingCall& call, const Channel* avoid) {
  if (members_->empty()) return nullptr;
  if (!usesAll_) return members_->pickAmong(among_, avoid);
  return hashes() ? &members_->pickOwner(*call.balanceKey(), avoid) : &members_->pickAny(avoid);
}

void BalancedRoute::dispatch(OutgoingCall& call, const Channel* avoid, bool mayAwaitSource) {
  Member* member = pick(call, avoid);
  if (member == nullptr && !members_->empty())
    return call.failAttempt(Error(ErrorCode::NotFound, "no node that was named is a member"));
  if (member == nullptr && !(mayAwaitSource && members_->expectsMembers()))
    return call.fail(members_->whyEmpty());
  if (member != nullptr && member->state() == Member::State::Draining)
    return call.failAttempt(
        Error(ErrorCode::Disconnected, concat("the peer is shutting down: ", whyUnreachable())));
  // An ejected member that is not connected may never be, so the call stays ready to go to another.
  const bool waits = member == nullptr || member->state() == Member::State::Connecting;
  if ((waits || !member->channel().connected()) && (!startWaiting(call) || waits)) return;

  const BalanceOptions& options = members_->options();
  if (options.hedgeAfter != kForever && call.mayBeHedged() && !hashes() && among_.size() != 1)
    node().loop().startTimer(track(call).hedgeTimer, options.hedgeAfter);
  member->channel().submit(call);
}

bool BalancedRoute::startWaiting(OutgoingCall& call) {
  if (Status status = checkQueueRoom(waitingLoad_, call.sizeBytes()); !status) {
    call.failAttempt(status.error());
    return false;
  }
  waitingLoad_.take(call.sizeBytes());
  waiting_.pushBack(track(call));
  members_->await(*this);
  return true;
}

void BalancedRoute::stopWaiting(Tracked& tracked) {
  if (!tracked.linked()) return;
  tracked.unlink();
  waitingLoad_.give(tracked.call.sizeBytes());
  if (waitingLoad_.empty()) Client::unlink();
}

void BalancedRoute::onMembersChanged() {
  const Rc<CallRoute> self(this);
  List<Tracked> waiting;
  waiting.takeAll(waiting_);
  while (Tracked* tracked = waiting.front()) {
    const Rc<OutgoingCall> call(&tracked->call);
    stopWaiting(*tracked);
    if (call->state() != OutgoingCall::State::Queued) continue;
    if (call->Listed<Channel>::linked()) {
      auto* last = dynamic_cast<PeerChannel*>(call->lastChannel());
      if (last == nullptr || last->connected()) continue;
      const Member* better = pick(*call, nullptr);
      if (better == nullptr || better->state() != Member::State::Serving) {
        startWaiting(*call);
        continue;
      }
      last->dequeue(*call);
    }
    // If there are no members, the source has just said so.
    dispatch(*call, tracked->avoid.get(), false);
  }
}

void BalancedRoute::onAttemptFailed(OutgoingCall& call, const Error& error) {
  if (OutgoingCall* first = call.hedged()) return onHedgeFailed(*first, call, error);
  Tracked& tracked = track(call);
  stopWaiting(tracked);
  tracked.hedgeTimer.stop();
  if (call.hasHedge() && worthRetrying(call, error)) {
    tracked.failure = error;
    return;
  }
  retry(tracked, error, call.lastChannel());
}

void BalancedRoute::retry(Tracked& tracked, const Error& error, Channel* failed) {
  OutgoingCall& call = tracked.call;
  if (tracked.attempts >= members_->options().maxAttempts || !worthRetrying(call, error))
    return call.fail(error);
  if (!members_->spendRetry()) return call.fail(error.withContext("the retry budget is spent"));
  if (!hashes() || isOutOfService(error)) tracked.avoid = Rc(failed);
  Loop& loop = node().loop();
  ++loop.counters().retries;
  loop.startTimer(tracked.retryTimer, backoffAfter(tracked.attempts++, std::chrono::milliseconds(1),
                                                   loop.options().maxReconnectDelay, loop.environment()));
}

void BalancedRoute::resume(Tracked& tracked) {
  OutgoingCall& call = tracked.call;
  // It is ending, and waits only for its memory.
  if (call.state() != OutgoingCall::State::Queued) return;
  const Rc<OutgoingCall> held(&call);
  const Rc<CallRoute> self(this);
  // What came with the last failure is no part of the next reply.
  call.replyMetadata() = {};
  dispatch(call, tracked.avoid.get(), true);
}

void BalancedRoute::hedge(Tracked& tracked) {
  OutgoingCall& call = tracked.call;
  if (!call.mayBeHedged() || call.hasHedge() || tracked.attempts >= members_->options().maxAttempts) return;
  const Rc<CallRoute> self(this);
  Member* member = pick(call, call.lastChannel());
  if (member != nullptr && member->state() == Member::State::Connecting) {
    return node().loop().startTimer(
        tracked.hedgeTimer, std::max<Duration>(members_->options().hedgeAfter, std::chrono::milliseconds(1)));
  }
  if (member == nullptr || member->state() != Member::State::Serving ||
      &member->channel() == call.lastChannel() || !members_->spendRetry())
    return;
  const Rc<OutgoingCall> second = call.makeHedge();
  if (!second) return;
  ++tracked.attempts;
  ++node().loop().counters().hedges;
  member->channel().submit(*second);
}

void BalancedRoute::onHedgeFailed(OutgoingCall& call, OutgoingCall& hedge, const Error& error) {
  const Rc<OutgoingCall> held(&call);
  // A handler's error is as much an answer as its results are.
  if (error.delivery() == Delivery::Delivered && !worthRetrying(call, error)) return hedge.passOnError(error);
  const Rc<Channel> failed(hedge.lastChannel());
  call.dropHedge();
  Tracked& tracked = track(call);
  if (const Status failure = std::exchange(tracked.failure, {}); !failure)
    return retry(tracked, failure.error(), failed.get());
  node().loop().startTimer(tracked.hedgeTimer, members_->options().hedgeAfter);
}

void BalancedRoute::onCallEnded(OutgoingCall& call) {
  if (isUnlikely(!tracked_.empty())) forget(call);
}

void BalancedRoute::forget(OutgoingCall& call) {
  const auto found = tracked_.find(&call);
  if (found == tracked_.end()) return;
  stopWaiting(found->second);
  tracked_.erase(found);
}

std::string BalancedRoute::whyUnreachable() const {
  if (members_->empty())
    return members_->troubled() ? members_->whyEmpty().message() : "no members are known yet";
  std::string text;
  size_t troubled = 0;
  const auto describe = [&](const Member* member) {
    if (member == nullptr || member->state() == Member::State::Serving ||
        member->state() == Member::State::Idle)
      return;
    if (++troubled <= kMostTroublesShown)
      text += concat(text.empty() ? "" : "; ", printable(member->address), ": ", member->trouble());
  };
  for (const std::string& address : among_) describe(members_->find(address));
  for (size_t i = 0; usesAll_ && i < members_->all().size(); ++i) describe(members_->all()[i].get());
  return troubled > kMostTroublesShown ? concat(text, "; and ", troubled - kMostTroublesShown, " more")
                                       : text;
}

}  // namespace errand::detail
