#include "activity.h"

#include <cstdio>

namespace workload {

using namespace errand;

namespace {

struct Kind {
  std::unique_ptr<Activity> (*make)(Run&);
  uint64_t weight;
};
constexpr Kind kKinds[] = {
    {makeCalls, 40},     {makeActiveMessages, 25}, {makeTags, 25},    {makeReferences, 14},
    {makePipelines, 6},  {makeStreams, 5},         {makeChains, 10},  {makeSupervision, 12},
    {makeBalancing, 10}, {makeRemoteMemory, 16},   {makeClosings, 3}, {makeShutdowns, 2},
};

size_t hostIndex(std::string_view name) { return name.back() - '0'; }

}  // namespace

Run::Run(uint64_t seed, Coverage& coverage, bool tracing)
    : settings_(seed),
      coverage_(coverage),
      tracing_(tracing),
      hosts_(settings_.options.size()),
      simulation_(simulationOptions()),
      start_(simulation_.now()) {
  for (const Kind& kind : kKinds) {
    activities_.push_back(kind.make(*this));
    lots_.insert(lots_.end(), kind.weight * (oneIn(3) ? 1 : 4), activities_.back().get());
  }
}

Run::~Run() = default;

SimulationOptions Run::simulationOptions() {
  SimulationOptions options = settings_.simulation;
  options.onOutage = [this](const Outage& outage) { onOutage(outage); };
  if (tracing_) options.trace = [](std::string_view line) { std::puts(std::string(line).c_str()); };
  return options;
}

Options Run::optionsOf(size_t host) {
  Options options = settings_.options[host];
  options.log = [this, host](LogLevel, std::string_view message) {
    trace(concat(hostName(host), " logs: ", message));
    if (message.find("protocol") != message.npos) fail(concat(hostName(host), " logged: ", message));
    if (message.find("over verbs") != message.npos) cover("connection over RDMA");
    if (message.find("over tcp; verbs") != message.npos) cover("fallback from RDMA");
  };
  return options;
}

std::vector<std::string> Run::goals() const {
  std::vector<std::string> goals = {"chunks placed",      "chunks staged",
                                    "buffers borrowed",   "connection over RDMA",
                                    "fallback from RDMA", "a peer fell silent while it was awaited"};
  for (size_t fault = 0; fault < detail::sim::kFaultKinds; ++fault)
    goals.push_back(concat("fault: ", toString(static_cast<Fault>(fault))));
  for (const Delivery delivery : {Delivery::NotDelivered, Delivery::Unknown, Delivery::Delivered})
    goals.push_back(concat("delivery: ", toString(delivery)));
  for (const char* protocol : {"short", "bcopy", "zcopy", "fragments", "rendezvous"}) {
    for (const char* link : {" with RDMA", " on streams"}) goals.push_back(concat(protocol, link));
  }
  for (const auto& activity : activities_) {
    for (std::string& goal : activity->goals()) goals.push_back(std::move(goal));
  }
  return goals;
}

std::string Run::play() {
  try {
    for (size_t host = 0; host < hosts(); ++host)
      simulation_.addHost(hostName(host), [this, host] { return boot(host); });
    actUnderFaults();
    if (breach_.empty()) heal();
    if (breach_.empty()) stop();
  } catch (const std::exception& exception) {
    fail(concat("an exception escaped: ", exception.what()));
  }
  return breach_;
}

std::shared_ptr<void> Run::boot(size_t host) {
  if (stopped_) return nullptr;
  const auto machine = std::make_shared<Machine>(*this, host, ++boots_);
  for (const auto& activity : activities_) activity->onBoot(*machine);
  return machine;
}

void Run::noteStall(size_t host, Duration duration) {
  hosts_[host].stalledTime += duration;
  hosts_[host].stalledUntil = std::max(hosts_[host].stalledUntil, simulation_.now() + duration);
}

// To its own calls, a host that is busy is as good as stalled.
void Run::compute(size_t host, Duration duration) {
  noteStall(host, duration);
  simulation_.spend(duration);
}

void Run::onOutage(const Outage& outage) {
  const size_t host = hostIndex(outage.host);
  if (outage.fault == Fault::Stall) noteStall(host, outage.duration);
  // A slow reader hears a dead peer's last words late, and takes them for a sign of life.
  if (outage.fault == Fault::SlowReader) ledger_.excuseLateNotice(host);
  // Healing waits for these, so each lasts as long as it says.
  const bool longEnough = outage.duration > kTimeToNoticeDeath;
  if (longEnough) outagesEnd_ = std::max(outagesEnd_, simulation_.now() + kTimeToNoticeDeath);
  const bool forGood = outage.fault == Fault::Crash;
  if (outage.fault == Fault::SlowReader)
    slowReadsEnd_ = std::max(slowReadsEnd_, simulation_.now() + outage.duration);
  if (outage.fault == Fault::Partition && longEnough && simulation_.now() >= slowReadsEnd_) {
    ledger_.expectDeathNoticed(host, hostIndex(outage.otherHost), forGood);
    ledger_.expectDeathNoticed(hostIndex(outage.otherHost), host, forGood);
  }
  if (outage.fault == Fault::Partition)
    partitionsEnd_ = std::max(partitionsEnd_, simulation_.now() + outage.duration);
  // A host's last words may wait behind a partition, and count as a sign of life when it ends.
  if (simulation_.now() < std::max(partitionsEnd_, slowReadsEnd_)) return;
  for (size_t caller = 0; caller < hosts(); ++caller) {
    if (caller != host && (forGood || (outage.fault == Fault::Stall && longEnough)))
      ledger_.expectDeathNoticed(caller, host, forGood);
  }
}

void Run::actUnderFaults() {
  simulation_.setFaults(settings_.faults);
  for (int action = 0; action < settings_.actions && breach_.empty(); ++action) {
    const size_t host = below(hosts());
    if (isAwake(host)) lots_[below(lots_.size())]->act(*hosts_[host].machine);
    if (!oneIn(4)) simulation_.runFor(someTime(settings_.pace));
  }
}

void Run::heal() {
  simulation_.setFaults({});
  simulation_.runFor(std::max(outagesEnd_ - simulation_.now(), Duration(0)));
  trace("healing");
  healed_ = true;
  simulation_.heal();
  quiesce();
  // Keepalive finds the connections that a crash left half open.
  simulation_.runFor(130s);
  quiesce();

  trace("probing");
  for (const auto& activity : activities_) {
    for (size_t pair = 0; pair < hosts() * hosts() && breach_.empty(); ++pair) {
      activity->probe(*hosts_[pair / hosts()].machine, pair % hosts());
      awaitEndings();
    }
  }
  simulation_.runFor(1s);
  for (const auto& activity : activities_) activity->check();
  checkAtRest(*this);
}

// Letting go of one thing may let another come, so it takes rounds.
void Run::quiesce() {
  for (int round = 0, quietRounds = 0; round < 100 && quietRounds < 4; ++round) {
    simulation_.runFor(75ms);
    for (const Host& host : hosts_) {
      for (const auto& activity : activities_) activity->quiesce(*host.machine);
    }
    simulation_.runFor(75ms);
    quietRounds = ledger_.allEnded() ? quietRounds + 1 : 0;
  }
  ledger_.requireAllEnded();
}

void Run::awaitEndings() {
  if (!simulation_.runUntil([this] { return ledger_.allEnded(); }, 10s)) ledger_.requireAllEnded();
}

void Run::stop() {
  for (size_t fault = 0; fault < detail::sim::kFaultKinds; ++fault)
    cover(concat("fault: ", toString(static_cast<Fault>(fault))),
          simulation_.count(static_cast<Fault>(fault)));
  stopped_ = true;
  for (size_t host = 0; host < hosts(); ++host) simulation_.restart(hostName(host));
  simulation_.runFor(1s);
  require(simulation_.openResources() == 0,
          concat(simulation_.openResources(), " nodes, links or exposures outlived every handle"));
  for (Loan& loan : loans_) require(loan.untouched(), "memory was written outside a loan, or after its end");
}

Duration Run::stallLeft(size_t host) const {
  return std::max(hosts_[host].stalledUntil - simulation_.now(), Duration(0));
}

bool Run::isAwake(size_t host) const {
  const Host& known = hosts_[host];
  return known.machine != nullptr && !known.machine->leaving &&
         (healed_ || known.stalledUntil <= simulation_.now());
}

size_t Run::someSize() {
  const size_t most = settings_.maxSizeBytes;
  if (oneIn(3)) return below(100);
  if (oneIn(2)) return below((most >> below(4)) + 1);
  constexpr size_t kEdges[] = {128,  256,     512,      1 << 10,  2 << 10, 4 << 10,
                               8000, 8 << 10, 16 << 10, 32 << 10, 64 << 10};
  const size_t edge = kEdges[below(std::size(kEdges))];
  return (edge < most ? edge : 256) + 8 - below(oneIn(2) ? 16 : 128);
}

Duration Run::someTime(Duration most) { return Duration(below((most.count() >> below(6)) + 1)); }

void Run::fail(std::string breach) {
  trace(concat("BROKEN: ", breach));
  if (breach_.empty()) breach_ = std::move(breach);
}

void Run::cover(std::string_view what, uint64_t times) {
  const auto found = coverage_.find(what);
  (found != coverage_.end() ? found->second : coverage_[std::string(what)]) += times;
}

void Run::trace(std::string_view line) const {
  if (tracing_) std::puts(concat((simulation_.now() - start_).count() / 1000, "us ", line).c_str());
}

}  // namespace workload
