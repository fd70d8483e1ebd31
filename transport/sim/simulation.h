// Many nodes in one thread, on a virtual clock and a network that fails by seed. See docs/simulator.md.
#pragma once

#include <errand/transport/environment.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace errand {

namespace detail::sim {
class World;
class Chaos;
inline constexpr size_t kFaultKinds = 11;
}  // namespace detail::sim

enum class Fault : uint8_t {
  Delay,
  ShortRead,
  ShortWrite,
  NoRoom,
  Stall,
  Reset,
  Partition,
  Crash,
  Restart,
  SlowReader,
  SlowSender
};
std::string_view toString(Fault fault);

/// How often things go wrong by themselves. Later releases add fields, so set them by name.
struct Faults {
  /// Chances from 0 to 1: for each packet, for each read or write of a stream, and for each send.
  double delay = 0;
  double shortIo = 0;
  double noRoom = 0;
  /// The longest that a packet is delayed, or that a link has no room.
  SaturatingDuration maxDelay = std::chrono::milliseconds(2);

  /// Mean rates over the whole simulation. Only hosts from `addHost` crash by themselves.
  double stallsPerSecond = 0;
  double resetsPerSecond = 0;
  double partitionsPerSecond = 0;
  double crashesPerSecond = 0;
  /// The longest stall, partition, spell of slowness, or time from a crash to the restart.
  SaturatingDuration maxOutage = std::chrono::seconds(1);
  /// Mean rates of spells in which a host's connections read, or send, 1 kB to 1 MB a second.
  double slowReadersPerSecond = 0;
  double slowSendersPerSecond = 0;
};

/// A fault that struck one host, or the path between two. Later releases add fields.
struct Outage {
  Fault fault;
  std::string_view host;
  std::string_view otherHost;
  /// Of a stall, a partition or a spell of slowness, unless `heal` cuts it short.
  Duration duration;
};

/// Later releases add fields, so set them by name.
struct SimulationOptions {
  uint64_t seed = 1;
  /// One way. Each packet takes up to half as long again.
  SaturatingDuration latency = std::chrono::microseconds(20);
  /// What a stream holds that its reader has not taken.
  size_t streamBufferBytes = 256 << 10;
  /// Gives each host an RDMA-like link, which `Options::transports` knows as "verbs".
  bool rdma = false;
  /// The frames that such a link holds that its receiver has not taken.
  size_t rdmaQueueFrames = 64;
  /// Running past this much virtual time throws, which ends a wait that heartbeats alone keep going.
  SaturatingDuration timeLimit = std::chrono::hours(24);
  /// Receives a line for each event.
  std::function<void(std::string_view)> trace = nullptr;
  /// Hears of each stall, reset, partition, crash, restart and spell of slowness as it begins.
  std::function<void(const Outage&)> onOutage = nullptr;
  /// Has nodes spin before they sleep, as their `Options::waiting` says, which takes many more events.
  /// Otherwise they always sleep.
  bool spinning = false;
};

/// The same seed and the same program give the same run. Everything in it belongs to one thread. Its nodes
/// need no driver: `wait()` or `run()` on any one runs them all, as the methods here do. A wait that nothing
/// could ever end throws an Exception with the code Deadlock. Bad arguments throw too.
class Simulation : detail::Immovable {
 public:
  /// What `Node` and `Worker` take after their options.
  using Environment = std::unique_ptr<detail::Environment>;
  /// Starts what runs on a host, and returns its owner, which is dropped when the host stops.
  using Boot = std::function<std::shared_ptr<void>()>;
  enum class Crash : uint8_t {
    Process,  ///< Its connections are reset, and its ports refuse new ones.
    Power,    ///< It falls silent until it restarts.
  };

  explicit Simulation(SimulationOptions options = {});
  /// Stops the hosts from `addHost`. Other nodes may outlive it, but can no longer wait.
  ~Simulation();

  /// For one node on `host`, which others dial by that name. A host exists from its first mention here.
  Environment environment(std::string_view host);
  /// Calls `boot` now and at each restart.
  void addHost(std::string_view host, Boot boot);

  /// In a handler or a callback, this includes the time that its node has spent.
  TimePoint now() const;
  /// Stands for work that takes this long without awaiting. Call it from a handler, a task or a callback. It
  /// returns at once with that node's clock moved on. The node reads nothing until the other nodes have
  /// caught up, and what it sends from here on leaves that much later.
  void spend(SaturatingDuration duration);
  /// From 0 to `bound - 1`, by the seed.
  uint64_t random(uint64_t bound);
  /// Calls `action` after `wait`, outside the turn of any node that the simulation runs.
  void after(SaturatingDuration wait, std::function<void()> action);
  void runFor(SaturatingDuration duration);
  /// False if `timeout` passes first.
  bool runUntil(const std::function<bool()>& done, SaturatingDuration timeout = kForever);

  void setFaults(const Faults& faults);
  /// The host's nodes take no turns. Its network goes on.
  void stall(std::string_view host, SaturatingDuration duration);
  /// Each of the host's connections reads no faster than this. Remote memory access is not slowed.
  void slowReads(std::string_view host, uint64_t bytesPerSecond, SaturatingDuration duration = kForever);
  /// The same for what they send.
  void slowSends(std::string_view host, uint64_t bytesPerSecond, SaturatingDuration duration = kForever);
  /// Breaks every connection between the two, and loses what was on its way.
  void reset(std::string_view host, std::string_view otherHost);
  /// Holds back every packet between the two.
  void partition(std::string_view host, std::string_view otherHost, SaturatingDuration duration = kForever);
  /// The host's nodes take no more turns, and nothing more that they do reaches anybody.
  void crash(std::string_view host, Crash how = Crash::Process);
  /// Drops what the host's Boot returned, if it has not crashed, and boots it again.
  void restart(std::string_view host);
  /// Ends all faults, stalls, partitions and slowness, and restarts the hosts that are down.
  void heal();

  /// How many times it has happened.
  uint64_t count(Fault fault) const;
  /// The most time that a node on `host` has spent in one `progress()` while the simulation drove it.
  Duration longestTurn(std::string_view host) const;
  /// Covers the time and the bytes of every event so far.
  uint64_t traceHash() const;
  /// Environments, listeners, streams, links and exposed memory that have not been destroyed.
  size_t openResources() const;

 private:
  std::shared_ptr<detail::sim::World> world_;
  std::unique_ptr<detail::sim::Chaos> chaos_;
};

}  // namespace errand
