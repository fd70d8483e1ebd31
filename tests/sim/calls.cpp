// Calls of every shape, as their callers make, interrupt and judge them.
#include "calls.h"

namespace workload {

using namespace errand;

namespace {

struct Handles {
  AnyLocal actors[kActors];
  Ref<Target> local[kActors];
  std::map<size_t, Ref<Target>> remote;
};

std::string actorName(size_t actor) { return concat("actor", actor); }

}  // namespace

/// A call that has been sent.
struct Calls::Flight {
  Flight(Ledger& owner, Entry& opened, const CallPlan& planned)
      : ledger(owner), entry(opened), plan(planned) {}
  // The task that was to await it never starts if its node goes first.
  ~Flight() {
    drop();
    if (!entry.ending) ledger.ended(entry, Error(ErrorCode::Cancelled, "unheard", Delivery::Unknown));
  }

  void takeBackLoans() {
    for (Loan* loan : loans) loan->takeBack();
  }
  void drop() {
    interrupted = dropped = true;
    pending = {};
    takeBackLoans();
  }

  Ledger& ledger;
  Entry& entry;
  const CallPlan& plan;
  PendingCall<Cargo> pending;
  std::vector<Loan*> loans;
  Loan* landing = nullptr;
  TimePoint deadline = TimePoint::max();
  bool interrupted = false;
  bool dropped = false;
  bool acknowledged = false;
};

std::vector<std::string> Calls::goals() const {
  std::vector<std::string> goals = {"call: ok",           "nested call: ok",   "one-way call: ok",
                                    "call cancelled",     "call dropped",      "calls overlapped in an actor",
                                    "bulk field fetched", "bulk field landed", "fetch cancelled",
                                    "fetch dropped",      "actor replaced",    "a handler was cancelled"};
  for (const ErrorCode code :
       {ErrorCode::Failed, ErrorCode::Cancelled, ErrorCode::DeadlineExceeded, ErrorCode::Disconnected,
        ErrorCode::Overloaded, ErrorCode::TooLarge, ErrorCode::Deadlock}) {
    goals.push_back(concat("error: ", toString(code)));
  }
  return goals;
}

void Calls::onBoot(Machine& machine) {
  for (size_t actor = 0; actor < kActors; ++actor) spawn(machine, actor);
}

void Calls::spawn(Machine& machine, size_t actor) {
  Handles& handles = machine.state<Handles>();
  handles.actors[actor] = spawnTarget(*this, machine, actor == 1, handles.local[actor]);
  machine.node->publish(actorName(actor), handles.actors[actor]);
  ++spawns_[machine.host];
}

void Calls::act(Machine& machine) {
  Handles& handles = machine.state<Handles>();
  if (run_.oneIn(20)) handles.remote.erase(run_.below(run_.hosts() * kActors));
  if (run_.settings().rough && run_.oneIn(60)) {
    const size_t actor = run_.below(kActors);
    handles.actors[actor].stop();
    run_.cover("actor replaced");
    return spawn(machine, actor);
  }
  for (uint64_t calls = run_.oneIn(12) ? 2 + run_.below(8) : 1; calls > 0; --calls)
    machine.node->start(call(machine, *machine.node, 0)).then([](const Status&) {});
  run_.require(machine.node->gauges().queuedCalls <=
                   machine.node->options().maxQueuedCalls * (run_.hosts() * kActors + spawns_[machine.host]) +
                       machine.openJobCalls,
               "more calls are queued than maxQueuedCalls allows");
}

void Calls::probe(Machine& machine, size_t toHost) {
  // The peer may allow one actor to a connection.
  machine.state<Handles>().remote.clear();
  const CallPlan plan{.paramBytes = 600, .resultBytes = 600, .bulkBytes = {900}, .probe = true};
  machine.node->start(follow(send(machine, *machine.node, toHost, plan))).then([](const Status&) {});
}

void Calls::check() {
  for (const auto [entry, spawns] : promised_) {
    run_.ledger().require(!*entry->ending || entry->ranOn != 0 || spawns != spawns_[entry->toHost], *entry,
                          "was said to be delivered, but never ran");
  }
}

CallPlan Calls::makePlan(int depth) {
  CallPlan plan{run_.below(kActors), run_.oneIn(2), run_.oneIn(6), depth};
  if (run_.oneIn(2)) plan.paramBytes = run_.someSize();
  if (run_.oneIn(2)) plan.resultBytes = run_.someSize();
  while (plan.bulkBytes.size() < 2 && run_.oneIn(3)) plan.bulkBytes.push_back(run_.someSize());
  if (run_.oneIn(4)) plan.resultBulkBytes = run_.someSize();
  constexpr Work kWork[] = {Work::Compute, Work::Compute, Work::Sleep, Work::Sleep, Work::Sleep,
                            Work::Nest,    Work::Nest,    Work::Nest,  Work::Fail,  Work::Throw};
  if (run_.oneIn(2)) plan.work = kWork[run_.below(std::size(kWork))];
  if (plan.work == Work::Nest && depth == 3) plan.work = Work::None;
  if (plan.actor == 1 && run_.oneIn(20)) plan.work = Work::Hang;
  return plan;
}

Task<> Calls::call(Machine& machine, Node& node, int depth) {
  const size_t toHost = run_.below(run_.hosts());
  const auto flight = send(machine, node, toHost, makePlan(depth));
  if (!flight) return {};
  if (run_.oneIn(4)) {
    interruptLater(machine, flight);
  } else if (depth == 0 && run_.oneIn(3)) {
    flight->pending.then([this, flight](const Result<Reply<Cargo>>& reply) { conclude(*flight, reply); });
    return {};
  }
  return follow(flight);
}

// Null for a one-way call, which needs no following.
std::shared_ptr<Calls::Flight> Calls::send(Machine& machine, Node& node, size_t toHost,
                                           const CallPlan& draft) {
  Handles& handles = machine.state<Handles>();
  const bool local = toHost == machine.host && !draft.probe && !run_.oneIn(4);
  Ref<Target>& ref = local ? handles.local[draft.actor] : handles.remote[toHost * kActors + draft.actor];
  if (!ref) ref = node.connect<Target>(concat(hostName(toHost), ":7000/", actorName(draft.actor)));

  auto request = draft.reentrant ? ref.reentrantRequest() : ref.serialRequest();
  CallPlan shape = draft;
  try {
    request.initData(shape.paramBytes);
  } catch (const Exception& exception) {
    run_.require(exception.error().code() == ErrorCode::Overloaded, exception.what());
    request = draft.reentrant ? ref.reentrantRequest() : ref.serialRequest();
    shape.paramBytes = 0;
  }
  Entry& entry = run_.ledger().open(shape.oneWay      ? "one-way call"
                                    : shape.depth > 0 ? "nested call"
                                                      : "call",
                                    machine.host, toHost);
  const CallPlan& plan = plans_[entry.id] = shape;
  auto flight = std::make_shared<Flight>(run_.ledger(), entry, plan);
  request.setId(entry.id);
  const auto data = dataOf(pattern(entry.id, kParams, plan.paramBytes));
  std::copy(data.begin(), data.end(), request.getData().begin());
  attach(node, request, *flight);

  // Only a deadline ends a cycle of calls that wait for each other.
  const bool timed = !plan.probe && (plan.depth > 0 || run_.oneIn(3));
  Duration timeout =
      !timed ? kCallTimeout : run_.someTime(run_.oneIn(2) ? run_.settings().pace : kCallTimeout);
  if (!timed && !plan.oneWay && (plan.work == Work::Hang || run_.oneIn(3))) timeout = kForever;
  if (timed || timeout == kForever) request.timeout(timeout);
  flight->deadline = detail::after(run_.simulation().now(), timeout);
  // Taking memory back from a NIC needs the peer's help.
  const bool lends = !flight->loans.empty() && run_.settings().simulation.rdma;
  entry.dueBy = detail::after(flight->deadline, kTimerSlack + (lends ? kGraceTime : 0s));

  if (plan.oneWay) {
    entry.confirmed = false;
    request.sendOneWay().then([this, flight](const Status& status) {
      run_.ledger().ended(flight->entry, status);
      if (!status) checkCause(*flight, status.error());
    });
    flight->takeBackLoans();
    if (!timed && run_.machine(toHost) != nullptr && !run_.machine(toHost)->leaving) {
      promised_.push_back({&entry, spawns_[toHost]});
    }
    return nullptr;
  }
  flight->pending = request.send();
  if (run_.oneIn(4)) {
    flight->pending.delivered().then([weak = std::weak_ptr(flight)](const Status& status) {
      if (const auto alive = weak.lock()) alive->acknowledged = status.ok();
    });
  }
  return flight;
}

void Calls::attach(Node& node, Request<Cargo, Cargo>& request, Flight& flight) {
  const CallPlan& plan = flight.plan;
  for (size_t i = 0; i < plan.bulkBytes.size(); ++i) {
    const Bytes data = pattern(flight.entry.id, kFirstBulk + i, plan.bulkBytes[i]);
    const auto field =
        run_.oneIn(3)
            ? request.attach(share(node, data))
            : request.attach(flight.loans.emplace_back(&run_.lend(data.size()).fill(data))->bytes());
    i == 0 ? request.setFirst(field) : request.setSecond(field);
  }
  if (!plan.resultBulkBytes || plan.oneWay || run_.oneIn(2)) return;
  flight.landing = flight.loans.emplace_back(&run_.lend(*plan.resultBulkBytes));
  request.receiveInto(&Cargo::Reader::getFirst, flight.landing->bytes());
}

void Calls::interruptLater(Machine& machine, const std::shared_ptr<Flight>& flight) {
  const Duration wait = run_.someTime(run_.oneIn(2) ? run_.settings().simulation.latency * 12 : 4ms);
  machine.after(wait, [this, weak = std::weak_ptr(flight)] {
    const auto alive = weak.lock();
    if (!alive || !alive->pending.valid() || alive->pending.ready()) return;
    const bool drop = run_.mayDrop() && run_.oneIn(2);
    run_.cover(drop ? "call dropped" : "call cancelled");
    run_.trace(concat("call ", alive->entry.id, drop ? " is dropped" : " is cancelled"));
    const bool slow = !drop && !alive->loans.empty() && run_.settings().simulation.rdma;
    alive->entry.dueBy =
        std::min(alive->entry.dueBy, run_.simulation().now() + kTimerSlack + (slow ? kGraceTime : 0s));
    alive->interrupted = true;
    drop ? alive->drop() : alive->pending.cancel();
  });
}

Task<> Calls::follow(std::shared_ptr<Flight> flight) {
  if (!flight->pending.valid()) co_return;
  const auto reply = co_await flight->pending;
  conclude(*flight, reply);
  if (!reply || !flight->plan.resultBulkBytes || flight->landing != nullptr) co_return;
  auto fetching =
      fetch(reply->bulk(reply->getFirst()), flight->entry, kResultBulk, *flight->plan.resultBulkBytes);
  const Status fetched = co_await std::move(fetching);
  run_.ledger().require(fetched || run_.settings().rough || flight->plan.depth > 0 ||
                            fetched.error().code() == ErrorCode::Overloaded ||
                            (fetched.error().code() == ErrorCode::DeadlineExceeded &&
                             run_.simulation().now() >= flight->deadline),
                        flight->entry, "lost a bulk field of its results for no reason");
}

void Calls::conclude(Flight& flight, const Result<Reply<Cargo>>& reply) {
  Ledger& ledger = run_.ledger();
  Entry& entry = flight.entry;
  ledger.ended(entry, reply.status());
  if (!reply) {
    checkCause(flight, reply.error());
    return flight.takeBackLoans();
  }
  const CallPlan& plan = flight.plan;
  ledger.require(plan.work != Work::Fail && plan.work != Work::Throw, entry, "succeeded though it failed");
  ledger.require(reply->getId() == entry.id &&
                     same(bytesOf(reply->getData()), pattern(entry.id, kResults, plan.resultBytes)),
                 entry, "had damaged results");
  if (flight.landing != nullptr && !flight.dropped) {
    ledger.require(same(flight.landing->bytes(), pattern(entry.id, kResultBulk, *plan.resultBulkBytes)),
                   entry, "landed a damaged bulk field");
    run_.cover("bulk field landed");
  }
  flight.takeBackLoans();
}

void Calls::checkCause(const Flight& flight, const Error& error) {
  const CallPlan& plan = flight.plan;
  const auto require = [&](bool kept, const char* breach) {
    run_.ledger().require(kept, flight.entry, breach);
  };
  require(!plan.probe, "failed on a healed network");
  require(!flight.acknowledged || error.delivery() == Delivery::Delivered, "forgot that it was delivered");
  require(error.message().find(hostName(flight.entry.toHost)) != std::string::npos ||
              flight.entry.toHost == flight.entry.fromHost,
          "failed without naming the peer");
  // A nested call also takes the fate of the handler that made it.
  const bool anything = run_.settings().rough || plan.depth > 0;
  switch (error.code()) {
    case ErrorCode::Failed:
      return require((plan.work == Work::Fail || plan.work == Work::Throw) && flight.entry.ranOn != 0,
                     "failed though its handler did not");
    case ErrorCode::Cancelled:
      return require(anything || flight.interrupted, "was cancelled by nobody");
    case ErrorCode::DeadlineExceeded:
      return require(anything || run_.simulation().now() >= flight.deadline, "timed out early");
    case ErrorCode::Deadlock:
      return require(plan.depth > 0 && plan.actor == 0, "was taken for a cycle");
    case ErrorCode::Overloaded:
      return require(error.message().find("went past") == std::string::npos, "overran its window");
    case ErrorCode::Stale:
    case ErrorCode::NotFound:
      return require(run_.settings().rough, "missed an actor that was there");
    default:
      return require(error.code() == ErrorCode::TooLarge || error.code() == ErrorCode::Disconnected,
                     "failed in a way that nothing explains");
  }
}

std::unique_ptr<Activity> makeCalls(Run& run) { return std::make_unique<Calls>(run); }

}  // namespace workload
