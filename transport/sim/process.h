#pragma once

#include <errand/transport/sim/world.h>

#include <algorithm>

namespace errand::detail::sim {

/// What a descriptor is to a real process.
class Pollable : public std::enable_shared_from_this<Pollable>, Immovable {
 public:
  virtual ~Pollable() = default;
  virtual bool ready() const = 0;
  /// From the loop, for as long as it is ready.
  virtual void dispatch() = 0;

 private:
  friend class Process;
  bool queued_ = false;
};

/// One loop on a host, and when it takes its turns. It outlives its Environment for as long as packets do.
class Process : public std::enable_shared_from_this<Process>, Immovable {
 public:
  Process(World& world, Host& host) : world_(world), host_(host) {}

  World& world() const { return world_; }
  Host& host() const { return host_; }
  /// False once it has crashed, or its Environment has gone.
  bool alive() const { return alive_; }
  Loop& loop() const { return *loop_; }

  /// Its own clock, which is ahead of the world's after it has spent time.
  TimePoint now() const { return std::max(world_.now(), busyUntil_); }
  /// It takes no further turn until the world has caught up.
  void spend(Duration duration);
  /// Whether it is in a turn, and not running the rest of the world from there.
  bool runsUserCode() const;

  void start(Loop& loop);
  void setService(std::function<bool()> service) { service_ = std::move(service); }
  void kill();
  /// Its loop is going.
  void end();

  /// Has `pollable` dispatched soon, if it is ready.
  void notify(Pollable& pollable);
  bool poll();
  void sleep();
  void wakeAt(TimePoint time);
  void wake();
  /// Gives it a turn unless it has been armed.
  void attend();

 private:
  void schedule(TimePoint time);
  void takeTurn();
  void leaveUnattended();
  void passTime();
  void catchUp();
  /// Charges a spinning loop for a poll, and says whether that must find nothing.
  bool spinsInVain();

  World& world_;
  Host& host_;
  Loop* loop_ = nullptr;
  std::function<bool()> service_;
  std::vector<std::shared_ptr<Pollable>> ready_;
  TimePoint turnAt_ = kNever;
  TimePoint busyUntil_;
  TimePoint spunUntil_;
  bool alive_ = true;
  bool ended_ = false;
  bool driven_ = false;    // The simulation is giving it a turn.
  bool sleeping_ = false;  // Its own wait is running the simulation.
  bool stepping_ = false;  // Its own poll is running the simulation.
  bool woken_ = false;
  bool unattended_ = false;
  int idlePolls_ = 0;
};

/// Throws if the host is down.
std::unique_ptr<Environment> makeEnvironment(std::shared_ptr<World> world, Host& host);

}  // namespace errand::detail::sim
