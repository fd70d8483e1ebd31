#include <errand/transport/sim/world.h>

#include <errand/transport/base/codec.h>
#include <errand/transport/base/text.h>
#include <errand/transport/sim/process.h>

#include <algorithm>

namespace errand::detail::sim {

World::World(SimulationOptions options)
    : options_(std::move(options)), start_(std::chrono::hours(1)), now_(start_), dice_(options_.seed) {
  // Neighbouring seeds must not give overlapping sequences.
  dice_ = random();
}

// SplitMix64. The standard distributions differ between libraries, and a seed must not.
uint64_t World::random() {
  uint64_t word = dice_ += 0x9e3779b97f4a7c15;
  word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
  word = (word ^ word >> 27) * 0x94d049bb133111eb;
  return word ^ word >> 31;
}

Duration World::someTime(Duration most) {
  const uint64_t scale = static_cast<uint64_t>(most.count()) >> below(8);
  return Duration(scale - below(scale / 2 + 1));
}

bool World::strikes(Fault fault, double chance) {
  if (chance == 0 || static_cast<double>(random() >> 11) * 0x1p-53 >= chance) return false;
  ++counts[static_cast<size_t>(fault)];
  return true;
}

void World::at(TimePoint time, Action action) {
  if (ended_ || time == kNever) return;
  events_.push_back({std::max(time, now_), ++scheduled_, std::move(action)});
  std::push_heap(events_.begin(), events_.end());
}

void World::checkTimeLimit(TimePoint time) const {
  if (time - start_ <= options_.timeLimit) return;
  raise(Error(ErrorCode::Deadlock,
              concat("the simulation with seed ", options_.seed, " is still waiting at its timeLimit (",
                     formatDuration(options_.timeLimit), ")")));
}

void World::advanceCallerTime(TimePoint time) {
  checkTimeLimit(time);
  callerTime_ = time;
}

Process* World::processInTurn() {
  if (driven != nullptr && driven->runsUserCode()) return driven;
  for (const Host& host : hosts_) {
    for (const auto& weak : host.processes) {
      if (const auto process = weak.lock(); process && process->runsUserCode()) return process.get();
    }
  }
  return nullptr;
}

bool World::step(TimePoint limit) {
  if (ended_) raiseMisuse("the simulation has been destroyed");
  for (const auto& unattended : std::exchange(unattended_, {})) {
    if (const auto process = unattended.lock()) process->attend();
  }
  const bool due = !events_.empty() && events_.front().time <= limit;
  const TimePoint time = due ? events_.front().time : std::max(limit, now_);
  if (time == kNever) {
    raise(Error(ErrorCode::Deadlock,
                concat("the simulation can make no progress: after ", formatDuration(now_ - start_),
                       " with seed ", options_.seed, ", no packet or timer is left to end the wait")));
  }
  checkTimeLimit(time);
  now_ = time;
  if (!due) return false;
  std::pop_heap(events_.begin(), events_.end());
  const Action action = std::move(events_.back().action);
  events_.pop_back();
  // The event is no part of the code that is waiting for it.
  struct Scope {
    World& world;
    TimePoint callerTime;
    Process* driven;
    ~Scope() {
      --world.depth_;
      world.callerTime_ = callerTime;
      world.driven = driven;
    }
  } scope{*this, std::exchange(callerTime_, {}), std::exchange(driven, nullptr)};
  ++depth_;
  action();
  return true;
}

void World::end() {
  ended_ = true;
  std::exchange(events_, {}).clear();
  for (auto& [hosts, route] : routes_) std::exchange(route.held, {}).clear();
}

Host* World::findHost(std::string_view name) {
  const auto found = hostsByName_.find(lowerCase(name));
  return found == hostsByName_.end() ? nullptr : found->second;
}

Host& World::addHost(std::string_view name) {
  if (Host* host = findHost(name)) return *host;
  Host& host = hosts_.emplace_back();
  host.name = name;
  host.index = static_cast<uint32_t>(hosts_.size());
  return *(hostsByName_[lowerCase(name)] = &host);
}

Route& World::route(Host& from, Host& to) {
  return routes_.try_emplace({from.index, to.index}, Route{from, to}).first->second;
}

void World::carry(Wire& wire, Action arrive, TimePoint departure) {
  Duration flight = options_.latency + Duration(below(options_.latency.count() / 2 + 1));
  if (strikes(Fault::Delay, faults.delay)) flight += someTime(faults.maxDelay);
  wire.lastArrival = std::max(wire.lastArrival, after(std::max(now_, departure), flight));
  at(wire.lastArrival, [this, route = wire.route, arrive = std::move(arrive)]() mutable {
    if (route->held.empty() && isOpen(*route)) return arrive();
    route->held.push_back(std::move(arrive));
  });
}

void World::release() {
  for (auto& [hosts, route] : routes_) {
    if (route.held.empty() || !isOpen(route)) continue;
    for (const Action& arrive : std::exchange(route.held, {})) arrive();
  }
}

void World::mendRoutes() {
  for (auto& [hosts, route] : routes_) route.cutUntil = {};
  release();
}

uint64_t World::enrol(const std::shared_ptr<Terminal>& terminal) {
  terminals_[++lastTerminal_] = terminal;
  return lastTerminal_;
}

std::shared_ptr<Terminal> World::terminal(uint64_t number) const {
  const auto found = terminals_.find(number);
  return found == terminals_.end() ? nullptr : found->second.lock();
}

std::vector<std::shared_ptr<Terminal>> World::terminals() const {
  std::vector<std::shared_ptr<Terminal>> all;
  all.reserve(terminals_.size());
  for (const auto& [number, terminal] : terminals_) all.push_back(terminal.lock());
  return all;
}

void World::mix(uint64_t word) { hash_ = (std::rotl(hash_, 23) ^ word) * 0x9e3779b97f4a7c15; }

void World::note(const Host& host, std::string_view what, uint64_t number, Bytes bytes) {
  mix(now_.time_since_epoch().count());
  mix(uint64_t{host.index} << 32 | what.size());
  mix(number);
  const std::byte* at = bytes.data();
  for (size_t left = bytes.size(); left > 0;) {
    uint64_t word = 0;
    const size_t part = left < 8 ? left : 8;
    part == 8 ? std::memcpy(&word, at, 8) : std::memcpy(&word, at, part);
    mix(word);
    at += part;
    left -= part;
  }
  if (!options_.trace) return;
  options_.trace(concat((now_ - start_).count() / 1000, "us ", host.name, " ", what,
                        number == 0 ? "" : concat(" #", number),
                        bytes.empty() ? "" : concat(" (", bytes.size(), " B)")));
}

}  // namespace errand::detail::sim
