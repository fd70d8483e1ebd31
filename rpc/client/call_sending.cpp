// An OutgoingCall from its draft until a carrier has it.
#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/client/reference_encoding.h>
#include <errand/rpc/client/stream.h>
#include <errand/rpc/message/metadata_codec.h>
#include <errand/rpc/runtime/monitors.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

// Starting or failing a chain recurses once for each link.
constexpr size_t kMaxChainOfPromises = 256;

}  // namespace

static_assert(sizeof(OutgoingCall) <= 512, "the next size of block is twice that");

OutgoingCall::Extras& OutgoingCall::extras() {
  BlockPool& pool = node().loop().blocks();
  if (!extras_) extras_.reset(pool.make<Extras>(pool));
  return *extras_;
}

Destinations& OutgoingCall::makeDestinations() {
  if (destinations() == nullptr)
    extras().destinations.emplace(node().loop(), *this, results_,
                                  static_cast<PayloadSource::Listener&>(*this));
  return *destinations();
}

void OutgoingCall::addDestination(Draft::Selector selector, BulkData destination) {
  makeDestinations().add(std::move(selector), std::move(destination));
}

Rc<Operation> OutgoingCall::make(Reference& reference, const MethodInfo& method) {
  CallRoute& route = reference.route();
  CallRuntime& node = route.node();
  node.loop().requireOwnProcess();

  OutgoingCall* call = node.outgoingCache().take();
  if (isUnlikely(call == nullptr)) call = construct(node);
  call->renew();
  call->state_ = State::Draft;
  call->delivery_ = Delivery::NotDelivered;
  call->method_ = &method;
  call->timeout_ = method.timeout;
  std::construct_at(&call->reference_, &reference);
  Rc<Operation> made(call);
  if (isUnlikely(!call->params_ || call->params_->sizeClass() != route.sizeHint().sizeClass()))
    call->takeBuilder();
  return made;
}

[[gnu::hot]] void OutgoingCall::takeBuilder() { params_ = node().newMessage(reference_->route().sizeHint()); }

OutgoingCall* OutgoingCall::construct(CallRuntime& node) {
  return node.loop().blocks().make<OutgoingCall>(node);
}

void OutgoingCall::send(CallKind kind) {
  CallRuntime& node = this->node();
  Loop& loop = node.loop();
  loop.requireOwnProcess();
  // A connection that has closed since the loop last ran must not take the call with it.
  loop.catchUp();
  moveTo(State::Queued);
  kind_ = kind;
  retain();

  Context* context = &node.current();
  const Inheritance* const sender = context->inheritance();
  const Inheritance* inherited = sender;
  if (isUnlikely(kind != CallKind::TwoWay || independent())) {
    extras();
    inherited = nullptr;
    // Nobody waits for a one-way or a streaming call, so neither is part of a handler's work.
    if (!isMonitor() || independent()) context = &node.root();
  }
  const bool mayStart = setUpDeadline(inherited);
  if (isLikely(kind != CallKind::Monitor)) {
    node.countOutgoing(1);
    node.madeCalls().begin(meter_, node.madeCalls().tallyOf(*method_));
  }

  // Even a call that is no part of a handler's work is part of its trace.
  const TraceContext* trace = sender != nullptr ? sender->trace : nullptr;
  if ((node.seesEveryCall() || trace != nullptr || !notes_.info.metadata.empty()) && !intercept(trace))
    return;
  if (isUnlikely(!context->cancellation().ok())) return fail(context->cancellation().error());
  if (isUnlikely(!mayStart)) return failBeforeStart();
  if (!seal()) return;

  // A call carries a token for each serial actor that waits on it, so that one can recognise its own.
  token_ = 0;
  if (inherited != nullptr) {
    if (inherited->holdsActor) token_ = node.nextToken();
    if (!inherited->chain.empty()) inheritChain(inherited->chain);
  }
  context->adoptNew(*this);
  loop.startDeadline(*this);
  reference_->route().submit(*this);
}

bool OutgoingCall::failUnsent(const Error& error) {
  fail(error);
  return false;
}

// This one says only whether the call has time left and usable destinations, since interceptors see even one
// that has not.
inline bool OutgoingCall::setUpDeadline(const Inheritance* inherited) {
  Loop& loop = node().loop();
  const TimePoint limit = inherited != nullptr ? inherited->deadline : kNever;
  if (isUnlikely(extras_ != nullptr)) return setUpExactDeadline(limit);
  const TimePoint now = loop.recentTime();
  const Duration timeout = timeoutWithin(limit, now);
  if (isUnlikely(CallRuntime::needsExactTime(timeout))) return setUpExactDeadline(limit);
  setTimes(now, timeout);
  return true;
}

bool OutgoingCall::setUpExactDeadline(TimePoint limit) {
  const TimePoint now = node().loop().now();
  if (extras_ && extras_->deadline) timeout_ = *extras_->deadline > now ? *extras_->deadline - now : kExpired;
  if (kind_ == CallKind::OneWay) extras_->unlimitedAtActor = timeout_ == Duration(0);
  setTimes(now, std::max(timeoutWithin(limit, now), Duration(0)));
  return timeout_ > Duration(0) && (destinations() == nullptr || destinations()->lend());
}

void OutgoingCall::failBeforeStart() {
  fail(destinations() != nullptr && !destinations()->status() ? destinations()->status().error()
                                                              : timedOut());
}

inline Duration OutgoingCall::timeoutWithin(TimePoint limit, TimePoint now) const {
  if (timeout_ != Duration(0)) return std::min(timeout_, limit - now);
  return limit != kNever ? limit - now : std::min<Duration>(node().loop().options().callTimeout, limit - now);
}

inline void OutgoingCall::setTimes(TimePoint now, Duration timeout) {
  meter_.started = now;
  timeout_ = timeout;
  Timer::setDue(now + timeout);
}

Error OutgoingCall::timedOut() const {
  const CallRoute& route = Listed<Channel>::linked() ? *channel_ : reference_->route();
  const std::string cause = state_ == State::Queued ? route.whyUnreachable() : "";
  return {ErrorCode::DeadlineExceeded, concat("its deadline passed (", formatDuration(timeout_), ")",
                                              cause.empty() ? "" : " with no connection: ", cause)};
}

bool OutgoingCall::expireIfLate() {
  if (isLikely(node().loop().recentTime() < Timer::due())) return false;
  fail(timedOut());
  return true;
}

inline bool OutgoingCall::intercept(const TraceContext* trace) {
  CallRuntime& node = this->node();
  if (isUnlikely(trace != nullptr || node.tracer() != nullptr) && !isMonitor()) {
    extras();
    notes_.startSpanOfMade(node, *method_, trace);
  }
  const Status status = notes_.goIn(
      node, *method_, [this](Interceptor& interceptor) { return interceptor.beforeSend(notes_.info); });
  if (isUnlikely(!status)) return failUnsent(isMonitor() ? asMonitorRefusal(status.error()) : status.error());
  const Status fits = MetadataAccess::checkSize(notes_.info.metadata);
  return isLikely(fits.ok()) || failUnsent(fits.error());
}

inline bool OutgoingCall::seal() {
  smallParams_ = params_->sealIfSmall();
  sizeBytes_ = smallParams_.size();
  if (isUnlikely(smallParams_.empty()) && !sealLarge()) return false;
  reference_->route().sizeHint().learn(sizeBytes_);
  Stream* stream = reference_->stream();
  return isLikely(stream == nullptr) || joinStream(*stream);
}

bool OutgoingCall::sealLarge() {
  Status status = kind_ != CallKind::TwoWay ? params_->ownAttachments() : Status();
  if (status) status = sealWithReferences(*params_);
  if (!status) return failUnsent(status.error());
  extras().borrowsMemory = params_->borrowsMemory();
  sizeBytes_ = params_->payload().size();
  return true;
}

void OutgoingCall::inheritChain(Bytes chain) {
  chain = chain.last(std::min(chain.size(), wire::kMaxChainBytes - sizeof token_));
  extras().inheritedChain = Block(node().loop().blocks(), chain.size());
  copyBytes(extras_->inheritedChain.data(), chain);
}

void OutgoingCall::writeChain(ByteWriter& out) const {
  if (extras_) out.put(extras_->inheritedChain.bytes());
  if (token_ != 0) out.write(token_);
}

bool OutgoingCall::joinStream(Stream& stream) {
  if (!stream.status()) return failUnsent(stream.status().error().withContext("the stream has failed"));
  if (kind_ == CallKind::Streaming) {
    extras().streamCostBytes = sizeBytes_ + params_->attachedBytes();
    extras_->streamPlace = stream.add(extras_->streamCostBytes);
  } else if (!stream.idle()) {
    extras().streamPlace = stream.behind();
  }
  return true;
}

void OutgoingCall::onParamsTakenWithExtras() {
  if (retryOwner_ == nullptr && !hasLoans()) params_.reset();
  if (extras_->deliveryEvents && state_ == State::Sent) carrier_->watchDelivery(*this);
  std::vector<Rc<PromiseRoute>> promises;
  for (PromiseRoute& promise : extras_->promises) promises.emplace_back(&promise);
  for (const auto& promise : promises) promise->onParentSent();
}

size_t OutgoingCall::unresolvedAncestors() const {
  size_t count = 0;
  for (const OutgoingCall* call = this; call != nullptr; ++count) {
    const auto* route = dynamic_cast<const PromiseRoute*>(&call->reference_->route());
    call = route != nullptr ? route->parent() : nullptr;
  }
  return count - 1;
}

void OutgoingCall::leavePromise(CallRoute& resolution) {
  if (isMonitor() && retryOwner_ == nullptr) reference_ = Rc(new Reference(resolution));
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
  return extras_ && !extras_->promises.empty() && !extras_->borrowsMemory && destinations() == nullptr;
}

ParamsLoan::ParamsLoan() = default;
ParamsLoan::~ParamsLoan() { endLoan(); }

void ParamsLoan::beginLoan(OutgoingCall& call) {
  call.extras().loans.pushBack(*this);
  call_ = Rc(&call);
}

void ParamsLoan::endLoan() {
  unlink();
  if (const Rc<OutgoingCall> call = std::move(call_)) call->onLoanEnded();
}

}  // namespace errand::detail
