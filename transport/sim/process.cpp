#include <errand/transport/sim/process.h>

#include <errand/transport/loop.h>
#include <errand/transport/sim/rdma_link.h>
#include <errand/transport/sim/socket.h>

#include <algorithm>

namespace errand::detail::sim {
namespace {

using namespace std::chrono_literals;

// Varying it lets work bunch into turns in different ways, and nodes overtake each other.
constexpr uint64_t kMaxWakeUpNanoseconds = 4000;
// What a poll costs a loop that is spinning. A real one is quicker, and would take more events to no purpose.
constexpr Duration kPollTime = 4us;

/// Sets a flag for as long as it exists.
class Raised : Immovable {
 public:
  explicit Raised(bool& flag) : flag_(flag) { flag_ = true; }
  ~Raised() { flag_ = false; }

 private:
  bool& flag_;
};

class SimulatedEnvironment final : public Environment {
 public:
  SimulatedEnvironment(std::shared_ptr<World> world, Host& host)
      : world_(std::move(world)), resource_(*world_), process_(std::make_shared<Process>(*world_, host)) {
    std::erase_if(host.processes, [](const auto& process) { return process.expired(); });
    host.processes.push_back(process_);
  }
  ~SimulatedEnvironment() override { process_->end(); }

  std::vector<std::unique_ptr<Transport>> start(Loop& loop) override {
    process_->start(loop);
    std::vector<std::unique_ptr<Transport>> transports;
    if (world_->options().rdma) transports.push_back(makeRdmaTransport(process_));
    return transports;
  }
  void setService(std::function<bool()> service) override { process_->setService(std::move(service)); }

  TimePoint now() override { return process_->now(); }
  uint64_t random() override { return world_->random(); }
  bool realTime() const override { return false; }
  bool spinningTakesTime() const override { return world_->options().spinning; }

  std::unique_ptr<Dial> dial(const Address& address, StreamCallback callback) override {
    return sim::dial(process_, address, std::move(callback));
  }
  Result<std::unique_ptr<Acceptor>> listen(const Address& address, StreamCallback callback) override {
    return sim::listen(process_, address, std::move(callback));
  }

  bool poll() override { return process_->poll(); }
  void sleep() override { process_->sleep(); }
  int descriptor() override { raiseMisuse("a simulated node has no descriptor: the simulation drives it"); }
  void wakeAt(TimePoint time) override { process_->wakeAt(time); }
  void wake() override { process_->wake(); }

 private:
  const std::shared_ptr<World> world_;
  const Resource resource_;
  const std::shared_ptr<Process> process_;
};

}  // namespace

std::unique_ptr<Environment> makeEnvironment(std::shared_ptr<World> world, Host& host) {
  if (host.crashed) raiseMisuse("the host has crashed; restart it first");
  return std::make_unique<SimulatedEnvironment>(std::move(world), host);
}

void Process::start(Loop& loop) {
  loop_ = &loop;
  service_ = [&loop] {
    loop.progress();
    return loop.arm();
  };
  leaveUnattended();
}

void Process::kill() {
  alive_ = false;
  ready_.clear();
}

void Process::end() {
  kill();
  ended_ = true;
}

void Process::spend(Duration duration) {
  const TimePoint until = after(now(), duration);
  world_.advanceCallerTime(until);
  busyUntil_ = until;
}

bool Process::runsUserCode() const { return loop_ != nullptr && !ended_ && loop_->inTurn() && !stepping_; }

void Process::notify(Pollable& pollable) {
  if (!alive_ || !pollable.ready() || std::exchange(pollable.queued_, true)) return;
  ready_.push_back(pollable.shared_from_this());
  wake();
}

bool Process::poll() {
  if (loop_->spinning() && spinsInVain()) return false;
  if (!driven_ && alive_) {
    leaveUnattended();
    const Raised stepping(stepping_);
    catchUp();
    if (!std::exchange(woken_, false) && !loop_->spinning()) passTime();
    if (host_.stalledUntil > world_.now()) return false;
  }
  bool worked = false;
  for (const auto& pollable : std::exchange(ready_, {})) {
    pollable->queued_ = false;
    if (!alive_ || !pollable->ready()) continue;
    pollable->dispatch();
    notify(*pollable);
    worked = true;
  }
  if (worked) idlePolls_ = 0;
  return worked;
}

// The world moves only between a driven loop's slices of spinning. A real loop is in a slice nearly all the
// time, so what arrived since the last one is shown only after a poll has found nothing.
bool Process::spinsInVain() {
  const bool resumes =
      driven_ && now() == world_.now() && now() - spunUntil_ <= Duration(kMaxWakeUpNanoseconds);
  spend(kPollTime);
  spunUntil_ = busyUntil_;
  return resumes && !loop_->hasJobs();
}

// What arrives while it spends time is there when it next looks.
void Process::catchUp() {
  while (busyUntil_ > world_.now() && world_.step(busyUntil_)) {
  }
}

// A host that spins on `progress()` never sleeps, so the rest of the world moves while it finds nothing.
void Process::passTime() {
  if (world_.stepping() || loop_->hasJobs()) return;
  const TimePoint limit = world_.now() + 1us * (1 << idlePolls_);
  idlePolls_ = std::min(idlePolls_ + 1, 10);
  while ((ready_.empty() || host_.stalledUntil > world_.now()) && world_.step(limit)) {
  }
}

void Process::sleep() {
  const Raised sleeping(sleeping_);
  for (woken_ = false; !woken_;) {
    if (!alive_) raise(Error(ErrorCode::Deadlock, "this node cannot wait: its simulated host has crashed"));
    world_.step(kNever);
  }
}

void Process::wakeAt(TimePoint time) {
  unattended_ = false;
  if (!ready_.empty()) wake();
  schedule(time);
}

void Process::wake() { schedule(world_.now() + Duration(1 + world_.below(kMaxWakeUpNanoseconds))); }

void Process::leaveUnattended() {
  if (!std::exchange(unattended_, true)) world_.lookAfter(weak_from_this());
}

void Process::attend() {
  if (std::exchange(unattended_, false)) wake();
}

void Process::schedule(TimePoint time) {
  time = std::max(time, busyUntil_);
  if (time >= turnAt_ || !alive_) return;
  turnAt_ = time;
  world_.at(time, [weak = weak_from_this(), time] {
    if (const auto self = weak.lock(); self && self->turnAt_ == time) self->takeTurn();
  });
}

void Process::takeTurn() {
  turnAt_ = kNever;
  if (!alive_ || loop_ == nullptr) return;
  if (busyUntil_ > world_.now()) return schedule(busyUntil_);
  if (host_.stalledUntil > world_.now()) {
    // Unlike its next turn, this does not stand in the way of one after the stall is cut short.
    return world_.at(host_.stalledUntil, [weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->wake();
    });
  }
  if (sleeping_) {
    woken_ = true;
    // Its wait may be over, in which case it takes no turn and is not armed again.
    return leaveUnattended();
  }
  if (loop_->inTurn()) return leaveUnattended();
  struct Scope {
    Process& process;
    bool maySleep = false;
    ~Scope() {
      process.driven_ = false;
      process.host_.longestTurn = std::max(process.host_.longestTurn, process.now() - process.world_.now());
      if (!maySleep) process.wake();
    }
  } scope{*this};
  driven_ = true;
  world_.driven = this;
  // A copy, since the turn may destroy the node, which then takes its service back.
  scope.maySleep = std::function<bool()>(service_)();
}

}  // namespace errand::detail::sim
