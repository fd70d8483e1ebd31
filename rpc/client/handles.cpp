// What the caller's public types do with their OutgoingCall and Channel.
#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/client/stable_hash.h>
#include <errand/rpc/client/stream.h>
#include <errand/rpc/observe/trace_headers.h>
#include <errand/rpc/runtime/monitors.h>

namespace errand {

using namespace detail;

std::optional<ConnectionInfo> AnyRef::connection() const {
  if (!reference_) return std::nullopt;
  const auto channel = RefAccess::reference(*this).route().channel();
  return channel ? (*channel)->connection() : std::nullopt;
}

std::string AnyRef::toString() const {
  const Reference& reference = RefAccess::reference(*this);
  const std::string text = (*reference.route().channel())->printed();
  return text.empty() ? reference.target()->print() : text;
}

Pending<void> AnyRef::flush() const { return RefAccess::reference(*this).startStream().flush(); }

Pending<ActorEnd> AnyRef::monitor() const {
  // Through a reference of its own, which does not keep the actor alive.
  const AnyRef watching = RefAccess::make(Rc(new Reference(RefAccess::reference(*this).route())));
  return Pending<ActorEnd>(*Draft(watching, kMonitorMethod).send(CallKind::Monitor));
}

namespace detail {

AnyRef RefAccess::make(Rc<Reference> reference) {
  AnyRef ref;
  ref.reference_ = Rc<Counted>(reference.get());
  return ref;
}

Reference& RefAccess::reference(const AnyRef& ref) {
  if (!ref.reference_) [[unlikely]]
    raiseMisuse("the reference is empty");
  return static_cast<Reference&>(*ref.reference_);
}

Result<ActorEnd> ResultOf<ActorEnd>::take(Rc<Operation> call) {
  if (!call->isCall()) return static_cast<ValueOperation<ActorEnd>&>(*call).takeValue();
  return static_cast<OutgoingCall&>(*call).actorEnd();
}

// Flattened, like each step of a small call: calling functions would be a third of its cost.
[[gnu::hot, gnu::flatten]] Draft::Draft(const AnyRef& ref, const MethodInfo& method)
    : call_(OutgoingCall::make(RefAccess::reference(ref), method)) {}

OutgoingCall& Draft::call() const {
  if (!call_) [[unlikely]]
    raiseMisuse("the request has been sent already");
  return static_cast<OutgoingCall&>(*call_);
}

[[gnu::hot, gnu::flatten]] capnp::_::StructBuilder Draft::params(capnp::_::StructSize size) {
  return call().params().rootStruct(size);
}

capnp::AnyPointer::Builder Draft::params() { return call().params().root(); }

void Draft::setTimeout(Duration timeout) { call().setTimeout(timeout); }

void Draft::setDeadline(TimePoint deadline) { call().setDeadline(deadline); }

[[gnu::hot, gnu::flatten]] Metadata& Draft::metadata() { return call().metadata(); }
void Draft::setTrace(const TraceContext& parent) {
  if (parent.valid()) writeTrace(parent, metadata());
}
void Draft::setBalanceKey(std::string_view key) { call().setBalanceKey(stableHash(key)); }
void Draft::setIndependent() { call().setIndependent(); }

const BulkName& Draft::attach(SharedBuffer data, bool owned) {
  return call().params().attach(std::move(data), owned, call().reference().route().node().nextToken());
}

const BulkName& Draft::attach(BulkSource data) {
  return call().params().attach(std::move(data).take(), call().reference().route().node().nextToken());
}

void Draft::receiveInto(Selector selector, BulkDestination destination) {
  call().addDestination(std::move(selector), std::move(destination).take());
}

[[gnu::hot, gnu::flatten]] Rc<Operation> Draft::send(CallKind kind) {
  call().send(kind);
  return std::move(call_);
}

Pending<void> Draft::stream() {
  const Rc<Reference> reference(&call().reference());
  Stream& stream = reference->startStream();
  send(CallKind::Streaming);
  return stream.room();
}

capnp::AnyPointer::Pipeline pipelineOf(Operation& call) {
  return makePipeline([parent = Rc(&static_cast<OutgoingCall&>(call))](FieldPath path) {
    return RefAccess::make(parent->promise(std::move(path)));
  });
}

[[gnu::hot, gnu::flatten]] capnp::_::StructReader resultsOf(Operation& call) {
  return static_cast<OutgoingCall&>(call).results().rootStruct();
}

Error malformedReply() {
  const Error cause = describeException();
  if (cause.code() == ErrorCode::TooLarge)
    return cause.withContext("the reply").withDelivery(Delivery::Delivered);
  return {ErrorCode::Protocol, concat("the reply is malformed: ", cause.message()), Delivery::Delivered};
}

IncomingBulk takeResultBulk(Operation& call, BulkName name) {
  auto& made = static_cast<OutgoingCall&>(call);
  return made.results().takeBulk(*call.scheduler(), name, made.deadline());
}

const Metadata& replyMetadataOf(Operation& call) { return static_cast<OutgoingCall&>(call).replyMetadata(); }

Pending<void> deliveryOf(Operation& call) { return static_cast<OutgoingCall&>(call).deliveryEvent(); }

}  // namespace detail
}  // namespace errand
