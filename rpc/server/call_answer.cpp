// An IncomingCall from its handler to its reply.
#include <errand/rpc/client/reference_encoding.h>
#include <errand/rpc/message/metadata_codec.h>
#include <errand/rpc/observe/trace_headers.h>
#include <errand/rpc/runtime/monitors.h>
#include <errand/rpc/server/incoming_call.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

[[gnu::hot, gnu::flatten]] void IncomingCall::dispose() {
  CallRuntime& node = this->node();
  if (isUnlikely(extras_ || state_ != State::Ended || !node.incomingCache().hasRoom() ||
                 node.inForkedChild()))
    return discard();
  invariant(!Timer::running() && waitingIn == nullptr && ready && cancellation().ok() &&
            operations().empty() && !notes_.isInsideInterceptors());
  if (results_ && isUnlikely(!results_->tryClear())) results_.reset();
  notes_.clearMetadata();
  // The cache is open, so the node outlives these.
  queue_.reset();
  responder_.reset();
  node.incomingCache().give(this);
}

void IncomingCall::discard() {
  const Rc<CallRuntime> node(&this->node());
  if (!node->inForkedChild()) node->loop().blocks().destroy(this);
}

BuiltMessage& IncomingCall::results() {
  if (isUnlikely(state_ == State::Ended)) raiseMisuse("the call has ended, so its results cannot change");
  if (isUnlikely(!results_)) takeBuilder();
  return *results_;
}

[[gnu::hot]] void IncomingCall::takeBuilder() { results_ = node().newMessage(responder_->sizeHint); }

const PeerIdentity& IncomingCall::identity() {
  if (!extras().identity) extras_->identity = caller().identity();
  return *extras_->identity;
}

bool IncomingCall::cancelled() {
  if (state_ == State::Running && cancellation().ok() && node().loop().now() >= passedOn.deadline)
    interrupt(deadlinePassedAtActor());
  return !cancellation().ok();
}

// Its cell has set `running.scheduler`.
[[gnu::hot, gnu::flatten]] void IncomingCall::start() {
  if (isUnlikely(extras_ != nullptr) && !checkMayStart()) return;
  CallRuntime& node = this->node();
  moveTo(State::Running);
  node.servedCalls().onHandlerStart(meter_, *info_);
  detail::running.context = this;
  try {
    if ((!node.seesEveryCall() && notes_.info.metadata.empty()) || intercept(*info_))
      ::new (&task_) Task<>(method_->bound.invoke(method_->bound.self, *this));
  } catch (...) {
    std::construct_at(&task_);
    onException();
  }
  if (TaskAccess::start(task_, *this)) onTaskEnded();
  detail::running.context = nullptr;
}

bool IncomingCall::checkMayStart() {
  Status status = info_ != nullptr ? Status() : noSuchMethod();
  if (status && extras_->streamPlace)
    status = caller().streams().begin(*extras_->streamPlace, kind_ == CallKind::Streaming, extras_->caughtUp);
  if (!status) interrupt(status.error());
  return status.ok();
}

inline bool IncomingCall::intercept(const MethodInfo& method) {
  CallRuntime& node = this->node();
  if (isUnlikely(node.tracer() != nullptr || mayHaveTrace(notes_.info.metadata)) && !isMonitor()) {
    extras();
    notes_.startSpanOfServed(node, method, caller().name());
    passedOn.trace = notes_.trace();
  }
  const Status status = notes_.goIn(node, method, [this](Interceptor& interceptor) {
    return interceptor.beforeHandler(notes_.info, AnyCall(*this));
  });
  if (isUnlikely(!status)) return onIntercepted(method, status.error());
  return isLikely(error() == nullptr);
}

bool IncomingCall::onIntercepted(const MethodInfo& method, const Error& why) {
  node().events().onIntercepted(caller().name(), method, why);
  fail(why);
  return false;
}

void IncomingCall::onException() {
  fail(asHandlerFailure(describeException()));
  try {
    throw;
  } catch (const Exception&) {
    // A deliberate answer.
  } catch (const kj::Exception&) {
    // Most likely a malformed message, with which no caller may restart an actor.
    node().events().onHandlerThrew(caller().name(), *info_, *error());
  } catch (...) {
    node().events().onHandlerThrew(caller().name(), *info_, *error());
    if (cell().supervised()) cell().crash(error()->withContext(name()));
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
  if (isUnlikely(extras_ != nullptr)) return concludeHandlerWithExtras();
  if (notes_.isInsideInterceptors()) leaveInterceptors({});
  end();
}

void IncomingCall::concludeHandlerWithExtras() {
  // A handler that was cut short may have left its results half made.
  if (!cancellation().ok() && error() == nullptr) fail(cancellation().error());
  leaveInterceptors(outcome());
  checkReplyMetadata();
  if (kind_ == CallKind::Streaming && extras_->streamPlace && error() == nullptr)
    caller().streams().succeed(*extras_->streamPlace);
  end();
}

inline void IncomingCall::leaveInterceptors(const Status& ending) {
  notes_.goOut(node(), ending,
               [&](Interceptor& interceptor) { interceptor.afterHandler(notes_.info, ending); });
}

// A monitor has no handler and does not wait for the actor. Its interceptors run from the run queue.
void IncomingCall::startMonitor() {
  moveTo(State::Running);
  cell().addMonitor(*this);
  node().loop().post(extras());
}

void IncomingCall::advanceMonitor() {
  const RunningScope scope(&node(), nullptr);
  if (!std::exchange(extras_->intercepted, true) && !intercept(kMonitorMethod))
    fail(asMonitorRefusal(*error()));
  if (error() != nullptr || !cancellation().ok()) concludeHandler();
}

void IncomingCall::interrupt(const Error& why) {
  if (state_ == State::Ended) return;
  extras();
  if (state_ == State::Running) {
    if (isMonitor()) node().loop().post(*extras_);
    return cancel(why);
  }
  fail(why);
  end();
}

void IncomingCall::turnAway(const Error& why) {
  extras().turnedAway = true;
  interrupt(why);
}

void IncomingCall::onCallerGone(const Error& why) {
  if (kind_ != CallKind::OneWay)
    interrupt(Error(ErrorCode::Cancelled, concat("the caller is gone: ", why.message())));
}

inline void IncomingCall::end() {
  const Bytes small = sealResults();
  if (isUnlikely(extras_ != nullptr)) return endWithExtras(small);
  CallRuntime& node = this->node();
  leaveResponder();
  cell().onEntryEnded(*this);
  responder_->reply(*this, small);
  isLikely(extras_ == nullptr) ? node.servedCalls().succeed(meter_, info_)
                               : node.servedCalls().end(meter_, info_, outcome());
  leaveBudget();
  release();
}

inline void IncomingCall::leaveResponder() {
  moveTo(State::Ended);
  Timer::stop();
  close();
  Listed<IncomingCall>::unlink();
}

inline void IncomingCall::leaveBudget() {
  caller().memory().giveEager(eagerCost());
  node().countIncoming(-1);
}

void IncomingCall::endWithExtras(Bytes small) {
  const bool assigned = state_ != State::Unassigned;
  leaveResponder();
  if (!assigned) {
    caller().callsWithoutActor().give(sizeBytes);
  } else if (isMonitor()) {
    Listed<ActorCell>::unlink();
    extras_->Job::unlink();
  } else {
    cell().onEntryEnded(*this);
  }
  releaseParams();
  responder_->reply(*this, small);

  if (isMonitor()) {
    caller().monitors().give(0);
    --responder_->monitors;
  } else {
    if (error() != nullptr && kind_ == CallKind::OneWay) node().events().onOneWayFailed(name(), *error());
    node().servedCalls().end(meter_, info_, outcome());
    leaveBudget();
  }
  release();
}

void IncomingCall::releaseParams() {
  if (extras_->Claim::linked()) caller().memory().withdraw(*extras_);
  if (std::exchange(extras_->granted, false)) {
    caller().memory().giveBack(*extras_);
    cell().countFetched(-static_cast<int64_t>(extras_->sizeBytes));
  }
  params_.declineBulks();
  if (!params_.arriving()) return;
  // Its buffer must stay until the link has stopped writing there.
  retain();
  params_.abort(*error());
}

inline Bytes IncomingCall::sealResults() {
  if (isUnlikely(!notes_.info.replyMetadata.empty())) checkReplyMetadata();
  if (!hasResults() || (isUnlikely(extras_ != nullptr) && sealedResults() == nullptr)) return {};
  const Bytes small = results_->sealIfSmall();
  if (isUnlikely(small.empty())) {
    sealLargeResults();
  } else {
    responder_->sizeHint.learn(small.size());
  }
  return small;
}

void IncomingCall::sealLargeResults() {
  extras();
  if (const Status status = sealWithReferences(*results_); !status)
    return fail(status.error().withContext("its results"));
  responder_->sizeHint.learn(results_->payload().size());
}

void IncomingCall::checkReplyMetadata() {
  const Status status = MetadataAccess::checkSize(notes_.info.replyMetadata);
  if (status) return;
  notes_.info.replyMetadata = {};
  if (error() == nullptr) fail(status.error().withContext("its reply"));
}

}  // namespace errand::detail
