#pragma once

#include <errand/transport/sim/simulation.h>

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <vector>

namespace errand::detail::sim {

class Listener;
class Process;
class Terminal;

using Action = std::function<void()>;

enum Direction : uint8_t { kReading, kSending };

/// A limit on the speed of each connection of a host, in one direction.
struct Throttle {
  TimePoint until{};
  uint64_t bytesPerSecond = 0;
};

struct Host {
  std::string name;
  uint32_t index = 0;
  bool crashed = false;
  bool powered = true;
  TimePoint stalledUntil;
  std::array<Throttle, 2> throttles{};  // By Direction.
  Duration longestTurn{};
  uint16_t lastPort = 0;
  std::map<std::string, std::weak_ptr<Listener>> listeners;
  std::vector<std::weak_ptr<Process>> processes;
  Simulation::Boot boot;
  std::shared_ptr<void> booted;
};

/// One direction between two hosts.
struct Route {
  Host& from;
  Host& to;
  TimePoint cutUntil{};
  std::deque<Action> held{};
};

/// One direction of one connection. Packets arrive in the order sent.
struct Wire {
  Route* route = nullptr;
  TimePoint lastArrival{};
};

/// The clock, the queue of events, the dice and the routes.
class World : Immovable {
 public:
  explicit World(SimulationOptions options);

  const SimulationOptions& options() const { return options_; }
  /// The time of the current event. A process that has spent time is ahead of it.
  TimePoint now() const { return now_; }
  /// The time as the code that is running sees it, which is ahead if that code has spent time.
  TimePoint callerTime() const { return std::max(now_, callerTime_); }
  void advanceCallerTime(TimePoint time);
  /// The one whose handler, task or callback is running, or null.
  Process* processInTurn();

  uint64_t random();
  uint64_t below(uint64_t bound) { return random() % bound; }
  /// Up to `most`, with each order of magnitude about as likely as the next.
  Duration someTime(Duration most);
  /// Counts the fault if it strikes.
  bool strikes(Fault fault, double chance);

  /// Events of one moment run in the order scheduled.
  void at(TimePoint time, Action action);
  /// Runs the next event or, if none is due by `limit`, moves the clock there and returns false. Throws if
  /// that would never return, or past the time limit.
  bool step(TimePoint limit);
  bool stepping() const { return depth_ > 0; }
  /// Has a process that its own host drove, and did not arm, looked at by the next step.
  void lookAfter(std::weak_ptr<Process> process) { unattended_.push_back(std::move(process)); }
  /// Drops every event, now and from now on.
  void end();

  Host* findHost(std::string_view name);
  Host& addHost(std::string_view name);
  std::deque<Host>& hosts() { return hosts_; }
  Route& route(Host& from, Host& to);
  /// The packet leaves now, or at `departure` if that is later.
  void carry(Wire& wire, Action arrive, TimePoint departure = {});
  /// Delivers what was held on routes that are open again.
  void release();
  void mendRoutes();

  /// Returns its number.
  uint64_t enrol(const std::shared_ptr<Terminal>& terminal);
  void forget(uint64_t terminal) { terminals_.erase(terminal); }
  std::shared_ptr<Terminal> terminal(uint64_t number) const;
  std::vector<std::shared_ptr<Terminal>> terminals() const;

  /// Adds an event to the trace.
  void note(const Host& host, std::string_view what, uint64_t number = 0, Bytes bytes = {});
  uint64_t traceHash() const { return hash_; }

  Faults faults;
  std::array<uint64_t, kFaultKinds> counts{};
  size_t openResources = 0;
  /// The process to which the current event is giving a turn, or null.
  Process* driven = nullptr;

 private:
  struct Event {
    TimePoint time;
    uint64_t order;
    Action action;
    bool operator<(const Event& other) const {
      return time != other.time ? time > other.time : order > other.order;
    }
  };

  bool isOpen(const Route& route) const { return route.cutUntil <= now_ && route.to.powered; }
  void checkTimeLimit(TimePoint time) const;
  void mix(uint64_t word);

  const SimulationOptions options_;
  const TimePoint start_;
  TimePoint now_;
  TimePoint callerTime_;
  uint64_t dice_;
  uint64_t hash_ = 0;
  uint64_t scheduled_ = 0;
  uint64_t lastTerminal_ = 0;
  int depth_ = 0;
  bool ended_ = false;
  std::deque<Host> hosts_;
  std::map<std::string, Host*, std::less<>> hostsByName_;
  std::map<uint64_t, std::weak_ptr<Terminal>> terminals_;
  std::vector<std::weak_ptr<Process>> unattended_;
  std::map<std::pair<uint32_t, uint32_t>, Route> routes_;
  std::vector<Event> events_;  // A heap.
};

/// Counts among the open resources for as long as it exists.
class Resource : Immovable {
 public:
  explicit Resource(World& world) : world_(world) { ++world_.openResources; }
  ~Resource() { --world_.openResources; }

 private:
  World& world_;
};

}  // namespace errand::detail::sim
