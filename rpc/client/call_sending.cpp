// An OutgoingCall from its making to its launch.
#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/client/stream.h>
#include <errand/rpc/core/node_core.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

// Launching or failing a chain recurses once for each link.
constexpr size_t kMaxChainOfPromises = 256;

}  // namespace

Rc<OutgoingCall> OutgoingCall::make(Reference& reference, const MethodInfo& method) {
  CallRoute& route = reference.route();
  NodeCore& node = route.node();
  node.loop().requireOwnProcess();
  if (const Session* session = isLikely(route.isChannel()) ? static_cast<Channel&>(route).session() : nullptr)
    session->connection().expectToSend();
  OutgoingCall* spare = node.spareOutgoing().take();
  if (spare == nullptr) [[unlikely]]
    return Rc(node.loop().blocks().make<OutgoingCall>(node, reference, method));
  spare->reuse(node, reference, method);
  return Rc(spare);
}

OutgoingCall::OutgoingCall(NodeCore& node, Reference& reference, const MethodInfo& method)
    : Operation(&node),
      reference_(&reference),
      method_(&method),
      params_(node.newMessage(reference.route().sizeHint())) {
  markAsCall();
}

OutgoingCall::Extras::~Extras() = default;

OutgoingCall::Extras& OutgoingCall::extras() {
  if (!extras_) extras_ = std::make_unique<Extras>();
  return *extras_;
}

CallNotes& OutgoingCall::notes() {
  if (!extras().notes) extras_->notes = Rc(new CallNotes(node()));
  return *extras_->notes;
}

void OutgoingCall::addLanding(Draft::Selector selector, MutableBytes destination) {
  if (landings() == nullptr)
    extras().landings.emplace(node(), results_, static_cast<PayloadReceive::Listener&>(*this));
  landings()->add(std::move(selector), destination);
}

[[gnu::flatten]] void OutgoingCall::submit(CallKind kind) {
  node().loop().requireOwnProcess();
  results_.clearSmall();
  kind_ = kind;
  underWay_ = true;
  retain();
  // A monitor may never end, so a drain does not wait for it.
  if (!isMonitor()) {
    node().countCalls(1);
    node().madeCalls().begin(meter_, *method_);
  }
  // Nobody waits for a one-way or a streaming call, so neither is part of a handler's work.
  const bool tied = !independent() && (kind == CallKind::Plain || isMonitor());
  Context& context = tied ? node().current() : node().root();

  const Status prepared = prepare(context);
  if (!prepared) [[unlikely]]
    return fail(context.cancellation() ? prepared.error() : context.cancellation().error());
  context.adopt(*this);
  if (done()) [[unlikely]]
    return;
  if (Status status = reference_->route().submit(*this); !status) [[unlikely]]
    failAttempt(status.error());
  // Last, so that reading the clock does not delay the frame.
  if (!done()) node().loop().startTimer(*this, *timeout_);
  if (*timeout_ == kForever) [[unlikely]]
    node().madeCalls().keepAge(meter_, *this, kForever);
}

Error OutgoingCall::timedOut() const {
  return {ErrorCode::DeadlineExceeded,
          concat("its deadline passed (", formatDuration(std::max(*timeout_, Duration(0))), ")")};
}

Status OutgoingCall::prepare(Context& context) {
  // Even a call that is no part of a handler's work is part of its trace.
  const TraceContext* trace =
      node().current().inheritance() != nullptr ? node().current().inheritance()->trace : nullptr;
  if ((node().seesEveryCall() || trace != nullptr) && !isMonitor()) [[unlikely]] {
    if (Status status = notes().beforeSend(*method_, trace); !status) return status;
  }
  if (extras_ && extras_->deadline) [[unlikely]] {
    const TimePoint now = node().loop().now(), deadline = *extras_->deadline;
    timeout_ = deadline == kNever ? kForever : std::max(deadline, now) - now;
  }
  const bool inherits = context.inheritance() != nullptr && !isMonitor();
  const Duration inherited = inherits && context.inheritance()->deadline != kNever
                                 ? context.inheritance()->deadline - node().loop().recentTime()
                                 : kForever;
  timedAtActor_ = kind_ != CallKind::OneWay || timeout_ || method_->timeout != Duration(0);
  timeout_ =
      std::min(ownTimeout(inherited == kForever ? node().loop().options().callTimeout : kForever), inherited);
  if (*timeout_ <= Duration(0)) [[unlikely]]
    return timedOut();

  if (kind_ != CallKind::Plain) [[unlikely]] {
    if (Status status = params_->ownAttachments(); !status) return status;
  }
  borrows_ = params_->borrowsMemory();
  if (Status status = params_->seal(*this); !status) [[unlikely]]
    return status;
  sizeBytes_ = payload.size();
  reference_->route().sizeHint().learn(sizeBytes_);

  handler = wire::kCall;
  sync = true;
  header = bytesOf(header_);
  if (inherits || !payload.isContiguous() || !attachments.empty() || reference_->stream() != nullptr ||
      existingNotes() != nullptr)
    return prepareLongHeader(context);
  return {};
}

Status OutgoingCall::prepareLongHeader(Context& context) {
  const auto metadata = existingNotes() != nullptr ? encodeMetadata(notes().info.metadata) : ByteVector();
  if (!metadata) return metadata.error();
  HeaderFields fields{.shape = params_->shape(), .metadata = *metadata};
  if (Stream* stream = reference_->stream()) {
    if (!stream->status()) return stream->status().error().withContext("the stream has failed");
    followsStream_ = kind_ != CallKind::Streaming && !stream->idle();
    if (followsStream_) fields.streamPlace = stream->behind();
    if (kind_ == CallKind::Streaming) {
      fields.streamPlace = stream->add(streamCostBytes_ = sizeBytes_ + params_->attachedBytes());
    }
    if (fields.streamPlace) streamNumber_ = fields.streamPlace->number;
  }
  // A call carries a token for each serial actor that waits on it, so that one can recognise its own.
  std::byte chain[wire::kMaxChainBytes];
  ByteWriter out(chain);
  const Bytes inherited = context.inheritance() != nullptr ? context.inheritance()->chain : Bytes();
  out.put(inherited.last(std::min(inherited.size(), sizeof chain - sizeof token_)));
  if (context.inheritance() != nullptr && context.inheritance()->holdsActor)
    out.write(token_ = node().nextToken());
  fields.chain = {chain, out.at()};
  longHeader_ = fields.encodeAfter(bytesOf(header_), node().loop().blocks());
  header = longHeader_.bytes();
  return {};
}

Status OutgoingCall::checkFor(Session& session) const {
  Connection& connection = session.connection();
  if (sizeBytes_ > connection.peer().maxMessageBytes) {
    return tooLarge(sizeBytes_, "the peer's maxMessageBytes", connection.peer().maxMessageBytes);
  }
  if (session.calls().full()) return Error(ErrorCode::Overloaded, "the connection has run out of call ids");
  return connection.trust();
}

void OutgoingCall::launch(Session& session) {
  static_assert(static_cast<uint16_t>(CallKind::OneWay) == wire::kOneWay &&
                static_cast<uint16_t>(CallKind::Streaming) == wire::kStreaming &&
                static_cast<uint16_t>(CallKind::Monitor) == wire::kMonitor);
  session_ = &session;
  outbox_ = &session.connection().outbox();
  header_ = headerFor(session.calls().add(*this), *channel_,
                      wire::encodeTimeout(timedAtActor_ ? timeLeft() : kForever));
  header_.flags = static_cast<uint16_t>(kind_);
  if (streamNumber_ != 0 && reference_->stream()->hasReached(streamNumber_)) [[unlikely]]
    header_.flags |= wire::kCaughtUp;
  if (longHeader_.data() != nullptr) ByteWriter(longHeader_.data()).write(header_);
  if (kind_ == CallKind::Streaming) [[unlikely]]
    reference_->stream()->onLaunched(session);
  if (params_ && params_->hasReferences()) [[unlikely]]
    session.onSending(params_->references());
  if (payload.isContiguous() && attachments.empty() &&
      outbox_->trySendSync(*this, handler, header, payload.bytes())) [[likely]] {
    OutgoingCall::onReleased();
  } else {
    outbox_->send(*this);
  }
  if (extras_) [[unlikely]]
    announceLaunch();
}

void OutgoingCall::announceLaunch() {
  std::vector<Rc<PromiseRoute>> promises;
  for (PromiseRoute& promise : extras_->promises) promises.emplace_back(&promise);
  for (const auto& promise : promises) promise->onParentLaunched();
}

size_t OutgoingCall::unresolvedAncestors() const {
  size_t count = 0;
  for (const OutgoingCall* call = this; call != nullptr; ++count) {
    const auto* route = dynamic_cast<const PromiseRoute*>(&call->reference_->route());
    call = route != nullptr ? route->parent() : nullptr;
  }
  return count - 1;
}

Rc<Reference> OutgoingCall::promise(FieldPath path) {
  if (done()) return resolutionOf(path);
  if (path.size() > wire::kMaxPathFields) raiseMisuse("the promised field is nested too deeply");
  for (PromiseRoute& promise : extras().promises) {
    if (promise.path() == path) return Rc(new Reference(promise));
  }
  if (unresolvedAncestors() >= kMaxChainOfPromises) {
    return Reference::broken(
        node(), Error(ErrorCode::Overloaded, concat("a chain of pipelined calls can be ", kMaxChainOfPromises,
                                                    " long; await one of them")));
  }
  auto* promise = new PromiseRoute(node(), *this, std::move(path));
  extras_->promises.pushBack(*promise);
  return Rc(new Reference(*promise));
}

bool OutgoingCall::wantedByOthers() const {
  return extras_ && !extras_->promises.empty() && !borrows_ && landings() == nullptr;
}

}  // namespace errand::detail
