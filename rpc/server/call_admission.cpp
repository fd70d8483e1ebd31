// An IncomingCall from its arrival to its mailbox.
#include <errand/rpc/core/node_core.h>
#include <errand/rpc/server/incoming_call.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

Rc<IncomingCall> IncomingCall::make(Session& session, Binding& binding, const wire::CallHeader& header) {
  NodeCore& node = session.node();
  IncomingCall* call = node.spareIncoming().take();
  if (call == nullptr) [[unlikely]]
    call = node.loop().blocks().make<IncomingCall>(node);
  std::construct_at(&call->session_, &session);
  std::construct_at(&call->binding_, &binding);
  call->header_ = header;
  call->reply_.call = header.call;
  return Rc(call);
}

[[gnu::flatten]] Status IncomingCall::admit(Session& session, Arrival& arrival) {
  ByteReader reader(arrival.header);
  const auto header = reader.read<wire::CallHeader>();
  const ReceivedFields fields(reader.rest());
  Binding* binding = session.binding(header.channel);
  if (!reader.ok() || binding == nullptr || !fields.sound()) [[unlikely]] {
    return Error(ErrorCode::Protocol, "the call is malformed");
  }
  NodeCore& node = session.node();
  Loop& loop = node.loop();
  if (node.draining() && !session.isLocal() && binding->name() != kHealthName) [[unlikely]]
    return Error(ErrorCode::Disconnected, "the peer is shutting down");
  if (!session.connection().trust()) [[unlikely]]
    return session.connection().trust();

  const Rc<IncomingCall> call = make(session, *binding, header);
  call->sizeBytes = arrival.payloadBytes;
  call->streamPlace_ = fields->streamPlace;
  if (!fields->metadata.empty()) [[unlikely]]
    call->notes().info.metadata = decodeMetadata(fields->metadata);
  if (!fields->chain.empty()) {
    call->chain_ = Block(loop.blocks(), fields->chain.size());
    copyBytes(call->chain_.data(), fields->chain);
  }
  if (Status status = call->checkWindow(); !status) [[unlikely]]
    return status;
  if (Status status = call->findActor(); !status) [[unlikely]]
    return status;
  if (Status status = call->acceptParams(arrival, fields->shape); !status) [[unlikely]]
    return status;

  call->retain();
  // A monitor may never end, so a drain does not wait for it.
  if (!call->is(wire::kMonitor)) node.countIncoming(1);
  call->inWindow_ = true;
  call->window().take(call->sizeBytes);
  binding->calls.pushBack(*call);
  loop.startTimer(*call, wire::decodeTimeout(header.timeout));
  if (call->method_.info != nullptr) [[likely]] {
    node.servedCalls().begin(call->meter_, *call->method_.info);
  } else if (!call->is(wire::kMonitor)) {
    node.servedCalls().beginUnnamed(call->meter_);
  }
  if (header.timeout == 0) node.servedCalls().keepAge(call->meter_, *call, kForever);
  call->ready = !call->params_.arriving();
  if (call->ready) [[likely]]
    call->params_.takeReferences(session);
  if (call->cell_) [[likely]] {
    call->enterMailbox();
  } else {
    session.promisedCalls().take(call->sizeBytes);
  }
  return {};
}

Status IncomingCall::acceptParams(Arrival& arrival, const MessageShape& shape) {
  NodeCore& node = session_->node();
  if (!is(wire::kOneWay)) [[likely]]
    return params_.accept(node.loop(), node.readers(), arrival, shape, *this);

  // The sender of a one-way call may leave once it has its ack, so all that the handler needs comes first.
  uint64_t bulkBytes = 0;
  for (const auto& attachment : arrival.attachments()) bulkBytes += attachment->size();
  const uint64_t limit = node.loop().options().maxMailboxBytes;
  if (bulkBytes > limit)
    return tooLarge(bulkBytes, "the peer's maxMailboxBytes", limit)
        .withContext("the bulk fields of a one-way call");
  // Such calls outlive their connections, so the actor has a limit too.
  if (bulkBytes > limit - std::max(session_->oneWayBulkBytes(), cell_->oneWayBulkBytes())) {
    return Error(ErrorCode::Overloaded,
                 concat("the bulk fields of the one-way calls that wait would pass maxMailboxBytes (",
                        formatBytes(limit), ")"));
  }
  Status status = params_.accept(node.loop(), node.readers(), arrival, shape, *this,
                                 ReceivedMessage::Fetching::BeforeAck);
  if (!status) return status;
  fetchedBytes_ = bulkBytes;
  session_->oneWayBulkBytes() += bulkBytes;
  cell_->oneWayBulkBytes() += bulkBytes;
  return {};
}

Status IncomingCall::checkWindow() const {
  const Options& options = scheduler().loop().options();
  // Windows alone would let a caller that reads no replies leave one full for each of its channels.
  if (const Window& unsent = session_->unsentReplies();
      !unsent.hasRoom(0, options.maxMailboxCalls, options.maxMailboxBytes)) [[unlikely]] {
    return unsent.overloaded("the queue of unread replies", "maxMailbox", options.maxMailboxCalls,
                             options.maxMailboxBytes);
  }
  if (is(wire::kMonitor)) [[unlikely]] {
    if (sizeBytes <= 8 && window().calls() < wire::kMaxMonitorsPerChannel) return {};
    return Error(ErrorCode::Overloaded,
                 concat("a node can have ", wire::kMaxMonitorsPerChannel, " monitors on one actor"));
  }
  if (window().hasRoom(sizeBytes, options.windowCalls, options.windowBytes)) [[likely]]
    return {};
  return Error(ErrorCode::Overloaded, "the caller went past windowCalls or windowBytes");
}

// Succeeds with no cell for a call that must wait for its promise.
Status IncomingCall::findActor() {
  if (binding_->state() != Binding::State::Bound) [[unlikely]] {
    if (binding_->state() == Binding::State::Elsewhere)
      return Error(ErrorCode::Stale, "the promise leads elsewhere");
    if (is(wire::kOneWay)) return Error(ErrorCode::Protocol, "a one-way call cannot wait for a promise");
    return checkMailboxRoom(session_->promisedCalls(), sizeBytes, scheduler().loop().options());
  }
  // First, since a binding that has been resolved is trusted from then on.
  if (Status status = session_->checkMayCall(*binding_); !status) [[unlikely]]
    return status;
  ActorCell* cell = binding_->resolve(session_->node().directory());
  if (cell == nullptr) [[unlikely]] {
    cell = session_->node().builtins().find(binding_->name());
    if (cell == nullptr) return binding_->noActor();
  }
  if (Status status = cell->checkAdmission(sizeBytes, is(wire::kMonitor) ? Bytes() : chain()); !status)
      [[unlikely]]
    return status;
  // An actor that awaits its restart cannot say what it has.
  if (cell->object() != nullptr && !is(wire::kMonitor)) [[likely]] {
    method_ = cell->findMethod(header_.interfaceId, header_.method);
    if (method_.info == nullptr) [[unlikely]]
      return noSuchMethod();
    reentrant = method_.info->reentrant;
  }
  cell_ = Rc(cell);
  return {};
}

Error IncomingCall::noSuchMethod() { return {ErrorCode::Unimplemented, "the actor has no such method"}; }

uint64_t IncomingCall::source() const { return session_->number(); }

void IncomingCall::rebind() {
  method_ = cell_->findMethod(header_.interfaceId, header_.method);
  reentrant = method_.info != nullptr && method_.info->reentrant;
}

void IncomingCall::enterMailbox() {
  if (is(wire::kMonitor)) [[unlikely]]
    return cell_->addMonitor(*this);
  // The next call of a stream must know how this one ended.
  alwaysSerial = is(wire::kStreaming);
  cell_->admit(*this);
}

void IncomingCall::onPromiseKept() {
  if (Status status = findActor(); !status) return interrupt(status.error());
  session_->promisedCalls().give(sizeBytes);
  enterMailbox();
}

void IncomingCall::sendBack() {
  reply_.flags = wire::kSentBack;
  interrupt(Error(ErrorCode::Stale, "the promise leads elsewhere"));
}

void IncomingCall::onReceiveEnded(const Status& status) {
  if (state_ == State::Ended) return release();
  if (!status) return interrupt(status.error());
  ready = true;
  params_.takeReferences(*session_);
  if (cell_) cell_->onLetterReady(*this);
}

}  // namespace errand::detail
