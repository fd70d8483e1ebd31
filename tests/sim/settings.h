#pragma once

#include <errand/transport/base/options.h>
#include <errand/transport/sim/simulation.h>

#include <vector>

namespace workload {

using namespace std::chrono_literals;

// Short, so that they expire within a run; and far above any delay, so that only outages make them.
inline constexpr errand::Duration kMaxDelay = 1ms;
inline constexpr errand::Duration kPeerTimeout = 100ms;
inline constexpr errand::Duration kConnectTimeout = 120ms;
inline constexpr errand::Duration kGraceTime = 60ms;
inline constexpr errand::Duration kCallTimeout = 250ms;

/// What a seed decides before its run starts. Each leaves some faults and limits out, since bugs that one
/// hides another finds.
struct Settings {
  explicit Settings(uint64_t seed);

  errand::SimulationOptions simulation;
  errand::Faults faults;
  /// One for each host.
  std::vector<errand::Options> options;
  /// If not, nothing happens that may cost a connection, so losing one is a failure.
  bool rough;
  size_t maxSizeBytes;
  /// The most time between two actions.
  errand::Duration pace;
  int actions;
};

}  // namespace workload
