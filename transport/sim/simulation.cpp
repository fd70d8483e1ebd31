#include <errand/transport/sim/simulation.h>

#include <errand/transport/base/text.h>
#include <errand/transport/sim/chaos.h>
#include <errand/transport/sim/process.h>

namespace errand {
namespace {

using namespace detail;

sim::Host& existing(sim::World& world, std::string_view name) {
  if (sim::Host* host = world.findHost(name)) return *host;
  throw Exception(ErrorCode::NotFound, concat("the simulation has no host \"", printable(name), "\""));
}

sim::Host& mention(sim::World& world, std::string_view name) {
  if (const auto address = Address::parsePeer(Address{std::string(name), 1}.toString());
      !address || address->host != name) {
    throw Exception(ErrorCode::InvalidArgument, concat("bad host name \"", printable(name), "\""));
  }
  return world.addHost(name);
}

Duration checked(Duration duration) {
  if (duration < Duration(0)) raiseMisuse("a simulation cannot go back in time: the duration is negative");
  return duration;
}

}  // namespace

std::string_view toString(Fault fault) {
  constexpr std::string_view kNames[detail::sim::kFaultKinds] = {
      "delay",     "short read", "short write", "no room",     "stall",      "reset",
      "partition", "crash",      "restart",     "slow reader", "slow sender"};
  return kNames[static_cast<size_t>(fault)];
}

Simulation::Simulation(SimulationOptions options) {
  if (checked(options.latency) > std::chrono::hours(1)) raiseMisuse("latency must be an hour at most");
  if (options.streamBufferBytes == 0 || options.rdmaQueueFrames == 0)
    raiseMisuse("streamBufferBytes and rdmaQueueFrames must be at least 1");
  world_ = std::make_shared<sim::World>(std::move(options));
  chaos_ = std::make_unique<sim::Chaos>(*world_);
}

Simulation::~Simulation() {
  for (size_t i = world_->hosts().size(); i-- > 0;) {
    std::exchange(world_->hosts()[i].booted, nullptr).reset();
    world_->hosts()[i].boot = nullptr;
  }
  world_->end();
}

Simulation::Environment Simulation::environment(std::string_view host) {
  return sim::makeEnvironment(world_, mention(*world_, host));
}

void Simulation::addHost(std::string_view name, Boot boot) {
  sim::Host& host = mention(*world_, name);
  if (!boot || host.boot) raiseMisuse("a host needs one Boot, and can be added once");
  host.boot = std::move(boot);
  host.booted = host.boot();
}

TimePoint Simulation::now() const { return world_->callerTime(); }

void Simulation::spend(SaturatingDuration duration) {
  if (checked(duration) > world_->options().timeLimit)
    raiseMisuse("spend() is given more than the timeLimit");
  sim::Process* process = world_->processInTurn();
  if (process == nullptr) raiseMisuse("spend() is for the handlers, tasks and callbacks of a simulated node");
  process->spend(duration);
}

uint64_t Simulation::random(uint64_t bound) {
  if (bound == 0) raiseMisuse("there is no number below 0");
  return world_->below(bound);
}

void Simulation::after(SaturatingDuration wait, std::function<void()> action) {
  world_->at(detail::after(now(), checked(wait)), std::move(action));
}

void Simulation::runFor(SaturatingDuration duration) {
  runUntil([] { return false; }, duration);
}

bool Simulation::runUntil(const std::function<bool()>& done, SaturatingDuration timeout) {
  for (const TimePoint limit = detail::after(now(), checked(timeout)); !done();) {
    if (!world_->step(limit)) return done();
  }
  return true;
}

void Simulation::setFaults(const Faults& faults) { chaos_->setFaults(faults); }

void Simulation::stall(std::string_view host, SaturatingDuration duration) {
  chaos_->stall(existing(*world_, host), checked(duration));
}

void Simulation::slowReads(std::string_view host, uint64_t bytesPerSecond, SaturatingDuration duration) {
  chaos_->slowDown(existing(*world_, host), sim::kReading, bytesPerSecond, checked(duration));
}

void Simulation::slowSends(std::string_view host, uint64_t bytesPerSecond, SaturatingDuration duration) {
  chaos_->slowDown(existing(*world_, host), sim::kSending, bytesPerSecond, checked(duration));
}

void Simulation::reset(std::string_view host, std::string_view otherHost) {
  chaos_->reset(existing(*world_, host), existing(*world_, otherHost));
}

void Simulation::partition(std::string_view host, std::string_view otherHost, SaturatingDuration duration) {
  chaos_->partition(existing(*world_, host), existing(*world_, otherHost), checked(duration));
}

void Simulation::crash(std::string_view host, Crash how) { chaos_->crash(existing(*world_, host), how); }
void Simulation::restart(std::string_view host) { chaos_->restart(existing(*world_, host)); }
void Simulation::heal() { chaos_->heal(); }
uint64_t Simulation::count(Fault fault) const { return world_->counts.at(static_cast<size_t>(fault)); }
Duration Simulation::longestTurn(std::string_view host) const { return existing(*world_, host).longestTurn; }
uint64_t Simulation::traceHash() const { return world_->traceHash(); }
size_t Simulation::openResources() const { return world_->openResources; }

}  // namespace errand
