// Runs the service in the simulator: through a crash, and then twice under random faults from one seed.
#include <errand/transport/sim/simulation.h>

#include <cstdio>

#include "counter.h"

namespace {

struct Cluster {
  explicit Cluster(uint64_t seed) : simulation({.seed = seed}) {
    simulation.addHost("server", [this] {
      auto node = std::make_shared<errand::Node>(errand::Options(), simulation.environment("server"));
      node->publish("counter", node->spawn<MemoryCounter>());
      node->listen("*:7000");
      return node;
    });
    counter = client.connect<Counter>("server:7000/counter");
  }

  errand::Simulation simulation;
  errand::Node client{errand::Options(), simulation.environment("client")};
  errand::Ref<Counter> counter;
};

void crash() {
  Cluster cluster(1);
  const uint64_t before = add(cluster.counter, 5).wait()->getTotal();
  cluster.simulation.crash("server");
  const bool answered = add(cluster.counter, 1).wait().ok();
  cluster.simulation.heal();
  cluster.simulation.runFor(std::chrono::minutes(1));
  const uint64_t after = add(cluster.counter, 3).wait()->getTotal();
  printf("%d before the crash, %s during it, %d after it\n", static_cast<int>(before),
         answered ? "an answer" : "an error", static_cast<int>(after));
}

uint64_t traceUnderFaults(uint64_t seed) {
  Cluster cluster(seed);
  cluster.simulation.setFaults({.delay = 0.2, .shortIo = 0.2, .resetsPerSecond = 50});
  for (int i = 0; i < 100; ++i) static_cast<void>(add(cluster.counter, 1).wait());
  return cluster.simulation.traceHash();
}

}  // namespace

int main() {
  crash();
  const uint64_t trace = traceUnderFaults(7);
  puts(traceUnderFaults(7) == trace && traceUnderFaults(8) != trace ? "seeds repeat" : "seeds do not repeat");
}
