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

void OutgoingCall::addDestination(Draft::Selector selector, MutableBytes destination) {
  if (destinations() == nullptr)
    extras().destinations.emplace(node().loop(), results_, static_cast<PayloadSource::Listener&>(*this));
  destinations()->add(std::move(selector), destination);
}

void OutgoingCall::send(CallKind kind) {
  CallRuntime& node = this->node();
  node.loop().requireOwnProcess();
  // A connection that has closed since the loop last ran must not take the call with it.
  node.loop().catchUp();
  moveTo(State::Queued);
  kind_ = kind;
  retain();
  if (isLikely(!isMonitor())) node.countOutgoing(1);

  // Nobody waits for a one-way or a streaming call, so neither is part of a handler's work.
  const bool tied = !independent() && (kind == CallKind::TwoWay || isMonitor());
  Context& context = isLikely(tied) ? node.current() : node.root();
  Status status = prepare(isUnlikely(isMonitor()) ? nullptr : context.inheritance());
  if (isUnlikely(!context.cancellation())) return fail(context.cancellation().error());
  if (isUnlikely(!status)) return fail(status.error());

  context.adoptNew(*this);
  node.loop().startDeadline(*this, deadline_);
  if (Status submitted = reference_->route().submit(*this); isUnlikely(!submitted))
    failAttempt(submitted.error(), Delivery::NotDelivered);
}

inline Status OutgoingCall::prepare(const Inheritance* inherited) {
  CallRuntime& node = this->node();
  Status timely = setUpDeadline(inherited);
  if (isLikely(!isMonitor())) node.madeCalls().begin(meter_, *method_);

  const Inheritance* sender = node.current().inheritance();
  if (notes_ || node.seesEveryCall() || (sender != nullptr && sender->trace != nullptr)) {
    if (Status status = intercept(); !status) return status;
  }
  if (isUnlikely(!timely)) return timely;

  const Bytes small = params_->sealIfSmall();
  smallParams_ = small.data();
  sizeBytes_ = small.size();
  if (isUnlikely(small.empty())) {
    if (Status status = sealLargeParams(); !status) return status;
  }
  reference_->route().sizeHint().learn(sizeBytes_);

  // A call carries a token for each serial actor that waits on it, so that one can recognise its own.
  if (inherited != nullptr) {
    if (inherited->holdsActor) token_ = node.nextToken();
    if (!inherited->chain.empty()) inheritChain(inherited->chain);
  }
  Stream* stream = reference_->stream();
  return isUnlikely(stream != nullptr) ? joinStream(*stream) : Status();
}

inline Status OutgoingCall::setUpDeadline(const Inheritance* inherited) {
  Loop& loop = node().loop();
  const TimePoint limit = inherited != nullptr ? inherited->deadline : kNever;
  TimePoint now = loop.recentTime();
  if (isUnlikely(extras_ && extras_->deadline)) {
    now = loop.now();
    timeout_ = *extras_->deadline == kNever ? kForever : std::max(*extras_->deadline, now) - now;
  }
  if (timeout_ == kNoTimeoutSet) {
    timeout_ = method_->timeout;
    if (timeout_ == Duration(0)) {
      timeout_ = limit == kNever ? loop.options().callTimeout : kForever;
      timedAtActor_ = kind_ != CallKind::OneWay;
    }
  }

  TimePoint deadline = std::min(after(now, timeout_), limit);
  if (isUnlikely(CallRuntime::needsExactTime(deadline - now))) {
    now = loop.now();
    deadline = std::min(after(now, timeout_), limit);
  }
  meter_.started = now;
  deadline_ = deadline;
  if (limit != kNever) timeout_ = std::max(deadline - now, Duration(0));
  return isUnlikely(deadline <= now) ? timedOut() : Status();
}

Error OutgoingCall::timedOut() const {
  return {ErrorCode::DeadlineExceeded, concat("its deadline passed (", formatDuration(timeout_), ")")};
}

bool OutgoingCall::expireIfLate() {
  if (isLikely(node().loop().recentTime() < Timer::due())) return false;
  fail(timedOut());
  return true;
}

Status OutgoingCall::intercept() {
  // Even a call that is no part of a handler's work is part of its trace.
  const Inheritance* sender = node().current().inheritance();
  if (!isMonitor()) notes().startSpanOfMade(*method_, sender != nullptr ? sender->trace : nullptr);
  if (Status status = notes().beforeSend(*method_); isUnlikely(!status))
    return isMonitor() ? asMonitorRefusal(status.error()) : status;
  return notes_->info.metadata.empty() ? Status() : checkSizeOf(notes_->info.metadata);
}

Status OutgoingCall::sealLargeParams() {
  smallParams_ = nullptr;
  if (kind_ != CallKind::TwoWay) {
    if (Status status = params_->ownAttachments(); !status) return status;
  }
  if (params_->borrowsMemory()) extras().borrowsMemory = true;
  if (Status status = sealWithReferences(*params_); !status) return status;
  sizeBytes_ = params_->payload().size();
  return {};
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

Status OutgoingCall::joinStream(Stream& stream) {
  if (!stream.status()) return stream.status().error().withContext("the stream has failed");
  if (kind_ == CallKind::Streaming) {
    extras().streamCostBytes = sizeBytes_ + params_->attachedBytes();
    extras_->streamPlace = stream.add(extras_->streamCostBytes);
  } else if (!stream.idle()) {
    extras().streamPlace = stream.behind();
  }
  return {};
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
