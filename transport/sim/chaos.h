#pragma once

#include <errand/transport/sim/world.h>

namespace errand::detail::sim {

/// The faults that strike hosts and routes, on request and at random. Those of packets are in the links.
class Chaos : Immovable {
 public:
  explicit Chaos(World& world) : world_(world) {}

  void setFaults(const Faults& faults);
  void stall(Host& host, Duration duration);
  void slowDown(Host& host, Direction direction, uint64_t bytesPerSecond, Duration duration);
  void reset(Host& host, Host& other);
  void partition(Host& host, Host& other, Duration duration);
  void crash(Host& host, Simulation::Crash how);
  void restart(Host& host);
  void heal();

 private:
  void report(Fault fault, const Host& host, const Host* other = nullptr, Duration duration = {});
  void scheduleNext(Fault fault, double perSecond);
  void strike(Fault fault);
  void notifyTerminals(const Host& host);

  World& world_;
  uint64_t era_ = 0;  // Random faults that were scheduled under other settings lapse.
};

}  // namespace errand::detail::sim
