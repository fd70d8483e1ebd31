// An IncomingCall from its handler to its answer.
#include <errand/rpc/core/node_core.h>
#include <errand/rpc/server/incoming_call.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

[[gnu::hot, gnu::flatten]] void IncomingCall::dispose() {
  const Rc<NodeCore> node(&session_->node());
  if (!node->inForkedChild() && !tryKeepAsSpare(*node)) [[unlikely]]
    node->loop().blocks().destroy(this);
}

BuiltMessage& IncomingCall::results() {
  if (state_ == State::Ended) [[unlikely]]
    raiseMisuse("the call has ended, so its results cannot change");
  if (isLikely(!results_)) {
    session_->connection().expectToSend();
    std::construct_at(&results_, session_->node().newMessage(binding_->sizeHint));
  }
  return *results_;
}

CallNotes& IncomingCall::notes() {
  if (!notes_) notes_ = Rc(new CallNotes(session_->node()));
  return *notes_;
}

const PeerIdentity& IncomingCall::identity() {
  if (!identity_) identity_ = session_->connection().lastingIdentity();
  return *identity_;
}

Duration IncomingCall::remaining() {
  const bool expired = !cancellation() && cancellation().error().code() == ErrorCode::DeadlineExceeded;
  return expired ? Duration(0) : scheduler().loop().remaining(*this);
}

const TraceContext* IncomingCall::trace() const {
  return notes_ && notes_->span.context().valid() ? &notes_->span.context() : nullptr;
}

[[gnu::hot, gnu::flatten]] void IncomingCall::start() {
  if (method_.info == nullptr) [[unlikely]]
    return interrupt(noSuchMethod());
  if (streamPlace_) [[unlikely]] {
    if (Status status = session_->streams().begin(*streamPlace_, is(wire::kStreaming), is(wire::kCaughtUp));
        !status)
      return interrupt(status.error());
  }
  state_ = State::Running;
  passedOn.deadline = after(scheduler().loop().recentTime(), remaining());
  passedOn.chain = chain();
  passedOn.trace = nullptr;
  session_->node().servedCalls().onHandlerStart(meter_, *method_.info);
  const RunningScope scope(&scheduler(), this);
  try {
    if ((!session_->node().seesEveryCall() && !notes_) || intercept()) [[likely]]
      task_ = method_.invoke(method_.self, *this);
  } catch (...) {
    onException();
  }
  if (TaskAccess::start(task_, *this)) onTaskEnded();
}

bool IncomingCall::intercept() {
  if (Status status = notes().beforeHandler(*method_.info, AnyCall(*this)); !status) {
    session_->node().events().onIntercepted(*session_, *method_.info, status.error());
    failure_ = std::move(status);
  }
  passedOn.trace = trace();
  return failure_.ok();
}

void IncomingCall::onException() {
  failure_ = asHandlerFailure(describeException());
  try {
    throw;
  } catch (const Exception&) {
    // A deliberate answer.
  } catch (const kj::Exception&) {
    // Most likely a malformed message, with which no caller may restart an actor.
    session_->node().events().onHandlerThrew(*session_, *method_.info, failure_.error());
  } catch (...) {
    session_->node().events().onHandlerThrew(*session_, *method_.info, failure_.error());
    if (cell_->supervised()) cell_->crash(failure_.error().withContext(name()));
  }
}

[[gnu::flatten]] void IncomingCall::onTaskEnded() {
  try {
    TaskAccess::take(std::move(task_));
  } catch (...) {
    onException();
  }
  if (!tryAnswerPlain()) [[unlikely]]
    concludeHandler();
}

[[gnu::flatten]] void IncomingCall::concludeHandler() {
  // A handler that was cut short may have left its results half made.
  if (failure_ && !cancellation()) [[unlikely]]
    failure_ = cancellation();
  if (notes_) [[unlikely]]
    notes_->afterHandler(failure_);
  if (streamPlace_ && is(wire::kStreaming) && failure_) [[unlikely]]
    session_->streams().succeed(*streamPlace_);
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
  if (!is(wire::kOneWay))
    interrupt(Error(ErrorCode::Cancelled, concat("the caller is gone: ", why.message())));
}

void IncomingCall::end() {
  state_ = State::Ended;
  plainSoFar_ = false;
  stop();
  close();
  Listed<IncomingCall>::unlink();
  params_.declineBulks();
  if (fetchedBytes_ > 0) [[unlikely]] {
    session_->oneWayBulkBytes() -= fetchedBytes_;
    cell_->oneWayBulkBytes() -= fetchedBytes_;
  }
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
  const bool small = payload.size() < connection.outbox().thresholds().plainBytes && attachments.empty();
  if (small && !results_->hasReferences()) [[likely]]
    return {};
  if (Status status = connection.outbox().check(*this); !status) return status;
  const bool offers = connection.outbox().mayOffer(*this);
  if (!offers && !results_->hasReferences()) return {};
  if (Status status = session_->checkRoomForReply(); !status) return status;
  if (offers) session_->countLargeReplies(1);
  openReply_ = offers;
  if (!results_->hasReferences()) return {};
  session_->onSending(results_->references());
  session_->keepUntilFinished(*this);
  return {};
}

void IncomingCall::checkReplyMetadata() {
  if (const auto encoded = encodeMetadata(notes_->info.replyMetadata); !encoded)
    failure_ = encoded.error().withContext("its reply");
}

void IncomingCall::encodeLongHeader() {
  const auto metadata = notes_ ? encodeMetadata(notes_->info.replyMetadata) : ByteVector();
  HeaderFields fields{.metadata = metadata ? Bytes(*metadata) : Bytes()};
  if (failure_) {
    if (!payload.isContiguous() || !attachments.empty()) fields.shape = results_->shape();
  } else {
    const Error& error = failure_.error();
    if (is(wire::kOneWay)) session_->node().events().onOneWayFailed(name(), error);
    reply_.errorCode = static_cast<uint16_t>(error.code());
    fields.errorText = textBytes(std::string_view(error.message()).substr(0, wire::kMaxErrorTextBytes));
    fields.applicationCode = error.applicationCode();
    fields.errorDetails = textBytes(error.details());
    payload = {};
    attachments = {};
  }
  longHeader_ = fields.encodeAfter(bytesOf(reply_), scheduler().loop().blocks());
  header = longHeader_.bytes();
}

void IncomingCall::answer() {
  if (notes_ && failure_) [[unlikely]]
    checkReplyMetadata();
  if (failure_ && results_ && !is(wire::kOneWay)) [[likely]] {
    if (Status status = sealResults(); !status) [[unlikely]]
      failure_ = status.error().withContext("its results");
  }
  handler = wire::kReply;
  header = bytesOf(reply_);
  if (!failure_ || !payload.isContiguous() || !attachments.empty() || notes_) [[unlikely]]
    encodeLongHeader();
  Outbox& outbox = session_->connection().outbox();
  // A one-way call that never wholly arrived has been refused, which is its only answer.
  const bool sent =
      (is(wire::kOneWay) && !ready) || (!openReply_ && attachments.empty() && payload.isContiguous() &&
                                        outbox.trySend(wire::kReply, header, payload.bytes()));
  session_->node().servedCalls().end(meter_, method_.info, failure_);
  if (cell_) [[likely]] {
    cell_->onLetterEnded(*this);
  } else {
    session_->promisedCalls().give(sizeBytes);
  }
  if (sent && !promises_) [[likely]]
    return onFinished({});
  const Rc<IncomingCall> self(this);
  if (sent) {
    onFinished({});
  } else {
    unsent_ = true;
    session_->node().servedCalls().keepAge(meter_, *this, wire::decodeTimeout(header_.timeout));
    session_->unsentReplies().take(sizeBytes + payload.size());
    outbox.send(*this);
  }
  while (Binding* binding = promises_ ? promises_->front() : nullptr) keepPromise(*binding);
}

void IncomingCall::promiseTo(Binding& binding) {
  if (state_ == State::Ended) return keepPromise(binding);
  if (!promises_) promises_ = std::make_unique<List<Binding>>();
  promises_->pushBack(binding);
}

void IncomingCall::keepPromise(Binding& binding) {
  Rc(&binding)->keep(session_->node(),
                     failure_ && results_ ? results_->root().asReader() : capnp::AnyPointer::Reader());
}

void IncomingCall::leaveWindow() {
  if (std::exchange(inWindow_, false)) window().give(sizeBytes);
  if (std::exchange(unsent_, false)) session_->unsentReplies().give(sizeBytes + payload.size());
}

void IncomingCall::onFinished(const Status&) {
  leaveWindow();
  if (openReply_) session_->countLargeReplies(-1);
  if (!is(wire::kMonitor)) session_->node().countIncoming(-1);
  release();
}

}  // namespace errand::detail
