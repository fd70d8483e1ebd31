#include <errand/rpc/stock/answers.h>

#include <errand/rpc/server/incoming_call.h>
#include <errand/rpc/stock/bulk_filler.h>
#include <errand/rpc/stock/connection.h>
#include <errand/transport/base/text.h>

namespace errand::detail::stock {

class Answers::Answer final : public Counted, public Waiting {
 public:
  Answer(Connection& owner, uint32_t answerId) : connection(&owner), id(answerId) {}
  ~Answer() override {
    endPause();
    setKeptBytes(0);
  }

  void onParked(Counted& what) override {
    awaited = Rc(&what);
    if (paused) return;
    MemoryBudget::Share& memory = connection->memory();
    const uint64_t cost = payload.costBytes() + MemoryBudget::kOverheadBytes;
    if (!memory.hasEagerRoom(cost)) {
      // It keeps its place, since only its callee can tell whether this breaks a stream.
      refusal = memory.noEagerRoom();
      payload = {};
      return beginPause(0);
    }
    payload.keep();
    beginPause(cost);
  }
  void deliver(const Result<Callee*>& callee) override { connection->answers().deliver(*this, callee); }

  /// While it is parked or its results are being filled, no IncomingCall counts for it.
  void beginPause(uint64_t eagerBytes) {
    paused = true;
    connection->memory().takeEager(eagerBytes_ = eagerBytes);
    connection->node().countIncoming(1);
  }
  void endPause() {
    if (!std::exchange(paused, false)) return;
    connection->memory().giveEager(eagerBytes_);
    connection->node().countIncoming(-1);
  }
  void setKeptBytes(uint64_t sizeBytes) {
    if (keptBytes_ != 0) connection->memory().giveForReply(keptBytes_);
    connection->memory().takeForReply(keptBytes_ = sizeBytes);
  }

  const Rc<Connection> connection;
  const uint32_t id;
  uint64_t interfaceId = 0;
  uint16_t method = 0;
  bool isTailCall = false;  // Its results stay here.
  bool paused = false;
  bool resolved = false;
  bool finished = false;
  /// Its parameters until it is delivered, and then its results if they are still of use.
  Payload payload;
  Rc<Counted> awaited;
  Status refusal;
  IncomingCall* call = nullptr;
  std::unique_ptr<BulkFiller> filler;
  Status outcome;
  CapTables::Callees callees;
  CapTables::ExportIds exports;
  List<Waiting> waiting;
  std::optional<uint32_t> taker;
  bool taken = false;

 private:
  uint64_t eagerBytes_ = 0;
  uint64_t keptBytes_ = 0;
};

Answers::Answers(Connection& connection) : connection_(connection) {}
Answers::~Answers() = default;

Answers::Answer* Answers::find(uint32_t id) const {
  const auto found = answers_.find(id);
  return found != answers_.end() ? found->second.get() : nullptr;
}

bool Answers::isOpen(uint32_t id) const {
  const Answer* answer = find(id);
  return answer != nullptr && !answer->finished;
}

Rc<Answers::Answer> Answers::add(uint32_t id) {
  const Options& options = connection_.options();
  if (answers_.size() >= options.maxMailboxCalls + options.maxOpenReplies) {
    raise(Error(ErrorCode::Overloaded, concat("the connection has ", answers_.size(),
                                              " unfinished questions (maxMailboxCalls and maxOpenReplies)")));
  }
  Rc answer(new Answer(connection_, id));
  if (!answers_.emplace(id, answer).second) raiseViolation("a question id is in use already");
  ++unreturned_;
  return answer;
}

void Answers::onBootstrap(rpc::Bootstrap::Reader bootstrap) {
  const Rc<Answer> answer = add(bootstrap.getQuestionId());
  const std::string& name = connection_.bootstrapActor();
  if (name.empty() || bootstrap.hasDeprecatedObjectId())
    return resolve(*answer, Error(ErrorCode::Unimplemented, "there is no such bootstrap capability here"));
  if (!bootstrap_) bootstrap_ = Rc(new Callee(connection_, name));
  answer->callees = {bootstrap_};
  resolve(*answer, Payload::ofOneCapability());
}

bool Answers::onCall(rpc::Call::Reader call, std::span<const Bytes> segments) {
  const auto resultsTo = call.getSendResultsTo();
  if (!resultsTo.isCaller() && !resultsTo.isYourself()) return false;
  // Before it is in the table, so that it cannot wait for itself.
  CapTables::Route route = connection_.tables().routeTo(call.getTarget());
  const auto params = call.getParams();
  ReferenceTable references = connection_.tables().receive(params);

  const Rc<Answer> answer = add(call.getQuestionId());
  answer->interfaceId = call.getInterfaceId();
  answer->method = call.getMethodId();
  answer->isTailCall = resultsTo.isYourself();
  unwrap(segments, params);
  answer->payload = Payload(segments);
  answer->payload.references = std::move(references);
  if (connection_.node().draining()) {
    deliver(*answer, Error(ErrorCode::Disconnected, "the peer is shutting down"));
  } else {
    route.send(*answer);
  }
  return true;
}

void Answers::accept(uint32_t id, Waiting& waiting) {
  Answer& answer = *find(id);
  if (answer.resolved) return forward(answer, waiting);
  answer.waiting.pushBack(waiting);
  waiting.onParked(answer);
}

void Answers::forward(Answer& answer, Waiting& waiting) {
  if (!answer.outcome) return waiting.deliver(answer.outcome.error());
  const auto index = answer.payload.capabilityAt(waiting.path);
  if (index && *index < answer.callees.size() && answer.callees[*index])
    return Rc(answer.callees[*index])->accept(waiting);
  waiting.deliver(Error(ErrorCode::Failed, "the promised results have no capability in that field"));
}

void Answers::deliver(Answer& answer, const Result<Callee*>& callee) {
  const Rc<Answer> held(&answer);
  const Rc<Counted> awaited = std::move(answer.awaited);
  Payload params = std::exchange(answer.payload, {});
  answer.endPause();
  const Result<IncomingCall*> call =
      callee ? (*callee)->admit(answer.id, answer.interfaceId, answer.method, params, answer.refusal)
             : callee.error();
  if (!call) {
    if (connection_.status())
      connection_.node().events().onRefused(connection_.name(), callee ? (*callee)->address().name : "",
                                            call.error());
    return resolve(answer, call.error());
  }
  answer.call = *call;
  cancelIfUnwanted(answer);
}

void Answers::onReply(IncomingCall& call, Bytes small) {
  const Rc<Answer> answer(find(call.id()));
  if (!answer || answer->call != &call) return;
  answer->call = nullptr;
  if (const Error* error = call.error()) return resolve(*answer, *error);
  BuiltMessage* results = call.sealedResults();
  if (results == nullptr) return resolve(*answer, Payload());
  if (results->attachments().empty()) {
    Payload payload = small.empty() ? Payload(*results) : Payload(small);
    if (Status status = checkSize(payload.sizeBytes(), payload.references.size(), connection_.options());
        !status) {
      call.fail(status.error().withContext("its results"));
      return resolve(*answer, *call.error());
    }
    return resolve(*answer, std::move(payload));
  }
  answer->filler = std::make_unique<BulkFiller>(connection_.loop(), *results,
                                                [this, filling = answer.get()] { onFilled(*filling); });
  results->dropAttachments();
  if (answer->filler->done()) return onFilled(*answer);
  answer->beginPause(0);
  answer->setKeptBytes(answer->filler->sizeBytes());
  connection_.weighReplies();
}

void Answers::onFilled(Answer& answer) {
  const std::unique_ptr<BulkFiller> filler = std::move(answer.filler);
  Result<Payload> results = filler->take();
  resolve(answer, results ? std::move(results) : results.error().withContext("its results"));
}

void Answers::resolve(Answer& answer, Result<Payload> results) {
  const Rc<Answer> held(&answer);
  answer.resolved = true;
  answer.outcome = results.status();
  answer.setKeptBytes(0);
  if (results && answer.callees.empty())
    answer.callees = connection_.tables().calleesFor(results->references);
  sendReturn(answer, results);
  answer.endPause();
  --unreturned_;

  answer.payload = {};
  if (results && (answer.isTailCall || !answer.callees.empty())) {
    answer.payload = *std::move(results);
    answer.payload.keep();
    answer.setKeptBytes(answer.payload.costBytes());
    connection_.weighReplies();
  }
  serveWaiting(answer);
  if (answer.taker) handOverTailCall(answer);
  removeIfDone(answer);
}

void Answers::sendReturn(Answer& answer, const Result<Payload>& results) {
  Envelope envelope(connection_.blocks(),
                    results ? Envelope::wordsFor(answer.callees.size()) : Envelope::kWordsWithText);
  auto message = envelope.message().initReturn();
  message.setAnswerId(answer.id);
  message.setReleaseParamCaps(false);
  if (answer.finished) {
    message.setCanceled();
  } else if (answer.isTailCall) {
    message.setResultsSentElsewhere();
  } else if (!results) {
    writeException(results.error(), message.initException());
  } else {
    auto payload = message.initResults();
    envelope.placeContentIn(payload.asReader());
    answer.exports = connection_.tables().describe(answer.callees, payload);
    return connection_.send(envelope, &*results);
  }
  connection_.send(envelope);
}

void Answers::serveWaiting(Answer& answer) {
  if (answer.waiting.empty()) return;
  resolved_.emplace_back(&answer);
  if (std::exchange(serving_, true)) return;
  for (; !resolved_.empty(); resolved_.pop_front()) {
    Answer& next = *resolved_.front();
    while (Waiting* waiting = next.waiting.popFront()) forward(next, *waiting);
  }
  serving_ = false;
}

void Answers::onFinish(rpc::Finish::Reader finish) {
  // Cap'n Proto 1.x allows a Finish for a question that is not known.
  const Rc<Answer> answer(find(finish.getQuestionId()));
  if (!answer) return;
  if (std::exchange(answer->finished, true)) raiseViolation("a question was finished twice");
  if (finish.getReleaseResultCaps()) connection_.tables().release(std::exchange(answer->exports, {}));
  answer->resolved ? removeIfDone(*answer) : cancelIfUnwanted(*answer);
}

// A call on which others are pipelined goes on until the last of those is cancelled too.
void Answers::cancelIfUnwanted(Answer& answer) {
  for (Rc<Answer> next(&answer);
       next && next->finished && !next->resolved && next->waiting.empty() && !next->taker;) {
    const Rc<Answer> unwanted = std::move(next);
    const Error why(ErrorCode::Cancelled, "the caller cancelled it");
    if (unwanted->call != nullptr) return unwanted->call->interrupt(why);
    unwanted->filler.reset();
    unwanted->Waiting::unlink();
    next = Rc(dynamic_cast<Answer*>(unwanted->awaited.get()));
    unwanted->awaited.reset();
    resolve(*unwanted, why);
  }
}

void Answers::removeIfDone(Answer& answer) {
  if (!answer.finished || !answer.resolved || find(answer.id) != &answer) return;
  answers_.erase(answer.id);
  connection_.reviewUse();
}

void Answers::takeTailCall(uint32_t id, uint32_t question) {
  const Rc<Answer> answer(find(id));
  if (!answer || !answer->isTailCall || std::exchange(answer->taken, true))
    raiseViolation("a Return takes the results of a call that was no tail call");
  answer->taker = question;
  if (answer->resolved) handOverTailCall(*answer);
}

void Answers::handOverTailCall(Answer& answer) {
  const uint32_t question = *std::exchange(answer.taker, std::nullopt);
  if (!answer.outcome) return connection_.questions().onTailCallEnded(question, answer.outcome.error());
  Payload results(answer.payload.segments());
  for (const AnyRef& ref : answer.payload.references)
    results.references.push_back(ref ? RefAccess::make(RefAccess::reference(ref).duplicate()) : AnyRef());
  connection_.questions().onTailCallEnded(question, std::move(results));
}

void Answers::abandonTailCall(uint32_t id) {
  const Rc<Answer> answer(find(id));
  if (!answer || !answer->isTailCall) return;
  answer->taker.reset();
  if (answer->call != nullptr)
    return answer->call->interrupt(Error(ErrorCode::Cancelled, "the caller cancelled it"));
  cancelIfUnwanted(*answer);
}

void Answers::close(const Error& why) {
  const auto answers = std::exchange(answers_, {});
  for (const auto& [id, answer] : answers) {
    answer->taker.reset();
    answer->Waiting::unlink();
  }
  for (const auto& [id, answer] : answers) {
    answer->awaited.reset();
    answer->filler.reset();
    if (IncomingCall* call = std::exchange(answer->call, nullptr)) call->onCallerGone(why);
    if (!answer->resolved) resolve(*answer, why);
  }
  bootstrap_.reset();
}

}  // namespace errand::detail::stock
