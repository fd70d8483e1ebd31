#include "load_rig.h"

#include <errand/transport/base/text.h>
#include <errand/transport/base/units.h>

#include <algorithm>
#include <map>

namespace workload {

using namespace errand;
using errand::detail::concat;

namespace {

constexpr Duration kTimerSlack = 1ms;
constexpr size_t kSmallCallBytes = 1000;

}  // namespace

Options defaultOptions() {
  Options options;
  options.readEnvironment = false;
  return options;
}

bool Outcome::refused() const {
  return ending && !*ending && ending->error().code() == ErrorCode::Overloaded &&
         ending->error().delivery() == Delivery::NotDelivered;
}

class LoadRig::Actor final : public TargetActor {
 public:
  explicit Actor(LoadRig& rig) : rig_(rig) {}

 private:
  Task<> serial(SerialCall call) override { return rig_.handle(std::move(call)); }
  Task<> reentrant(ReentrantCall call) override { return rig_.handle(std::move(call)); }

  LoadRig& rig_;
};

LoadRig::LoadRig(const SimulationOptions& options, const Options& serverOptions)
    : simulation(options), server(serverOptions, simulation.environment("server")) {
  for (const char* name : {"first", "second"}) server.publish(name, server.spawn<Actor>(*this));
  server.listen("*:7000");
}

// Handlers and callbacks that are still waiting run as their nodes go, and must then touch nothing.
LoadRig::~LoadRig() {
  leaving_ = true;
  clients_.clear();
}

std::string LoadRig::hostOf(size_t client) { return concat("client", client); }

size_t LoadRig::addClient(const Options& options) {
  const size_t number = clients_.size();
  Client& client = clients_.emplace_back();
  client.node = std::make_unique<Node>(options, simulation.environment(hostOf(number)));
  return number;
}

void LoadRig::connectClients(size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const size_t client = addClient();
    clients_[client].actors[0] = node(client).connect<Target>("server:7000/first");
    clients_[client].actors[0].reentrantRequest().send().wait().value();
    clients_[client].connected = true;
  }
  simulation.runFor(1ms);
}

Outcome& LoadRig::send(size_t client, const Demand& demand) { return dispatch(client, demand, nullptr); }

Outcome& LoadRig::dispatch(size_t client, const Demand& demand, std::function<void()> done) {
  Ref<Target>& actor = clients_[client].actors[demand.aside ? 1 : 0];
  if (!actor) actor = node(client).connect<Target>(demand.aside ? "server:7000/second" : "server:7000/first");
  if (demand.paramBytes > kSmallCallBytes) distrust(client);
  Outcome& outcome = outcomes.emplace_back(Outcome{outcomes.size() + 1, client, demand, now()});
  auto request = demand.reentrant ? actor.reentrantRequest() : actor.serialRequest();
  request.setId(outcome.id);
  if (demand.paramBytes > 0) request.initData(demand.paramBytes);
  ++open_;
  outcome.pending = request.timeout(demand.timeout).send();
  // A task awaits it, since `then` would leave nothing to cancel.
  const auto follow = [](LoadRig& rig, Outcome& followed) -> Task<> {
    const Status status = (co_await followed.pending).status();
    if (!rig.leaving_) rig.onEnd(followed, status);
  };
  node(client).start(follow(*this, outcome)).then([this, done = std::move(done)](const Status&) {
    if (done && !leaving_) done();
  });
  return outcome;
}

void LoadRig::cancel(Outcome& outcome) {
  if (outcome.ending || outcome.cancelledAt) return;
  outcome.cancelledAt = now();
  outcome.pending.cancel();
}

void LoadRig::offer(double perSecond, Duration duration, const std::function<Demand()>& demand) {
  const auto longestGapNanoseconds = static_cast<uint64_t>(2e9 / perSecond);
  for (const TimePoint end = now() + duration; now() < end;) {
    send(outcomes.size() % clients_.size(), demand());
    simulation.runFor(Duration(simulation.random(longestGapNanoseconds)));
  }
}

void LoadRig::keepBusy(size_t client, size_t count, const Demand& demand, TimePoint until) {
  for (size_t i = 0; i < count && now() < until; ++i)
    dispatch(client, demand, [this, client, demand, until] { keepBusy(client, 1, demand, until); });
}

void LoadRig::runFor(Duration duration) {
  for (const TimePoint end = now() + duration; now() < end; checkMemory())
    simulation.runFor(std::min<Duration>(end - now(), 5ms));
}

void LoadRig::awaitEndings() {
  while (!simulation.runUntil([this] { return open_ == 0; }, 5ms)) checkMemory();
}

std::string LoadRig::finish() {
  awaitEndings();
  simulation.heal();
  const auto atRest = [this] {
    const Gauges gauges = server.gauges();
    return gauges.incomingCalls + gauges.openTransfers + gauges.memoryBytes == 0;
  };
  require(simulation.runUntil(atRest, 5s), "the server still holds calls or memory at rest");
  const Duration turn = simulation.longestTurn("server");
  require(turn <= kTurnTime + longestHandler_,
          concat("a turn took ", formatDuration(turn), ", and the longest handler ",
                 formatDuration(longestHandler_)));
  return breach_;
}

size_t LoadRig::count(const std::function<bool(const Outcome&)>& matches) const {
  return std::ranges::count_if(outcomes, matches);
}

void LoadRig::onEnd(Outcome& outcome, const Status& status) {
  --open_;
  outcome.ending = status;
  outcome.endedAt = now();
  if (status) return require(outcome.startedAt.has_value(), outcome, "succeeded without running");
  const Error& error = status.error();
  require(error.delivery() != Delivery::NotDelivered || !outcome.startedAt, outcome,
          "ran, but its caller was told that it was not delivered");
  const bool explained = error.code() == ErrorCode::Overloaded ||
                         (error.code() == ErrorCode::Cancelled && outcome.cancelledAt) ||
                         (error.code() == ErrorCode::DeadlineExceeded &&
                          outcome.latency() + timeToBeRead() >= outcome.demand.timeout);
  if (!clients_[outcome.client].prompt) return;
  if (!explained) require(false, outcome, concat("failed for no reason: ", error.message()));
  require(outcome.latency() <= outcome.demand.timeout + kTimerSlack, outcome, "ended after its deadline");
}

Task<> LoadRig::handle(Call<Cargo, Cargo> call) {
  if (call.params().getId() == 0) co_return;
  Outcome& outcome = outcomes.at(call.params().getId() - 1);
  const Demand demand = outcome.demand;
  const TimePoint deadline = call.deadline();
  checkStart(outcome, deadline);
  checkMemory();

  longestHandler_ = std::max(longestHandler_, demand.compute);
  simulation.spend(demand.compute);
  require(call.deadline() == deadline, outcome, "had a deadline that moved while its handler ran");
  require(now() <= deadline || call.cancelled(), outcome, "was not cancelled() after its deadline");
  if (demand.sleep > 0s) {
    const Status slept = co_await errand::sleep(demand.sleep);
    if (!slept) co_return call.fail(slept.error());
    require(call.deadline() == deadline, outcome, "had a deadline that moved while its handler awaited");
  }
  if (demand.resultBytes > 0) call.results().initData(demand.resultBytes);
}

void LoadRig::checkStart(Outcome& outcome, TimePoint deadline) {
  Client& client = clients_[outcome.client];
  require(!std::exchange(outcome.startedAt, now()), outcome, "ran twice");
  const uint64_t previous = std::exchange(client.lastStarted[outcome.demand.aside ? 1 : 0], outcome.id);
  require(previous < outcome.id, outcome, "started out of order");
  require(
      !outcome.ending || outcome.ending->ok() || outcome.ending->error().delivery() != Delivery::NotDelivered,
      outcome, "ran after its caller was told that it was not delivered");
  require(now() <= deadline, outcome, "started after the deadline that its handler saw");
  if (client.prompt) {
    const TimePoint latest = outcome.sentAt + outcome.demand.timeout + timeToBeRead();
    if (now() > latest) require(false, outcome, concat("started ", formatDuration(now() - latest), " late"));
    if (deadline > latest)
      require(false, outcome, concat("had a deadline ", formatDuration(deadline - latest), " too late"));
    require(!outcome.cancelledAt || now() <= *outcome.cancelledAt + timeToBeRead(), outcome,
            "started long after it was cancelled");
  }
  if (outcome.demand.aside) return;
  if (client.prompt && client.connected) checkFairness(outcome, previous);
  starts_.push_back({outcome.client, now()});
  client.startsSeen = starts_.size();
}

// While it was the first of its connection, each other connection may have had one turn.
void LoadRig::checkFairness(const Outcome& outcome, uint64_t previous) {
  // A call before it that did not run may still have used up a turn.
  TimePoint first = outcome.sentAt;
  for (uint64_t id = previous + 1; id < outcome.id; ++id) {
    const Outcome& unrun = outcomes[id - 1];
    if (unrun.client == outcome.client && !unrun.demand.aside)
      first = std::max(first, unrun.ending ? unrun.endedAt : now());
  }
  const TimePoint read = first + timeToBeRead();
  std::map<size_t, int> turns;
  for (size_t i = starts_.size(); i-- > clients_[outcome.client].startsSeen && starts_[i].time > read;) {
    if (++turns[starts_[i].client] > 2)
      return require(false, outcome, concat("waited while ", hostOf(starts_[i].client), " had three turns"));
  }
}

void LoadRig::checkMemory() {
  peakMemoryBytes = std::max(peakMemoryBytes, server.gauges().memoryBytes);
  if (peakMemoryBytes > server.options().maxMemoryBytes)
    require(false, concat("the server held ", peakMemoryBytes, " bytes, which is past maxMemoryBytes"));
}

void LoadRig::require(bool kept, std::string_view breach) {
  if (!kept && breach_.empty()) breach_ = breach;
}

void LoadRig::require(bool kept, const Outcome& outcome, std::string_view breach) {
  if (!kept) require(false, concat("call ", outcome.id, " of ", hostOf(outcome.client), " ", breach));
}

}  // namespace workload
