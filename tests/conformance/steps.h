// For tests that stop an exchange at a chosen point.
#pragma once

#include <poll.h>
#include <sched.h>

#include "rig.h"

namespace errand::test {

/// A precondition for tests in which two processes must run at once.
inline Verdict hasTwoCores(boost::unit_test::test_unit_id) {
  cpu_set_t allowed;
  Verdict result(sched_getaffinity(0, sizeof allowed, &allowed) == 0 && CPU_COUNT(&allowed) >= 2);
  result.message() << "this needs two cores";
  return result;
}

/// Whether bytes have begun to land on a canary.
inline bool hasBegun(Bytes destination) { return !isCanary(destination.first(64)); }

/// Gives two nodes or workers turns in alternation, until `steps` turns have had work or it is `done`.
/// Returns how many had.
template <class Party>
size_t takeSteps(Party& first, Party& second, size_t steps, const std::function<bool()>& done) {
  size_t taken = 0;
  const TimePoint limit = now() + patience();
  for (bool firsts = true; taken < steps && !done(); firsts = !firsts) {
    if ((firsts ? first : second).progress()) ++taken;
    if (now() > limit) BOOST_FAIL("the exchange is stuck after " << taken << " steps");
  }
  return taken;
}

/// A full sweep tries every step, and a quick one fewer as it goes on.
inline size_t nextStep(size_t step) { return step + quickOrFull(1 + step / 4, 1); }

/// Whether one of `nodes` comes to have its descriptor readable.
inline bool wakesWithin(Duration limit, std::initializer_list<const Node*> nodes) {
  std::vector<pollfd> descriptors;
  for (const Node* node : nodes) descriptors.push_back({node->descriptor(), POLLIN, 0});
  return poll(descriptors.data(), descriptors.size(), limit == kForever ? -1 : limit / 1ms) > 0;
}

/// For a child that looks at something between turns.
inline void sleepAndTurn(Node& node) {
  if (node.arm()) wakesWithin(kForever, {&node});
  node.progress();
}

/// Runs the nodes for up to `limit`, in slices, so that a stall of the machine uses up only one.
inline bool holdsWithin(Rig& rig, Duration limit, const std::function<bool()>& condition) {
  constexpr int kSlices = 24;
  for (int slice = 0; slice < kSlices && !condition(); ++slice) {
    const TimePoint end = now() + limit / kSlices;
    rig.until([&] { return condition() || now() >= end; });
    rig.turn();
  }
  return condition();
}

}  // namespace errand::test
