#include <errand/rpc/cluster/balanced_route.h>

#include <errand/rpc/client/outgoing_call.h>

namespace errand::detail {
namespace {

/// Whether another attempt is both safe and likely to fare better.
bool worthRetrying(const OutgoingCall& call, const Error& error) {
  const bool neverRan = error.delivery() == Delivery::NotDelivered;
  if (!neverRan && !call.method().idempotent) return false;
  const ErrorCode code = error.code();
  return code == ErrorCode::Disconnected || code == ErrorCode::Overloaded || code == ErrorCode::Cancelled ||
         (neverRan && code == ErrorCode::NotFound);
}

/// Whether a member that is still connected is draining, or lacks the actor. Only then, or when it is down,
/// may its keys go to another: one that is busy still has their data.
bool isOutOfService(const Error& error) {
  return error.delivery() == Delivery::NotDelivered &&
         (error.code() == ErrorCode::Disconnected || error.code() == ErrorCode::NotFound);
}

}  // namespace

BalancedRoute::BalancedRoute(Peers& peers, std::string actor, Resolver resolver,
                             const BalanceOptions& options)
    : CallRoute(peers.node()),
      options_(options),
      members_(*this, peers, std::move(actor), std::move(resolver), options.refresh,
               [this] { onResolved(); }),
      retryBudget_(options.retryBurst) {}

BalancedRoute::~BalancedRoute() = default;

Result<Channel*> BalancedRoute::channel() {
  return Error(ErrorCode::InvalidArgument, "a balanced reference leads to no one actor");
}

[[gnu::hot, gnu::flatten]] void BalancedRoute::submit(OutgoingCall& call) {
  if (isUnlikely(call.kind() > CallKind::OneWay ||
                 (options_.strategy == Strategy::ConsistentHash && !call.balanceKey())))
    return refuse(call);
  retryBudget_ = std::min<double>(retryBudget_ + options_.retryRatio, options_.retryBurst);
  members_.refresh();
  if (isUnlikely(members_.empty())) return awaitMembers(call);
  call.setRetryOwner(this);
  pick(call, nullptr).submit(call);
}

void BalancedRoute::refuse(OutgoingCall& call) {
  if (call.kind() > CallKind::OneWay) return call.fail(channel().error());
  call.fail(Error(ErrorCode::InvalidArgument, "a consistent hash needs the request's balanceKey"));
}

void BalancedRoute::awaitMembers(OutgoingCall& call) {
  if (Status status = checkQueueRoom(awaitingLoad_, call.sizeBytes()); !status)
    return call.fail(status.error());
  awaitingLoad_.take(call.sizeBytes());
  awaitingMembers_.pushBack(delayed_.try_emplace(&call, *this, call).first->second);
  call.setRetryOwner(this);
}

NativeChannel& BalancedRoute::pick(const OutgoingCall& call, const Channel* avoid) {
  return members_.pick(options_.strategy, call.balanceKey().value_or(0), avoid);
}

void BalancedRoute::resume(const Delayed& delayed) {
  OutgoingCall& call = delayed.call;
  // It is ending, and waits only for its memory.
  if (call.state() != OutgoingCall::State::Queued) return;
  const Rc<OutgoingCall> held(&call);
  const Rc<CallRoute> self(this);
  if (members_.empty()) return call.fail(members_.status().error());
  // What came with the last failure is no part of the next reply.
  call.replyMetadata() = {};
  pick(call, delayed.avoid.get()).submit(call);
}

void BalancedRoute::onResolved() {
  const Rc<CallRoute> self(this);
  while (Delayed* delayed = awaitingMembers_.popFront()) {
    awaitingLoad_.give(delayed->call.sizeBytes());
    resume(*delayed);
  }
}

void BalancedRoute::onAttemptFailed(OutgoingCall& call, const Error& error) {
  Delayed& delayed = delayed_.try_emplace(&call, *this, call).first->second;
  if (++delayed.failures >= options_.maxAttempts || !worthRetrying(call, error)) return call.fail(error);
  if (retryBudget_ < 1) return call.fail(error.withContext("the retry budget is spent"));
  retryBudget_ -= 1;
  if (options_.strategy != Strategy::ConsistentHash || isOutOfService(error))
    delayed.avoid = Rc(call.lastChannel());
  members_.refresh();
  Loop& loop = node().loop();
  ++loop.counters().retries;
  loop.startTimer(delayed, backoffAfter(delayed.failures, std::chrono::milliseconds(1),
                                        loop.options().maxReconnectDelay, loop.environment()));
}

void BalancedRoute::onCallEnded(OutgoingCall& call) {
  if (isUnlikely(!delayed_.empty())) forget(call);
}

void BalancedRoute::forget(OutgoingCall& call) {
  const auto found = delayed_.find(&call);
  if (found == delayed_.end()) return;
  if (found->second.Listed<Delayed>::linked()) awaitingLoad_.give(call.sizeBytes());
  delayed_.erase(found);
}

}  // namespace errand::detail
