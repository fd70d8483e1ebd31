#include <errand/rpc/client/channel.h>

#include <errand/rpc/client/outgoing_call.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

Channel::Channel(CallRuntime& node, Target target, ChannelTable* table)
    : CallRoute(node), table_(table), target_(std::move(target)) {}

Channel::~Channel() = default;

void Channel::dispose() {
  // A child must leave the parent's connections alone.
  if (node().inForkedChild()) return;
  if (table_ != nullptr) table_->erase(target_.key());
  delete this;
}

void Channel::open(Carrier& carrier, uint32_t id, uint64_t windowCalls, uint64_t windowBytes) {
  carrier_ = &carrier;
  id_ = id;
  inFlight_.setLimits(windowCalls, windowBytes);
}

inline bool Channel::mayStart(const OutgoingCall& call) const {
  return isLikely(isOpen()) && isLikely(shutGates_ == 0) &&
         (inFlight_.hasRoom(call.sizeBytes()) || call.isMonitor());
}

[[gnu::hot]] void Channel::submit(OutgoingCall& call) {
  call.setChannel(*this);
  if (isUnlikely(!queue_.empty()) || !mayStart(call)) return enqueue(call);
  carrier_->start(*this, call);
}

void Channel::enqueue(OutgoingCall& call) {
  Status status = isOpen() ? Status() : connect();
  if (status) status = checkQueueRoom(queued_, call.sizeBytes());
  if (!status) return call.failAttempt(status.error());
  const bool first = queue_.empty();
  queued_.take(call.sizeBytes());
  queue_.pushBack(call);
  if (first) pump();
}

void Channel::remove(OutgoingCall& call) {
  call.Listed<Channel>::unlink();
  queued_.give(call.sizeBytes());
}

void Channel::dequeue(OutgoingCall& call) {
  const bool first = queue_.front() == &call;
  remove(call);
  if (queue_.empty()) return onQueueEmptied();
  // The next may be small enough.
  if (first) pump();
}

std::vector<Rc<OutgoingCall>> Channel::takeQueue() {
  std::vector<Rc<OutgoingCall>> calls;
  while (OutgoingCall* call = queue_.popFront()) calls.emplace_back(call);
  queued_.clear();
  return calls;
}

void Channel::failQueue(const Error& error) {
  for (const auto& call : takeQueue()) call->failAttempt(error, Delivery::NotDelivered);
}

void Channel::openGate(std::span<const Rc<OutgoingCall>> first) {
  --shutGates_;
  for (auto call = first.rbegin(); call != first.rend(); ++call) {
    (*call)->setChannel(*this);
    queued_.take((*call)->sizeBytes());
    queue_.pushFront(**call);
  }
  if (!queue_.empty()) resume();
}

void Channel::resume() {
  const Rc<Channel> self(this);
  if (const Status status = connect(); !status) failQueue(status.error());
  pump();
}

void Channel::pump() {
  if (queue_.empty() || std::exchange(pumping_, true)) return;
  const Rc<Channel> self(this);
  if (!isOpen()) tryOpen();
  while (!queue_.empty() && mayStart(*queue_.front())) {
    const Rc call(queue_.front());
    remove(*call);
    if (!call->expireIfLate()) carrier_->start(*this, *call);
  }
  pumping_ = false;
  if (queue_.empty()) onQueueEmptied();
}

CallWaitDetail Channel::describeWait() const {
  if (shutGates_ > 0) return {CallWait::Promise, "behind calls that were sent on a promise"};
  return {CallWait::Window, concat("the actor's window is full, with ", callsInFlight(), " unanswered")};
}

}  // namespace errand::detail
