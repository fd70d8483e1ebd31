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
      members_(*this, peers, std::move(actor), std::move(resolver), options.refresh, [this] { onResolved(); }),
      retryBudget_(options.retryBurst) {}

BalancedRoute::~BalancedRoute() = default;

Result<Channel*> BalancedRoute::channel() {
  return Error(ErrorCode::InvalidArgument, "a balanced reference leads to no one actor");
}

[[gnu::hot]] Status BalancedRoute::submit(OutgoingCall& call) {
  if (call.isMonitor() || call.kind() == CallKind::Streaming) return channel().error();
  if (options_.strategy == Strategy::ConsistentHash && !call.balanceKey()) {
    return Error(ErrorCode::InvalidArgument, "a consistent hash needs the request's balanceKey");
  }
  retryBudget_ = std::min<double>(retryBudget_ + options_.retryRatio, options_.retryBurst);
  members_.refresh();
  if (members_.empty()) {
    if (Status status = checkQueueRoom(awaitingLoad_, call.sizeBytes(), node().loop().options()); !status)
      return status;
    awaitingLoad_.take(call.sizeBytes());
    awaitingMembers_.pushBack(delayed_.try_emplace(&call, *this, call).first->second);
  }
  call.setRetryOwner(this);
  return members_.empty() ? Status() : pick(call, nullptr).submit(call);
}

Channel& BalancedRoute::pick(const OutgoingCall& call, const Channel* avoid) {
  return members_.pick(options_.strategy, call.balanceKey().value_or(0), avoid);
}

void BalancedRoute::resume(const Delayed& delayed) {
  OutgoingCall& call = delayed.call;
// It is ending, and waits only for its memory.
if (call.state() != OutgoingCall::State::Queued) return;
  const Rc<OutgoingCall> held(&call);
  const Rc<CallRoute> self(this);
  if (members_.empty()) return call.fail(members_.status().error());
  if (const Status status = pick(call, delayed.avoid.get()).submit(call); !status)
    call.failAttempt(status.error(), Delivery::NotDelivered);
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
  if (delayed_.empty()) return;
const auto found = delayed_.find(&call);
  if (found == delayed_.end()) return;
  if (found->second.Listed<Delayed>::linked()) awaitingLoad_.give(call.sizeBytes());
  delayed_.erase(found);
}

}  // namespace errand::detail
