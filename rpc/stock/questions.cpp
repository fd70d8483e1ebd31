#include <errand/rpc/stock/questions.h>

#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/stock/bulk_filler.h>
#include <errand/rpc/stock/connection.h>

namespace errand::detail::stock {

/// While a call's bulk fields are read, its channel's gate is shut, so that no later call overtakes it.
class Questions::Filling final : ParamsLoan {
 public:
  Filling(Loop& loop, OutgoingCall& call, std::function<void()> onDone)
      : filler(std::in_place, loop, call.params(), std::move(onDone)) {
    beginLoan(call);
  }

  std::optional<BulkFiller> filler;

 private:
  // The call is ending, and is cancelled next.
  void recall(Urgency) override {
    filler.reset();
    endLoan();
  }
};

Questions::Questions(Connection& connection) : connection_(connection) {}
Questions::~Questions() = default;

void Questions::start(Channel& channel, OutgoingCall& call) {
  auto& capability = static_cast<Capability&>(channel);
  if (capability.divert(call)) return;
  if (!connection_.status()) return call.failAttempt(connection_.status().error());
  const Rc<OutgoingCall> held(&call);
  const uint32_t id =
      questions_.add({.call = &call, .channel = Rc(&capability), .sizeBytes = call.sizeBytes()});
  Question& question = *questions_.find(id);
  channel.onStarted(call.sizeBytes(), call.isMonitor());
  call.onStarted(*this, id);
  connection_.watchForSilence();

  if (call.isMonitor()) {
    question.state = State::Watching;
  } else if (!call.smallParams().empty()) {
    send(id, Payload(call.smallParams()));
  } else if (call.params().attachments().empty()) {
    send(id, Payload(call.params()));
  } else {
    question.state = State::Filling;
    channel.shutGate();
    question.filling = std::make_unique<Filling>(connection_.loop(), call, [this, id] { onFilled(id); });
    if (question.filling->filler->done()) onFilled(id);
  }
  if (call.carrier() == this) call.onParamsTaken();
}

void Questions::onFilled(uint32_t id) {
  Question& question = *questions_.find(id);
  const Rc<Capability> channel = question.channel;
  const Rc<OutgoingCall> call(question.call);
  std::unique_ptr<Filling> filling = std::move(question.filling);
  question.state = State::Asked;
  send(id, filling->filler->take());
  filling.reset();
  channel->openGate({});
}

void Questions::send(uint32_t id, const Result<Payload>& params) {
  Status status = params ? connection_.status() : params.status();
  if (status) status = checkSize(params->sizeBytes(), params->references.size(), connection_.options());
  if (!status) return fail(id, status.error(), Delivery::NotDelivered);

  Question& question = *questions_.find(id);
  Envelope envelope(connection_.blocks(),
                    Envelope::wordsFor(params->references.size()) + question.channel->envelopeWords());
  auto call = envelope.message().initCall();
  call.setQuestionId(id);
  call.setInterfaceId(question.call->method().interfaceId);
  call.setMethodId(question.call->method().index);
  question.channel->writeTarget(call.initTarget());
  auto payload = call.initParams();
  envelope.placeContentIn(payload.asReader());
  CapTables& tables = connection_.tables();
  question.exports = tables.describe(tables.calleesFor(params->references), payload);
  question.streamEnd = connection_.sendCall(envelope, *params, question.channel->isPinned());
}

uint32_t Questions::sendBootstrap() {
  const uint32_t id = questions_.add({});
  Envelope envelope(connection_.blocks());
  envelope.message().initBootstrap().setQuestionId(id);
  connection_.send(envelope);
  return id;
}

void Questions::askForBootstrap() { sendBootstrap(); }

void Questions::ping() {
  if (ping_ || !connection_.isOpen()) return;
  const uint32_t id = sendBootstrap();
  ping_ = id;
  questions_.find(id)->finished = true;
  ++finished_;
  sendFinish(id, true, true);
}

void Questions::sendFinish(uint32_t id, bool releaseResults, bool urgent) {
  Envelope envelope(connection_.blocks());
  auto finish = envelope.message().initFinish();
  finish.setQuestionId(id);
  finish.setReleaseResultCaps(releaseResults);
  urgent ? connection_.send(envelope) : connection_.sendWithNext(envelope);
}

Questions::Question* Questions::find(const OutgoingCall& call) {
  Question* question = questions_.find(call.id());
  return question != nullptr && question->call == &call ? question : nullptr;
}

Delivery Questions::cancel(OutgoingCall& call) {
  Question* question = find(call);
  if (question == nullptr) return Delivery::Unknown;
  const uint32_t id = call.id();
  const Error why(ErrorCode::Cancelled, "the call that promised it was cancelled");
  if (question->state == State::Filling || question->state == State::Watching) {
    fail(id, why, Delivery::NotDelivered);
    return Delivery::NotDelivered;
  }
  question->call = nullptr;
  if (question->state == State::TailCalled) {
    connection_.answers().abandonTailCall(question->tailCall);
    conclude(id, why, true);
    return Delivery::Delivered;
  }
  // A one-way call is meant to run whatever becomes of its caller.
  if (call.kind() == CallKind::OneWay) return Delivery::Unknown;
  question->finished = true;
  const Options& options = connection_.options();
  // Other calls keep their place in a window until their Return comes.
  if (++finished_ > options.maxMailboxCalls + options.maxOpenReplies && question->channel->isPinned()) {
    connection_.abort(Error(ErrorCode::Overloaded,
                            "the peer has left more cancelled calls unanswered than "
                            "maxMailboxCalls and maxOpenReplies allow"));
  }
  for (const auto& promise : std::exchange(question->promises, {})) promise->resolve(why);
  sendFinish(id, true, true);
  return Delivery::Unknown;
}

Rc<Channel> Questions::bindPromise(const OutgoingCall& parent, const FieldPath& path) {
  Question* question = find(parent);
  if (question == nullptr || question->state == State::Filling) return {};
  return Rc<Channel>(
      question->promises.emplace_back(Capability::pipelined(connection_, parent.id(), path)).get());
}

CallWaitDetail Questions::describeWait(const OutgoingCall& call) {
  const Question* question = find(call);
  if (question != nullptr && question->state == State::Filling)
    return {CallWait::Transfer, "its bulk fields are being read into the message"};
  return {CallWait::Reply, "Cap'n Proto RPC does not say whether it has arrived"};
}

void Questions::onReturn(rpc::Return::Reader answer, std::span<const Bytes> segments) {
  const uint32_t id = answer.getAnswerId();
  Question* question = questions_.find(id);
  if (question == nullptr || question->state != State::Asked)
    raiseViolation("a Return names no open question");
  // The results may name what is released here.
  const CapTables::ExportIds exports = std::exchange(question->exports, {});
  const bool releases = answer.getReleaseParamCaps();

  if (question->finished) {
    if (answer.isTakeFromOtherQuestion())
      connection_.answers().abandonTailCall(answer.getTakeFromOtherQuestion());
    remove(id);
  } else if (answer.isResults()) {
    Payload results(segments);
    results.references = connection_.tables().receive(answer.getResults());
    unwrap(segments, answer.getResults());
    conclude(id, std::move(results), false);
  } else if (answer.isException()) {
    conclude(id, readException(answer.getException()), false);
  } else if (answer.isCanceled()) {
    conclude(id, Error(ErrorCode::Cancelled, "the peer cancelled it"), false);
  } else if (answer.isTakeFromOtherQuestion() && question->channel) {
    question->state = State::TailCalled;
    question->tailCall = answer.getTakeFromOtherQuestion();
    connection_.answers().takeTailCall(question->tailCall, id);
  } else {
    raiseViolation("a Return is of a kind that its call did not ask for");
  }
  if (releases) connection_.tables().release(exports);
}

void Questions::onUnimplemented(uint32_t id) {
  Question* question = questions_.find(id);
  if (question == nullptr || question->state != State::Asked)
    raiseViolation("an echo names no open question");
  connection_.tables().release(std::exchange(question->exports, {}));
  const Error why(ErrorCode::Unimplemented, "the peer does not implement this message of Cap'n Proto RPC");
  if (!question->channel && !question->finished) connection_.onBootstrapAnswered(why);
  fail(id, why, Delivery::NotDelivered);
}

void Questions::conclude(uint32_t id, Result<Payload> results, bool viaHere) {
  Question& question = *questions_.find(id);
  const Rc<OutgoingCall> call(question.call);
  const auto entryAt = [&](const FieldPath& path) -> AnyRef* {
    const auto index = results ? results->capabilityAt(path) : std::nullopt;
    return index && *index < results->references.size() ? &results->references[*index] : nullptr;
  };
  const auto resolutionAt = [&](const AnyRef* entry) -> Result<AnyRef> {
    if (!results) return results.error();
    return entry != nullptr ? *entry : AnyRef();
  };
  const bool isBootstrap = !question.channel, urgent = viaHere || (results && !results->references.empty());

  // Any Disembargo names the question, and so goes before the Finish.
  for (const auto& promise : std::exchange(question.promises, {})) {
    AnyRef* entry = entryAt(promise->fieldPath());
    promise->resolve(resolutionAt(entry), viaHere);
    // Calls through the results must not overtake those that were pipelined.
    if (entry != nullptr && *entry) *entry = promise->reference();
  }
  sendFinish(id, false, urgent);
  remove(id);

  if (isBootstrap) return connection_.onBootstrapAnswered(resolutionAt(entryAt({})));
  if (!call || call->carrier() != this) return;
  if (!results) return call->onErrorReply(results.error(), true);
  call->kind() == CallKind::OneWay ? call->onReply(Bytes()) : results->replyTo(*call);
}

Questions::Question Questions::remove(uint32_t id) {
  Question question = questions_.take(id);
  if (question.finished) --finished_;
  if (ping_ == id) ping_.reset();
  if (question.channel) question.channel->onAnswered(question.sizeBytes, question.state == State::Watching);
  connection_.reviewUse();
  return question;
}

void Questions::fail(uint32_t id, const Error& why, Delivery delivery) {
  const Rc<OutgoingCall> call(questions_.find(id)->call);
  Question question = remove(id);
  question.filling.reset();
  // First, so that those which are sent again keep their order.
  if (call) call->failAttempt(why, delivery);
  for (const auto& promise : question.promises) promise->resolve(why);
  if (question.state == State::Filling) question.channel->openGate({});
}

void Questions::close(const Error& why, uint64_t deliverableBytes) {
  for (uint32_t id = 0; id < questions_.end(); ++id) {
    const Question* question = questions_.find(id);
    if (question == nullptr) continue;
    const bool left = question->state == State::Asked && question->streamEnd <= deliverableBytes;
    fail(id, why,
         question->state == State::TailCalled ? Delivery::Delivered
         : left                               ? Delivery::Unknown
                                              : Delivery::NotDelivered);
  }
}

}  // namespace errand::detail::stock
