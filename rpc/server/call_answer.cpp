// An IncomingCall from its handler to its reply.
#include <errand/rpc/client/reference_encoding.h>
#include <errand/rpc/message/metadata_codec.h>
#include <errand/rpc/runtime/monitors.h>
#include <errand/rpc/server/incoming_call.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

[[gnu::hot, gnu::flatten]] void IncomingCall::dispose() {
  const Rc<CallRuntime> node(&this->node());
  if (isLikely(!node->inForkedChild())) node->loop().blocks().destroy(this);
}

BuiltMessage& IncomingCall::results() {
  if (isUnlikely(state_ == State::Ended)) raiseMisuse("the call has ended, so its results cannot change");
  if (isLikely(!results_)) std::construct_at(&results_, node().newMessage(responder_->sizeHint));
  return *results_;
}

const PeerIdentity& IncomingCall::identity() {
  if (!extras().identity) extras_->identity = caller().identity();
  return *extras_->identity;
}

bool IncomingCall::cancelled() {
  if (state_ == State::Running && cancellation().ok() && node().loop().now() >= passedOn.deadline) interrupt(deadlinePassedAtActor());
  return !cancellation().ok();
}

[[gnu::hot, gnu::flatten]] void IncomingCall::start() {
  if (isUnlikely(method_.info == nullptr)) return interrupt(noSuchMethod());
  if (isUnlikely(extras_ != nullptr) && !joinStream()) return;
  CallRuntime& node = this->node();
  moveTo(State::Running);
  node.servedCalls().onHandlerStart(meter_, *method_.info);
  const RunningScope scope(&node, this);
  try {
    if ((!node.seesEveryCall() && !notes_) || intercept()) task_ = method_.invoke(method_.self, *this);
  } catch (...) {
    onException();
  }
  if (TaskAccess::start(task_, *this)) onTaskEnded();
}

bool IncomingCall::joinStream() {
  if (!extras_->streamPlace) return true;
  const Status status = caller().streams().begin(*extras_->streamPlace, kind_ == CallKind::Streaming, extras_->caughtUp);
  if (!status) interrupt(status.error());
  return status.ok();
}

bool IncomingCall::intercept() {
  const MethodInfo& method = isMonitor() ? kMonitorMethod : *method_.info;
  const AnyCall call(*this);
  if (!isMonitor()) notes().startSpanOfServed(method, call);
  passedOn.trace = notes().trace();
  if (const Status status = notes_->beforeHandler(method, call); isUnlikely(!status)) {
    node().events().onIntercepted(caller().name(), method, status.error());
    error_ = status.error();
  }
  return !error_;
}

void IncomingCall::onException() {
  error_ = asHandlerFailure(describeException());
  try {
    throw;
  } catch (const Exception&) {
    // A deliberate answer.
  } catch (const kj::Exception&) {
    // Most likely a malformed message, with which no caller may restart an actor.
    node().events().onHandlerThrew(caller().name(), *method_.info, *error_);
  } catch (...) {
    node().events().onHandlerThrew(caller().name(), *method_.info, *error_);
    if (cell().supervised()) cell().crash(error_->withContext(name()));
  }
}

[[gnu::hot, gnu::flatten]] void IncomingCall::onTaskEnded() {
  try {
    TaskAccess::take(std::move(task_));
  } catch (...) {
    onException();
  }
  concludeHandler();
}

inline void IncomingCall::concludeHandler() {
  // A handler that was cut short may have left its results half made.
  if (isUnlikely(!cancellation().ok()) && !error_) error_ = cancellation().error();
  if (notes_) notes_->afterHandler(error_ ? Status(*error_) : Status());
  if (isUnlikely(kind_ == CallKind::Streaming) && extras_ && extras_->streamPlace && !error_)
    caller().streams().succeed(*extras_->streamPlace);
  end();
}

// A monitor has no handler and does not wait for the actor. Its interceptors run from the run queue.
void IncomingCall::startMonitor() {
  moveTo(State::Running);
  cell().addMonitor(*this);
  node().loop().post(extras());
}

void IncomingCall::advanceMonitor() {
  const RunningScope scope(&node(), nullptr);
  if (!std::exchange(extras_->intercepted, true) && !node().interceptors().empty() && !intercept())
    error_ = asMonitorRefusal(*error_);
  if (error_ || !cancellation().ok()) concludeHandler();
}

void IncomingCall::interrupt(const Error& why) {
  if (state_ == State::Ended) return;
  if (state_ == State::Running) {
    if (isMonitor()) node().loop().post(*extras_);
    return cancel(why);
  }
  error_ = why;
  end();
}

void IncomingCall::turnAway(const Error& why) {
  extras().turnedAway = true;
  interrupt(why);
}

void IncomingCall::onCallerGone(const Error& why) {
  if (kind_ != CallKind::OneWay) interrupt(Error(ErrorCode::Cancelled, concat("the caller is gone: ", why.message())));
}

inline void IncomingCall::end() {
  CallRuntime& node = this->node();
  const bool assigned = state_ != State::Unassigned;
  moveTo(State::Ended);
  Timer::stop();
  close();
  Listed<IncomingCall>::unlink();
  if (isUnlikely(!assigned)) {
    caller().callsWithoutActor().give(sizeBytes);
  } else if (isLikely(!isMonitor())) {
    cell().onEntryEnded(*this);
  }
  if (isUnlikely(extras_ != nullptr)) endExtras();

  sealResults();
  responder_->reply(*this);

  if (isUnlikely(isMonitor())) {
    caller().monitors().give(0); --responder_->monitors;
  } else {
    if (isUnlikely(error_.has_value()) && kind_ == CallKind::OneWay) node.events().onOneWayFailed(name(), *error_);
    node.servedCalls().end(meter_, method_.info, isUnlikely(error_.has_value()) ? Status(*error_) : Status());
    caller().memory().giveEager(eagerCost());
    node.countIncoming(-1);
  }
  release();
}

void IncomingCall::endExtras() {
  extras_->Job::unlink();
  if (isMonitor()) Listed<ActorCell>::unlink();
  if (extras_->Claim::linked()) caller().memory().withdraw(*extras_);
  if (std::exchange(extras_->granted, false)) {
    caller().memory().giveBack(*extras_);
    cell().countFetched(-static_cast<int64_t>(extras_->sizeBytes));
  }
  params_.declineBulks();
  if (!params_.arriving()) return;
  // Its buffer must stay until the link has stopped writing there.
  retain();
  params_.abort(*error_);
}

inline void IncomingCall::sealResults() {
  if (replyMetadata() != nullptr) checkReplyMetadata();
  if (isUnlikely(kind_ == CallKind::OneWay)) results_.reset();
  if (isUnlikely(error_.has_value()) || !results_) return;
  smallResults_ = results_->sealIfSmall();
  if (isLikely(!smallResults_.empty())) return responder_->sizeHint.learn(smallResults_.size());
  if (const Status status = sealWithReferences(*results_); !status) return fail(status.error().withContext("its results"));
  responder_->sizeHint.learn(results_->payload().size());
}

void IncomingCall::checkReplyMetadata() {
  const Status status = checkSizeOf(notes_->info.replyMetadata);
  if (status) return;
  notes_->info.replyMetadata = {};
  if (!error_) fail(status.error().withContext("its reply"));
}

}  // namespace errand::detail
