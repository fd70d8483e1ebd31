#include "settings.h"

#include "memory.h"

#include <random>

namespace workload {

Settings::Settings(uint64_t seed) {
  std::mt19937_64 dice(seed);
  const auto pick = [&]<class T>(std::initializer_list<T> choices) {
    return choices.begin()[dice() % choices.size()];
  };
  const auto number = [&](std::initializer_list<uint64_t> choices) { return pick(choices); };
  const auto real = [&](std::initializer_list<double> choices) { return pick(choices); };
  const auto time = [&](std::initializer_list<errand::Duration> choices) { return pick(choices); };

  rough = dice() % 4 != 0;
  maxSizeBytes = number({2 << 10, 12 << 10, 12 << 10, 12 << 10, 40 << 10, 40 << 10, 160 << 10});
  actions = static_cast<int>(number({60, 120, 240}));
  if (dice() % 16 == 0) {
    // Enough to run out of credit, and to fill a stream link's queue.
    maxSizeBytes = kMaxDataBytes;
    actions = 60;
  }
  pace = time({200us, 3ms, 20ms});

  simulation.seed = seed;
  simulation.timeLimit = 10min;
  simulation.latency = time({2us, 20us, 100us});
  simulation.rdma = dice() % 2 == 0;
  simulation.spinning = dice() % 3 == 0;
  // A transfer must fit well within the timeouts, however many round trips it takes.
  const uint64_t leastWindowBytes = maxSizeBytes / 4;
  simulation.streamBufferBytes = std::max(number({512, 8 << 10, 256 << 10}), leastWindowBytes);
  simulation.rdmaQueueFrames = std::max(number({1, 4, 64}), leastWindowBytes / 8000);

  faults.maxDelay = kMaxDelay;
  faults.delay = real({0, 0.02, 0.3});
  faults.shortIo = real({0, 0.05, 0.5});
  faults.noRoom = real({0, 0.02, 0.2});
  if (rough) {
    // So many in a run, whose actions are a fifth of the pace apart on average.
    const double perRun = 5 / (std::chrono::duration<double>(pace).count() * actions);
    faults.stallsPerSecond = perRun * real({0, 2, 6});
    faults.resetsPerSecond = perRun * real({0, 3, 12});
    faults.partitionsPerSecond = perRun * real({0, 2, 6});
    faults.crashesPerSecond = perRun * real({0, 2, 4});
    faults.maxOutage = time({10ms, 200ms, 1s});
    faults.slowReadersPerSecond = perRun * real({0, 0, 3});
    faults.slowSendersPerSecond = perRun * real({0, 0, 3});
  }

  options.resize(2 + dice() % 3);
  for (errand::Options& host : options) {
    host.readEnvironment = false;
    if (dice() % 8 == 0) host.transports = "tcp";
    host.callTimeout = kCallTimeout;
    host.spinTime = time({20us, 200us});
    host.connectTimeout = kConnectTimeout;
    host.peerTimeout = kPeerTimeout;
    host.progressTimeout = 200ms;
    host.graceTime = kGraceTime;
    host.rendezvousBytes = number({0, 512, 1 << 10, 8 << 10, 1 << 20});
    host.streamedRendezvousBytes = number({0, 0, 2 << 10, 1 << 20});
    host.zeroCopyBytes = number({0, 256, 1 << 10});
    host.streamWindowBytes = std::max(number({4 << 10, 32 << 10, 4 << 20}), leastWindowBytes);
    host.creditBytes = 256 << 10;
    host.windowCalls = number({1, 2, 4, 1024});
    host.windowBytes = number({1 << 10, 16 << 10, 16 << 20});
    host.maxQueuedCalls = number({2, 8, 1024, 1024});
    host.maxQueuedBytes = number({8 << 10, 16 << 20, 16 << 20});
    host.maxMailboxCalls = number({2, 8, 1024, 1024});
    host.maxMailboxBytes = number({8 << 10, 16 << 20, 16 << 20});
    host.maxKeptBytes = number({8 << 10, 256 << 20, 256 << 20});
    host.maxOpenReplies = number({2, 1024, 1024});
    host.maxMessageBytes = dice() % 6 == 0 ? maxSizeBytes / 2 : 1 << 20;
    host.maxBulkBytes = dice() % 6 == 0 ? maxSizeBytes / 2 : 1 << 20;
    host.maxBufferBytes = dice() % 6 == 0 ? 1 << 20 : 64 << 20;
    if (rough && dice() % 8 == 0) host.maxHandshakes = 1;
    if (rough && dice() % 8 == 0) host.maxActorsPerConnection = 1;
  }
}

}  // namespace workload
