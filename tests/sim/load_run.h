#pragma once

#include "load_rig.h"
#include "run.h"

namespace workload {

/// The second run of a seed: slow handlers and overload, beside clients that read or send slowly.
class LoadRun {
 public:
  LoadRun(uint64_t seed, Coverage& coverage, bool tracing);

  /// The first promise that was broken, or nothing.
  std::string play();
  uint64_t traceHash() const { return rig_.simulation.traceHash(); }
  static std::vector<std::string> goals();

 private:
  /// What the seed decides before the run starts.
  struct Plan {
    Plan(uint64_t seed, bool tracing);

    errand::SimulationOptions simulation;
    errand::Options server = defaultOptions();
    size_t promptClients;
    size_t rudeClients;
    /// The mean.
    errand::Duration handlerTime;
    /// Of ten handlers, so many await and the others compute.
    uint64_t awaitingInTen;
    /// The offered load, as a share of what the first actor can do.
    double load;
    /// In multiples of `handlerTime`.
    int timeToLive;
  };

  uint64_t below(uint64_t bound) { return rig_.simulation.random(bound); }
  Demand someDemand();
  /// Gives the number of calls that it sent.
  uint64_t act();
  void misbehave(size_t client);
  void cover();

  const Plan plan_;
  Coverage& coverage_;
  LoadRig rig_;
};

}  // namespace workload
