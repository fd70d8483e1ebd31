// Finds the calls in flight. No list is kept for this: it looks wherever a call can be.
#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/observe/trace_headers.h>
#include <errand/rpc/server/incoming_call.h>
#include <errand/transport/base/text.h>

#include <typeinfo>
#include <unordered_set>

namespace errand {
namespace detail {

class Survey {
 public:
  explicit Survey(NodeCore& node) : node_(node), now_(node.loop().now()) {}
  std::vector<CallInFlight> oldest(size_t maxCalls);

 private:
  static constexpr size_t kMaxNamedAwaits = 3;

  struct Found {
    Duration age;
    const OutgoingCall* made;
    const IncomingCall* served;
  };
  struct Wait {
    CallWait kind;
    std::string detail;
  };

  /// The operations of a context that have not ended, with tasks and groups replaced by their parts.
  static std::vector<const Operation*> leavesOf(const Context& context);
  void search();
  void search(const Context& context);
  void add(const OutgoingCall& call);
  void add(const IncomingCall& call);

  static Duration timeoutOf(const IncomingCall& call) { return wire::decodeTimeout(call.header_.timeout); }
  static CallInFlight describe(const OutgoingCall& call);
  static CallInFlight describe(const IncomingCall& call);
  static Wait waitOf(const OutgoingCall& call);
  static Wait waitInQueue(const Channel& channel);
  static Wait waitInOutbox(const Outbox& outbox, std::string_view what);
  static Wait waitOf(const IncomingCall& call);
  static std::string whyInMailbox(const IncomingCall& call);
  static std::string awaitsOf(const IncomingCall& call);

  NodeCore& node_;
  const TimePoint now_;
  std::unordered_set<const void*> seen_;
  std::vector<Found> found_;
};

std::vector<const Operation*> Survey::leavesOf(const Context& context) {
  std::vector<const Operation*> all;
  for (const Operation& operation : context.operations()) all.push_back(&operation);
  std::vector<const Operation*> leaves;
  for (size_t i = 0; i < all.size(); ++i) {
    const Operation* operation = all[i];
    const size_t before = all.size();
    if (operation->done()) continue;
    operation->appendParts(all);
    if (all.size() == before) leaves.push_back(operation);
  }
  return leaves;
}

void Survey::add(const OutgoingCall& call) {
  if (call.done() || call.isMonitor() || call.scheduler() != &node_ || !seen_.insert(&call).second) return;
  found_.push_back({CallMeters::ageOf(call.meter_, call, *call.timeout_, now_), &call, nullptr});
}

void Survey::add(const IncomingCall& call) {
  if (call.is(wire::kMonitor) || !seen_.insert(&call).second) return;
  found_.push_back({CallMeters::ageOf(call.meter_, call, timeoutOf(call), now_), nullptr, &call});
}

void Survey::search(const Context& context) {
  for (const Operation* operation : leavesOf(context)) {
    if (const auto* call = dynamic_cast<const OutgoingCall*>(operation)) add(*call);
  }
}

void Survey::search() {
  // A call belongs to a context until it is cancelled, and may then linger on its connection.
  search(node_.root());
  for (const ActorCell* cell : node_.directory().cells()) {
    if (cell == nullptr) continue;
    const auto visit = [this](const Letter& letter) {
      if (const auto* call = dynamic_cast<const IncomingCall*>(&letter)) add(*call);
      search(letter);
    };
    for (const Letter& letter : cell->runningLetters()) visit(letter);
    cell->waitingLetters().forEach(visit);
  }
  for (Session& session : node_.sessions()) {
    session.calls().forEach([&](const OutgoingCall& call) { add(call); });
    for (const Rc<Binding>& binding : session.bindings()) {
      if (!binding) continue;
      for (const IncomingCall& call : binding->calls) add(call);
    }
    session.connection().outbox().forEachSend([&](const Send& send) {
      if (typeid(send) == typeid(IncomingCall)) add(static_cast<const IncomingCall&>(send));
    });
  }
}

Survey::Wait Survey::waitInOutbox(const Outbox& outbox, std::string_view what) {
  const std::string queue = concat(what, " is among ", outbox.queuedMessages(), " queued (",
                                   formatBytes(outbox.queuedBytes()), "), and ");
  if (outbox.blocked()) return {CallWait::Link, queue + "the link is full"};
  return {CallWait::Credit, queue + "the peer has not returned enough credit"};
}

Survey::Wait Survey::waitInQueue(const Channel& channel) {
  if (channel.session() == nullptr) return {CallWait::Connection, "pausing after a failure to connect"};
  if (channel.session()->connection().state() != Connection::State::Open)
    return {CallWait::Connection, "the connection is not open"};
  if (channel.gateIsShut()) return {CallWait::Promise, "behind calls that were sent on a promise"};
  return {CallWait::Window,
          concat("the actor's window is full, with ", channel.callsInFlight(), " unanswered")};
}

Survey::Wait Survey::waitOf(const OutgoingCall& call) {
  if (!call.failure_)
    return {CallWait::Transfer, "it has failed, and the link has yet to let go of its memory"};
  if (call.Listed<Channel>::linked()) return waitInQueue(*call.channel_);
  if (call.results_.arriving() || call.landing()) return {CallWait::Transfer, "its results are arriving"};
  if (call.session_ == nullptr) {
    if (dynamic_cast<const PromiseRoute*>(&call.reference_->route()) != nullptr)
      return {CallWait::Promise, "the call that names its actor has not ended"};
    return {CallWait::Route, call.channel_ ? "pausing before another attempt" : "no members are known yet"};
  }
  if (call.queued()) return waitInOutbox(*call.outbox_, "it");
  if (call.usesMemory()) return {CallWait::Transfer, "the peer has yet to fetch all of its data"};
  if (call.delivery() != Delivery::Delivered) return {CallWait::Admission, "sent, and not acknowledged"};
  return {CallWait::Reply, "the peer has admitted it"};
}

std::string Survey::whyInMailbox(const IncomingCall& call) {
  const ActorCell& cell = *call.cell_;
  if (cell.object() == nullptr) return "the actor is waiting to be restarted";
  for (const Letter& letter : cell.runningLetters()) {
    if (cell.isHeldBy(letter)) return concat("behind ", letter.name(), ", which holds the actor");
  }
  const Letter& first = *cell.waitingLetters().any();
  return first.ready ? "next to run" : concat("behind ", first.name(), ", whose parameters are arriving");
}

std::string Survey::awaitsOf(const IncomingCall& call) {
  if (running.context == &call) return "running";
  if (!call.cancellation()) return concat("it has not ended, though ", call.cancellation().error().message());
  const std::vector<const Operation*> awaits = leavesOf(call);
  if (awaits.empty()) return "about to resume, or awaiting something that is not Errand's";
  std::string text = "awaits ";
  for (size_t i = 0; i < std::min(awaits.size(), kMaxNamedAwaits); ++i) {
    if (i > 0) text += ", ";
    if (const auto* made = dynamic_cast<const OutgoingCall*>(awaits[i])) {
      text += concat(made->method_->interfaceName, ".", made->method_->name, " to ", made->where());
    } else {
      text += awaits[i]->label();
    }
  }
  return awaits.size() > kMaxNamedAwaits ? concat(text, " and ", awaits.size() - kMaxNamedAwaits, " more")
                                         : text;
}

Survey::Wait Survey::waitOf(const IncomingCall& call) {
  if (call.state_ == IncomingCall::State::Running) return {CallWait::Handler, awaitsOf(call)};
  if (call.state_ == IncomingCall::State::Ended) {
    if (call.queued()) return waitInOutbox(call.session_->connection().outbox(), "its reply");
    return {CallWait::Transfer, "the caller has yet to fetch all of its results"};
  }
  if (!call.cell_) return {CallWait::Promise, "the call that names its actor has not ended"};
  if (!call.ready) return {CallWait::Transfer, "its parameters are arriving"};
  return {CallWait::Mailbox, whyInMailbox(call)};
}

CallInFlight Survey::describe(const OutgoingCall& call) {
  CallInFlight described;
  described.interfaceName = call.method_->interfaceName;
  described.methodName = call.method_->name;
  if (call.channel_) described.actor = call.channel_->target().name;
  described.peer = call.where();
  described.remaining = *call.timeout_;
  return described;
}

CallInFlight Survey::describe(const IncomingCall& call) {
  CallInFlight described;
  described.side = CallSide::Served;
  if (const MethodInfo* method = call.method_.info) {
    described.interfaceName = method->interfaceName;
    described.methodName = method->name;
  } else {
    described.interfaceName = concat("0x", formatHex(call.header_.interfaceId));
    described.methodName = concat("@", call.header_.method);
  }
  described.actor = call.binding_->name();
  described.peer = call.session_->connection().peerName();
  described.remaining = timeoutOf(call);
  return described;
}

std::vector<CallInFlight> Survey::oldest(size_t maxCalls) {
  search();
  std::ranges::stable_sort(found_, std::greater(), &Found::age);
  found_.resize(std::min(found_.size(), maxCalls));
  std::vector<CallInFlight> calls;
  calls.reserve(found_.size());
  for (const auto& [age, made, served] : found_) {
    CallInFlight& call = calls.emplace_back(made != nullptr ? describe(*made) : describe(*served));
    call.age = age;
    if (call.remaining != kForever) call.remaining -= age;
    Wait wait = made != nullptr ? waitOf(*made) : waitOf(*served);
    call.waitsFor = wait.kind;
    call.detail = std::move(wait.detail);
    if (const CallNotes* notes = made != nullptr ? made->existingNotes() : served->notes_.get()) {
      const TraceContext& own = notes->span.context();
      const TraceContext trace = own.valid() ? own : readTrace(notes->info.metadata);
      if (trace.valid()) call.traceId = hexOf(trace.traceId);
    }
    for (std::string* text : {&call.interfaceName, &call.methodName, &call.actor, &call.peer, &call.detail})
      *text = printable(*text);
  }
  return calls;
}

}  // namespace detail

std::vector<CallInFlight> Node::callsInFlight(size_t maxCalls) const {
  return detail::Survey(core_).oldest(maxCalls);
}

std::string_view toString(CallWait wait) {
  constexpr std::string_view kNames[] = {"connection", "route", "promise",  "window",  "credit", "link",
                                         "admission",  "reply", "transfer", "mailbox", "handler"};
  static_assert(std::size(kNames) == static_cast<size_t>(CallWait::Handler) + 1);
  return static_cast<size_t>(wait) < std::size(kNames) ? kNames[static_cast<size_t>(wait)] : "unknown";
}

}  // namespace errand
