// To add an activity: write its file, declare its maker here, and list it in run.cpp and CMakeLists.txt.
#pragma once

#include "run.h"

namespace workload {

/// One kind of thing that the hosts do. There is one of each for a run.
class Activity {
 public:
  explicit Activity(Run& run) : run_(run) {}
  virtual ~Activity() = default;

  /// What must happen at least once in a long series of seeds, as named to `Run::cover`.
  virtual std::vector<std::string> goals() const = 0;
  virtual void onBoot(Machine&) {}
  /// Starts something at random, on a machine that is up and not stalled.
  virtual void act(Machine& machine) = 0;
  /// The faults are over. Lets go of whatever would keep an operation from ending. It comes many times.
  virtual void quiesce(Machine&) {}
  /// Everything has ended. Starts something that must succeed.
  virtual void probe(Machine&, size_t /*toHost*/) {}
  /// The last word, while the machines are still up.
  virtual void check() {}

 protected:
  Run& run_;
};

std::unique_ptr<Activity> makeCalls(Run& run);
std::unique_ptr<Activity> makeChains(Run& run);
std::unique_ptr<Activity> makeActiveMessages(Run& run);
std::unique_ptr<Activity> makeTags(Run& run);
std::unique_ptr<Activity> makeReferences(Run& run);
std::unique_ptr<Activity> makePipelines(Run& run);
std::unique_ptr<Activity> makeStreams(Run& run);
std::unique_ptr<Activity> makeSupervision(Run& run);
std::unique_ptr<Activity> makeBalancing(Run& run);
std::unique_ptr<Activity> makeRemoteMemory(Run& run);
std::unique_ptr<Activity> makeClosings(Run& run);
std::unique_ptr<Activity> makeShutdowns(Run& run);

/// Every table, credit and pool of a run that has come to rest.
void checkAtRest(Run& run);

}  // namespace workload
