#include <errand/transport/sim/chaos.h>

#include <errand/transport/sim/terminal.h>

#include <algorithm>

namespace errand::detail::sim {
namespace {

void check(bool sound, const char* message) {
  if (!sound) raiseMisuse(message);
}

}  // namespace

void Chaos::setFaults(const Faults& faults) {
  for (const double chance : {faults.delay, faults.shortIo, faults.noRoom})
    check(chance >= 0 && chance <= 1, "Faults: delay, shortIo and noRoom are chances from 0 to 1");
  const std::pair<Fault, double> rates[] = {
      {Fault::Stall, faults.stallsPerSecond},           {Fault::Reset, faults.resetsPerSecond},
      {Fault::Partition, faults.partitionsPerSecond},   {Fault::Crash, faults.crashesPerSecond},
      {Fault::SlowReader, faults.slowReadersPerSecond}, {Fault::SlowSender, faults.slowSendersPerSecond}};
  for (const auto& [fault, perSecond] : rates)
    check(perSecond >= 0 && perSecond <= 1e6, "Faults: a rate is from 0 to a million per second");
  for (const Duration most : {faults.maxDelay, faults.maxOutage})
    check(most > Duration(0) && most != kForever, "Faults: maxDelay and maxOutage are positive and finite");
  world_.faults = faults;
  ++era_;
  for (const auto& [fault, perSecond] : rates) {
    if (perSecond > 0) scheduleNext(fault, perSecond);
  }
}

void Chaos::scheduleNext(Fault fault, double perSecond) {
  const Duration wait(1 + world_.below(static_cast<uint64_t>(std::min(2e9 / perSecond, 1e18))));
  world_.at(after(world_.now(), wait), [this, fault, perSecond, era = era_] {
    if (era != era_) return;
    scheduleNext(fault, perSecond);
    if (!world_.hosts().empty()) strike(fault);
  });
}

void Chaos::strike(Fault fault) {
  Host& host = world_.hosts()[world_.below(world_.hosts().size())];
  Host& other = world_.hosts()[world_.below(world_.hosts().size())];
  const Duration duration = world_.someTime(world_.faults.maxOutage);
  if (fault == Fault::Stall) stall(host, duration);
  if (fault == Fault::SlowReader || fault == Fault::SlowSender)
    slowDown(host, fault == Fault::SlowReader ? kReading : kSending, uint64_t{1000} << world_.below(11),
             duration);
  if (fault == Fault::Reset) reset(host, other);
  if (fault == Fault::Partition && &host != &other) partition(host, other, duration);
  if (fault != Fault::Crash || !host.boot || host.crashed) return;
  crash(host, world_.below(2) == 0 ? Simulation::Crash::Process : Simulation::Crash::Power);
  world_.at(after(world_.now(), duration), [this, &host] {
    if (host.crashed) restart(host);
  });
}

void Chaos::report(Fault fault, const Host& host, const Host* other, Duration duration) {
  ++world_.counts[static_cast<size_t>(fault)];
  world_.note(host, toString(fault), other != nullptr ? other->index : 0);
  if (const auto& onOutage = world_.options().onOutage)
    onOutage({fault, host.name, other != nullptr ? other->name : std::string_view(), duration});
}

void Chaos::stall(Host& host, Duration duration) {
  report(Fault::Stall, host, nullptr, duration);
  host.stalledUntil = std::max(host.stalledUntil, after(world_.now(), duration));
}

void Chaos::slowDown(Host& host, Direction direction, uint64_t bytesPerSecond, Duration duration) {
  check(bytesPerSecond > 0, "a slow host moves at least one byte a second; stall() stops it altogether");
  report(direction == kReading ? Fault::SlowReader : Fault::SlowSender, host, nullptr, duration);
  const TimePoint until = after(world_.now(), duration);
  host.throttles[direction] = {until, bytesPerSecond};
  // This spell may end before a pause that an earlier one began.
  world_.at(until, [this, &host] { notifyTerminals(host); });
}

void Chaos::notifyTerminals(const Host& host) {
  for (const auto& terminal : world_.terminals()) {
    if (&terminal->process().host() == &host) terminal->process().notify(*terminal);
  }
}

void Chaos::reset(Host& host, Host& other) {
  bool reported = false;
  for (const auto& terminal : world_.terminals()) {
    const Host* from = &terminal->process().host();
    const Host* to = terminal->peerHost();
    if (!terminal->working() || !((from == &host && to == &other) || (from == &other && to == &host)))
      continue;
    if (!std::exchange(reported, true)) report(Fault::Reset, host, &other);
    terminal->breakOff("reset by the network");
  }
}

void Chaos::partition(Host& host, Host& other, Duration duration) {
  report(Fault::Partition, host, &other, duration);
  const TimePoint until = after(world_.now(), duration);
  for (Route* route : {&world_.route(host, other), &world_.route(other, host)})
    route->cutUntil = std::max(route->cutUntil, until);
  world_.at(until, [this] { world_.release(); });
}

void Chaos::crash(Host& host, Simulation::Crash how) {
  if (std::exchange(host.crashed, true)) return;
  report(Fault::Crash, host);
  host.powered = how == Simulation::Crash::Process;
  for (const auto& terminal : world_.terminals()) {
    if (&terminal->process().host() != &host || !terminal->working()) continue;
    terminal->breakPeerOff(host.powered ? "reset by the peer" : "timed out",
                           host.powered ? Duration(0) : terminal->peerKeepAliveTime());
  }
  for (const auto& weak : std::exchange(host.processes, {})) {
    if (const auto process = weak.lock()) process->kill();
  }
  std::exchange(host.booted, nullptr).reset();
}

void Chaos::restart(Host& host) {
  report(Fault::Restart, host);
  std::exchange(host.booted, nullptr).reset();
  host.crashed = false;
  host.powered = true;
  host.stalledUntil = {};
  if (host.boot) host.booted = host.boot();
  world_.release();
}

void Chaos::heal() {
  setFaults({});
  // By index, since booting may add hosts.
  for (size_t i = 0; i < world_.hosts().size(); ++i) {
    Host& host = world_.hosts()[i];
    host.stalledUntil = {};
    if (const auto old = std::exchange(host.throttles, {});
        std::max(old[kReading].until, old[kSending].until) > world_.now())
      notifyTerminals(host);
    for (const auto& weak : host.processes) {
      if (const auto process = weak.lock()) process->wake();
    }
    if (host.crashed) restart(host);
  }
  world_.mendRoutes();
}

}  // namespace errand::detail::sim
