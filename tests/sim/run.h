#pragma once

#include "ledger.h"
#include "memory.h"
#include "settings.h"

#include <errand/protocols/worker.h>
#include <errand/rpc/node.h>
#include <errand/transport/base/text.h>

#include <map>
#include <typeindex>

namespace workload {

using errand::detail::concat;

class Activity;

/// Silence is counted in fifths of the timeout, from the next; and what the peer last sent may come late.
inline constexpr errand::Duration kTimeToNoticeDeath = kPeerTimeout * 7 / 5 + 40 * kMaxDelay;

/// Timers tick every 66 microseconds, and a node takes a moment to wake.
inline constexpr errand::Duration kTimerSlack = 1ms;

/// How many times each noteworthy thing has happened.
using Coverage = std::map<std::string, uint64_t, std::less<>>;

std::string hostName(size_t host);

/// One boot of one host.
class Machine : public std::enable_shared_from_this<Machine> {
 public:
  Machine(Run& run, size_t host, uint64_t boot);
  ~Machine();

  /// What an activity keeps for this boot, made on first use. It outlives the node.
  template <class T>
  T& state() {
    std::shared_ptr<void>& slot = states_[typeid(T)];
    if (!slot) order_.push_back(slot = std::make_shared<T>());
    return *static_cast<T*>(slot.get());
  }
  /// Runs `action` after `wait`, unless this boot has ended by then.
  void after(errand::Duration wait, std::function<void()> action);
  /// As `after`, but if the boot ends first, it runs then, once the node and the worker have gone.
  void later(errand::Duration wait, std::function<void()> action);
  /// Adds to the coverage.
  void count(const errand::Counters& counters);

  Run& run;
  const size_t host;
  /// Unique in the run, and never 0.
  const uint64_t boot;
  /// These listen on ports 7000 and 7001.
  std::unique_ptr<errand::Node> node;
  std::unique_ptr<errand::Worker> worker;
  /// It is draining or being destroyed, so it starts nothing more.
  bool leaving = false;
  /// Its calls that may be queued on references other than those of the plain calls.
  uint64_t openJobCalls = 0;

 private:
  std::map<uint64_t, std::function<void()>> owed_;
  uint64_t lastOwed_ = 0;
  std::map<std::type_index, std::shared_ptr<void>> states_;
  std::vector<std::shared_ptr<void>> order_;  // So that they go in the same order every time.
};

/// One seed: actions under faults, then healing, then the checks at rest.
class Run {
 public:
  Run(uint64_t seed, Coverage& coverage, bool tracing);
  ~Run();

  /// The first promise that was broken, or nothing.
  std::string play();
  uint64_t traceHash() const { return simulation_.traceHash() ^ hash_; }
  /// What a long series of seeds must cover.
  std::vector<std::string> goals() const;

  errand::Simulation& simulation() { return simulation_; }
  const Settings& settings() const { return settings_; }
  Ledger& ledger() { return ledger_; }
  size_t hosts() const { return hosts_.size(); }
  /// Null while the host is down.
  Machine* machine(size_t host) const { return hosts_[host].machine; }
  errand::Options optionsOf(size_t host);
  errand::Duration stalledTime(size_t host) const { return hosts_[host].stalledTime; }
  errand::Duration stallLeft(size_t host) const;
  /// Whether it is up, staying, and not stalled.
  bool isAwake(size_t host) const;
  /// Dropping an operation may cost an RDMA connection.
  bool mayDrop() const { return settings_.rough || !settings_.simulation.rdma; }
  bool healed() const { return healed_; }

  uint64_t below(uint64_t bound) { return simulation_.random(bound); }
  bool oneIn(uint64_t count) { return below(count) == 0; }
  /// Mostly small, and often within a few bytes of where a protocol changes.
  size_t someSize();
  errand::Duration someTime(errand::Duration most);
  /// Spends time in a handler on `host`.
  void compute(size_t host, errand::Duration duration);
  /// It is checked, and freed, when the run ends.
  Loan& lend(size_t sizeBytes) { return loans_.emplace_back(sizeBytes); }

  void fail(std::string breach);
  void require(bool kept, std::string_view breach) {
    if (!kept) fail(std::string(breach));
  }
  void cover(std::string_view what, uint64_t times = 1);
  bool tracing() const { return tracing_; }
  void trace(std::string_view line) const;
  /// Adds to the trace's hash.
  void mix(uint64_t word) { hash_ = (hash_ ^ word) * 0x9e3779b97f4a7c15 + 1; }

 private:
  friend class Machine;
  struct Host {
    Machine* machine = nullptr;
    errand::Duration stalledTime{};
    errand::TimePoint stalledUntil{};
  };

  errand::SimulationOptions simulationOptions();
  std::shared_ptr<void> boot(size_t host);
  void onOutage(const errand::Outage& outage);
  void noteStall(size_t host, errand::Duration duration);
  void actUnderFaults();
  void heal();
  void quiesce();
  void awaitEndings();
  void stop();

  const Settings settings_;
  Coverage& coverage_;
  const bool tracing_;
  std::string breach_;
  uint64_t hash_ = 0;
  uint64_t boots_ = 0;
  errand::TimePoint outagesEnd_;
  errand::TimePoint partitionsEnd_;
  errand::TimePoint slowReadsEnd_;
  bool healed_ = false;
  bool stopped_ = false;
  Ledger ledger_{*this};
  std::deque<Loan> loans_;
  std::vector<Host> hosts_;
  std::vector<std::unique_ptr<Activity>> activities_;
  std::vector<Activity*> lots_;  // Each as often as its weight in this run.
  errand::Simulation simulation_;
  const errand::TimePoint start_;
};

}  // namespace workload
