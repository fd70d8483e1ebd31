#include <errand/rpc/server/incoming_call.h>

#include <errand/rpc/core/node_core.h>
#include <errand/rpc/message/header_block.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

Error noActor(const Binding& binding) {
  if (binding.name().empty()) return {ErrorCode::Stale, "the actor has been stopped"};
  return {ErrorCode::NotFound, concat("no actor is published as \"", printable(binding.name()), "\"")};
}

}  // namespace

Status IncomingCall::admit(Session& session, Arrival& arrival) {
  ByteReader reader(arrival.header);
  const auto header = reader.read<wire::CallHeader>();
  Bytes segmentTable;
  Bytes chain;
  const bool sound = forEachField(reader.rest(), [&](uint16_t type, Bytes value) {
    if (type == wire::kSegmentWords) segmentTable = value;
    if (type == wire::kChain) chain = value.first(std::min(value.size(), wire::kMaxChainBytes) & ~size_t{7});
  });
  Binding* binding = session.binding(header.channel);
  if (!reader.ok() || !sound || binding == nullptr) [[unlikely]]
    return Error(ErrorCode::Protocol, "the call is malformed");

  NodeCore& node = session.node();
  Loop& loop = node.loop();
  if (node.draining() && !session.isLocal()) [[unlikely]]
    return Error(ErrorCode::Disconnected, "the peer is shutting down");
  ActorCell* cell = binding->resolve(node.directory());
  if (cell == nullptr) [[unlikely]]
    return noActor(*binding);
  const BoundMethod method = cell->findMethod(header.interfaceId, header.method);
  if (method.info == nullptr) [[unlikely]]
    return Error(ErrorCode::Unimplemented, "the actor has no such method");
  if (!binding->window.hasRoom(arrival.payloadBytes, loop.options().windowCalls, loop.options().windowBytes))
      [[unlikely]] {
    return Error(ErrorCode::Overloaded, "the caller went past windowCalls or windowBytes");
  }
  if (Status status = cell->checkAdmission(arrival.payloadBytes, chain); !status) [[unlikely]]
    return status;

  const Rc<IncomingCall> call(loop.blocks().make<IncomingCall>(session, *binding, *cell, method, header));
  if (Status status = call->params_.accept(loop, node.readers(), arrival, segmentTable, *call); !status)
      [[unlikely]]
    return status;
  if (!chain.empty()) {
    call->chain_ = Block(loop.blocks(), chain.size());
    copyBytes(call->chain_.data(), chain);
  }
  call->retain();
  node.countIncoming(1);
  call->sizeBytes_ = arrival.payloadBytes;
  call->inWindow_ = true;
  binding->window.take(call->sizeBytes_);
  binding->calls.pushBack(*call);
  loop.startTimer(*call, wire::decodeTimeout(header.timeout));
  cell->admit(*call);
  return {};
}

IncomingCall::IncomingCall(Session& session, Binding& binding, ActorCell& cell, const BoundMethod& method,
                           const wire::CallHeader& header)
    : Context(session.node(), true),
      session_(&session),
      binding_(&binding),
      cell_(&cell),
      method_(method),
      reply_{header.call, 0},
      oneWay_((header.flags & wire::kOneWay) != 0) {}

void IncomingCall::dispose() {
  const Rc<Scheduler> node(&scheduler());
  if (!node->inForkedChild()) node->loop().blocks().destroy(this);
}

BuiltMessage& IncomingCall::results() {
  if (state_ == State::Ended) [[unlikely]]
    raiseMisuse("the call has ended, so its results cannot change");
  if (!results_) results_ = session_->node().newMessage(binding_->sizeHint);
  return *results_;
}

Duration IncomingCall::remaining() {
  const bool expired = !cancellation() && cancellation().error().code() == ErrorCode::DeadlineExceeded;
  return expired ? Duration(0) : scheduler().loop().remaining(*this);
}

void IncomingCall::start() {
  state_ = State::Running;
  const RunningScope scope(&scheduler(), this);
  try {
    task_ = method_.invoke(method_.self, *this);
  } catch (...) {
    failure_ = describeException();
  }
  if (TaskAccess::start(task_, *this)) onTaskEnded();
}

void IncomingCall::onTaskEnded() {
  try {
    TaskAccess::take(std::move(task_));
  } catch (...) {
    failure_ = describeException();
  }
  // A handler that was cut short may have left its results half made.
  if (failure_ && !cancellation()) [[unlikely]]
    failure_ = cancellation();
  end();
}

void IncomingCall::run() {
  interrupt(Error(ErrorCode::DeadlineExceeded, "its deadline passed at the actor"));
}

void IncomingCall::interrupt(const Error& why) {
  if (state_ == State::Running) return cancel(why);
  if (state_ == State::Ended) return;
  failure_ = why;
  end();
}

void IncomingCall::onCallerGone(const Error& why) {
  if (!oneWay_) interrupt(Error(ErrorCode::Cancelled, concat("the caller is gone: ", why.message())));
}

void IncomingCall::onParcelEnded(const Status& status) {
  if (state_ == State::Ended) return release();
  if (!status) return interrupt(status.error());
  cell_->wake();
}

void IncomingCall::end() {
  state_ = State::Ended;
  stop();
  close();
  Listed<Binding>::unlink();
  params_.declineBulks();
  if (params_.arriving()) [[unlikely]] {
    // Its buffer must stay until the link has stopped writing there.
    retain();
    params_.abort(failure_.error());
  }
  answer();
}

Status IncomingCall::sealResults() {
  if (Status status = results_->seal(*this); !status) [[unlikely]]
    return status;
  binding_->sizeHint.learn(payload.size());
  Connection& connection = session_->connection();
  if (payload.size() > connection.peer().maxMessageBytes) [[unlikely]] {
    return tooLarge(payload.size(), "the caller's maxMessageBytes", connection.peer().maxMessageBytes);
  }
  if (payload.size() < connection.outbox().thresholds().plainBytes && attachments.empty()) [[likely]]
    return {};
  if (Status status = connection.outbox().check(*this); !status) return status;
  if (!connection.outbox().mayOffer(*this)) return {};
  Status status = session_->openReply();
  openReply_ = status.ok();
  return status;
}

void IncomingCall::answer() {
  Loop& loop = scheduler().loop();
  if (failure_ && results_ && !oneWay_) [[likely]] {
    if (Status status = sealResults(); !status) [[unlikely]]
      failure_ = status.error().withContext("its results");
  }
  handler = wire::kReply;
  header = bytesOf(reply_);
  if (!failure_) [[unlikely]] {
    const Error& error = failure_.error();
    if (oneWay_)
      loop.log(LogLevel::Warning, concat("a one-way call to ", methodName(), " failed: ", error.message()));
    reply_.errorCode = static_cast<uint32_t>(error.code());
    const Bytes text = textBytes(std::string_view(error.message()).substr(0, wire::kMaxErrorTextBytes));
    longHeader_ = makeHeaderBlock(loop.blocks(), header, {{wire::kErrorText, text}});
    header = longHeader_.bytes();
    payload = {};
    attachments = {};
  } else if (!payload.isContiguous()) [[unlikely]] {
    longHeader_ = makeHeaderBlock(loop.blocks(), header, {{wire::kSegmentWords, results_->segmentTable()}});
    header = longHeader_.bytes();
  }
  Outbox& outbox = session_->connection().outbox();
  const bool sent = !openReply_ && attachments.empty() && payload.isContiguous() &&
                    outbox.trySend(wire::kReply, header, payload.bytes());
  cell_->onCallEnded(*this);
  if (sent) [[likely]]
    return onFinished({});
  // On a closed connection this ends the call at once, and the call may be all that keeps the outbox alive.
  const Rc<Session> session = session_;
  outbox.send(*this);
}

void IncomingCall::leaveWindow() {
  if (std::exchange(inWindow_, false)) binding_->window.give(sizeBytes_);
}

void IncomingCall::onFinished(const Status&) {
  leaveWindow();
  if (openReply_) session_->closeReply();
  session_->node().countIncoming(-1);
  release();
}

}  // namespace errand::detail
