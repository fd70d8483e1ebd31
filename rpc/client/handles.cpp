// What the caller's public types do with their OutgoingCall and Channel.
#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/core/node_core.h>

namespace errand {

using namespace detail;

std::optional<ConnectionInfo> AnyRef::connection() const {
  Session* session = channel_ ? RefAccess::channel(*this).session() : nullptr;
  if (session == nullptr || session->connection().state() == Connection::State::Opening) return std::nullopt;
  return session->info();
}

namespace detail {

AnyRef RefAccess::make(Channel& channel) {
  AnyRef ref;
  ref.channel_ = Rc<Counted>(&channel);
  return ref;
}

Channel& RefAccess::channel(const AnyRef& ref) {
  if (!ref.channel_) [[unlikely]]
    raiseMisuse("the reference is empty");
  return static_cast<Channel&>(*ref.channel_);
}

Draft::Draft(const AnyRef& ref, const MethodInfo& method) {
  Channel& channel = RefAccess::channel(ref);
  if (channel.node().inForkedChild()) [[unlikely]]
    raiseMisuse("a forked child needs a node of its own");
  call_ = Rc<Operation>(makeOperation<OutgoingCall>(&channel.node(), channel, method).get());
}

OutgoingCall& Draft::call() const {
  if (!call_) [[unlikely]]
    raiseMisuse("the request has been sent already");
  return static_cast<OutgoingCall&>(*call_);
}

capnp::AnyPointer::Builder Draft::params() { return call().params().root(); }

void Draft::setTimeout(Duration timeout) { call().setTimeout(timeout); }

void Draft::setDeadline(TimePoint deadline) {
  const TimePoint now = call().scheduler()->loop().now();
  setTimeout(deadline == kNever ? kForever : std::max(deadline, now) - now);
}

void Draft::setIndependent() { call().setIndependent(); }

const uint64_t& Draft::attach(SharedBuffer data, bool owned) {
  return call().params().attach({std::move(data), owned});
}

void Draft::receiveInto(Selector selector, MutableBytes destination) {
  call().addLanding(std::move(selector), destination);
}

Rc<Operation> Draft::send(bool oneWay) {
  call().submit(oneWay);
  return std::move(call_);
}

capnp::AnyPointer::Reader resultsOf(Operation& call) {
  return static_cast<OutgoingCall&>(call).results().root();
}

IncomingBulk takeResultBulk(Operation& call, uint32_t slot) {
  return static_cast<OutgoingCall&>(call).results().takeBulk(*call.scheduler(), slot);
}

Pending<void> deliveryOf(Operation& call) { return static_cast<OutgoingCall&>(call).deliveryEvent(); }

}  // namespace detail
}  // namespace errand
