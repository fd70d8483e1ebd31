// Finds the calls in flight. No list is kept for this: it looks wherever a call can be.
#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/core/node_core.h>
#include <errand/rpc/observe/trace_headers.h>
#include <errand/rpc/server/incoming_call.h>
#include <errand/transport/base/text.h>

#include <typeinfo>
#include <unordered_map>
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
  using Wait = CallWaitDetail;

  /// The operations of a context that have not ended, with tasks and groups replaced by their parts.
  static std::vector<const Operation*> leavesOf(const Context& context);
  void search();
  void search(const Context& context);
  void add(const OutgoingCall& call);
  void add(const IncomingCall& call);

  static CallInFlight describe(const OutgoingCall& call);
  static CallInFlight describe(const IncomingCall& call);
  static Wait waitOf(const OutgoingCall& call);
  Wait waitOf(const IncomingCall& call) const;
  static std::string whyInMailbox(const IncomingCall& call);
  static std::string awaitsOf(const IncomingCall& call);

  NodeCore& node_;
  const TimePoint now_;
  std::unordered_set<const void*> seen_;
  std::vector<Found> found_;
  std::unordered_map<const IncomingCall*, Wait> replying_;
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
  found_.push_back({now_ - call.meter_.started, &call, nullptr});
}

void Survey::add(const IncomingCall& call) {
  if (call.isMonitor() || !seen_.insert(&call).second) return;
  found_.push_back({now_ - call.meter_.started, nullptr, &call});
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
    const auto visit = [this](const MailboxEntry& entry) {
      if (const auto* call = dynamic_cast<const IncomingCall*>(&entry)) add(*call);
      search(entry);
    };
    for (const MailboxEntry& entry : cell->runningEntries()) visit(entry);
    cell->waitingEntries().forEach(visit);
  }
  if (LocalCarrier* local = node_.peers().local())
    local->forEachServedCall([&](const IncomingCall& call) { add(call); });
  for (Session& session : node_.peers().sessions()) {
    session.carrier().forEachCall([&](const OutgoingCall& call) { add(call); });
    for (const Rc<Binding>& binding : session.server().bindings()) {
      if (!binding) continue;
      for (const IncomingCall& call : binding->calls) add(call);
    }
    session.replies().forEach([&](const IncomingCall& call, bool queued) {
      add(call);
      if (queued) replying_.emplace(&call, waitInOutbox(session.connection().outbox(), "its reply"));
    });
  }
}

Survey::Wait Survey::waitOf(const OutgoingCall& call) {
  switch (call.state()) {
    case OutgoingCall::State::Sent:
      return call.carrier()->describeWait(call);
    case OutgoingCall::State::Receiving:
      return {CallWait::Transfer, "its results are arriving"};
    case OutgoingCall::State::Queued:
      if (call.Listed<Channel>::linked()) return call.channel_->describeWait();
      if (dynamic_cast<const PromiseRoute*>(&call.reference_->route()) != nullptr)
        return {CallWait::Promise, "the call that names its actor has not ended"};
      return {CallWait::Route,
              call.channel_ ? "pausing before another attempt" : call.reference_->route().whyUnreachable()};
    default:
      return {CallWait::Transfer, "it has ended, and the link has yet to let go of its memory"};
  }
}

std::string Survey::whyInMailbox(const IncomingCall& call) {
  const ActorCell& cell = call.cell();
  if (cell.object() == nullptr) return "the actor is waiting to be restarted";
  if (call.waitingIn->heldBack()) return "held back until its caller takes the replies that it has been sent";
  if (const MailboxEntry* holder = cell.holder())
    return concat("behind ", holder->name(), ", which holds the actor");
  const MailboxEntry& first = *call.waitingIn->front();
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

Survey::Wait Survey::waitOf(const IncomingCall& call) const {
  switch (call.state()) {
    case IncomingCall::State::Running:
      return {CallWait::Handler, awaitsOf(call)};
    case IncomingCall::State::Ended:
      if (const auto found = replying_.find(&call); found != replying_.end()) return found->second;
      return {CallWait::Transfer, "the caller has yet to fetch all of its results"};
    case IncomingCall::State::Waiting:
      if (call.ready)
        return {CallWait::Mailbox, call.waitingIn != nullptr ? whyInMailbox(call) : "about to run"};
      return {CallWait::Transfer, call.extras_->Claim::linked()
                                      ? "its parameters wait for room in the memory budget"
                                      : "its parameters are arriving"};
    default:
      return {CallWait::Promise, "the call that names its actor has not ended"};
  }
}

CallInFlight Survey::describe(const OutgoingCall& call) {
  CallInFlight described;
  described.interfaceName = call.method_->interfaceName;
  described.methodName = call.method_->name;
  if (call.channel_) described.actor = call.channel_->target().name;
  described.peer = call.where();
  described.remaining = call.Timer::due() == kNever ? kForever : call.timeout_;
  return described;
}

CallInFlight Survey::describe(const IncomingCall& call) {
  CallInFlight described;
  described.side = CallSide::Served;
  if (const MethodInfo* method = call.info_) {
    described.interfaceName = method->interfaceName;
    described.methodName = method->name;
  } else {
    described.interfaceName = concat("0x", formatHex(call.interfaceId_));
    described.methodName = concat("@", call.methodIndex_);
  }
  described.actor = call.responder_->address().name;
  described.peer = call.caller().name();
  described.remaining = call.passedOn.deadline == kNever ? kForever : call.timeout;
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
    const CallNotes& notes = made != nullptr ? made->notes_ : served->notes_;
    const TraceContext trace = notes.trace() != nullptr ? *notes.trace() : readTrace(notes.info.metadata);
    if (trace.valid()) call.traceId = hexOf(trace.traceId);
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
