// What the tests of set situations share.
#pragma once

#include <support/checks.h>
#include <support/scale.h>

#include "load_rig.h"

namespace workload {

inline constexpr size_t kMiB = 1 << 20;

/// For printing.
inline double milliseconds(errand::Duration duration) {
  return std::chrono::duration<double, std::milli>(duration).count();
}

inline bool started(const Outcome& outcome) { return outcome.startedAt.has_value(); }
inline bool served(const Outcome& outcome) { return outcome.succeeded(); }

/// A rig whose own checks are part of the test.
struct CheckedRig : LoadRig {
  using LoadRig::LoadRig;
  void teardown() { BOOST_TEST(finish() == ""); }

  /// Sends a call and sees it to its end.
  const Outcome& call(size_t client, const Demand& demand) {
    const Outcome& outcome = send(client, demand);
    simulation.runUntil([&] { return outcome.ending.has_value(); });
    return outcome;
  }
};

}  // namespace workload
