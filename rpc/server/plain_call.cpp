// The short way through an IncomingCall, for a plain one: small, with a deadline and with no flags or fields.
// Each step first checks that the long way would do the same, and can leave the call to it. One that went
// this way throughout is kept for the next call.
#include <errand/rpc/core/node_core.h>
#include <errand/rpc/server/incoming_call.h>

namespace errand::detail {

bool IncomingCall::tryAdmitPlain(Session& session, const Arrival& arrival) {
  if (arrival.header.size() != sizeof(wire::CallHeader) || !ReceivedMessage::isSmall(arrival)) [[unlikely]]
    return false;
  const auto header = ByteReader(arrival.header).read<wire::CallHeader>();
  NodeCore& node = session.node();
  Binding* binding = session.binding(header.channel);
  if (header.flags != 0 || header.timeout == 0 || binding == nullptr || node.draining() ||
      !session.connection().trust()) [[unlikely]]
    return false;

  Loop& loop = node.loop();
  const Options& options = loop.options();
  const uint64_t sizeBytes = arrival.payloadBytes;
  ActorCell* cell = binding->resolved(node.directory());
  if (cell == nullptr || cell->object() == nullptr || !session.unsentReplies().empty() ||
      !binding->window.hasRoom(sizeBytes, options.windowCalls, options.windowBytes) ||
      !cell->load().hasRoom(sizeBytes, options.maxMailboxCalls, options.maxMailboxBytes)) [[unlikely]]
    return false;
  const BoundMethod method = cell->findMethod(header.interfaceId, header.method);
  if (method.info == nullptr) [[unlikely]]
    return false;

  const Rc<IncomingCall> call = make(session, *binding, header);
  std::construct_at(&call->cell_, cell);
  call->method_ = method;
  call->reentrant = method.info->reentrant;
  call->sizeBytes = sizeBytes;
  call->inWindow_ = call->plainSoFar_ = true;
  call->params_.acceptSmall(node.readers(), arrival);

  call->retain();
  node.countIncoming(1);
  binding->window.take(sizeBytes);
  binding->calls.pushBack(*call);
  loop.startTimer(*call, wire::decodeTimeout(header.timeout));
  node.servedCalls().begin(call->meter_, *method.info);
  cell->admit(*call);
  return true;
}

bool IncomingCall::tryAnswerPlain() {
  if (header_.flags != 0 || !failure_ || !cancellation() || notes_ || promises_ || params_.isLarge())
      [[unlikely]]
    return false;
  const Bytes message = isLikely(results_ != nullptr) ? results_->sealIfSmall() : Bytes();
  Connection& connection = session_->connection();
  if (isUnlikely(message.empty() && results_) ||
      isUnlikely(message.size() > connection.peer().maxMessageBytes) ||
      !connection.outbox().trySend(wire::kReply, bytesOf(reply_), message)) [[unlikely]]
    return false;

  state_ = State::Ended;
  inWindow_ = false;
  stop();
  close();
  Listed<IncomingCall>::unlink();
  NodeCore& node = session_->node();
  node.servedCalls().end(meter_, method_.info, {});
  cell_->onLetterEnded(*this);
  binding_->window.give(sizeBytes);
  node.countIncoming(-1);
  release();
  return true;
}

// Undoes all that the steps above leave behind, but for what every admission overwrites.
bool IncomingCall::tryKeepAsSpare(NodeCore& node) {
  // A handle that outlived the handler may have left a failure or notes.
  if (!plainSoFar_ || !failure_ || notes_ || !node.spareIncoming().hasRoom()) [[unlikely]]
    return false;
  results_.reset();
  params_.clearSmall();
  identity_.reset();
  cell_.reset();
  binding_.reset();
  session_.reset();
  method_.info = nullptr;
  state_ = State::Waiting;
  reentrant = plainSoFar_ = false;
  meter_ = {};
  node.spareIncoming().give(*this);
  return true;
}

}  // namespace errand::detail
