#include "load_run.h"

#include <cstdio>
#include <random>

namespace workload {

using namespace errand;

namespace {

constexpr size_t kLoadCalls = 200;
constexpr Duration kLoadDelay = 100us;
constexpr uint64_t kLargestPartBytes = 96 << 10;

}  // namespace

LoadRun::Plan::Plan(uint64_t seed, bool tracing) {
  std::mt19937_64 dice(~seed);
  const auto pick = [&]<class T>(std::initializer_list<T> choices) {
    return choices.begin()[dice() % choices.size()];
  };
  const auto number = [&](std::initializer_list<uint64_t> choices) { return pick(choices); };
  const auto real = [&](std::initializer_list<double> choices) { return pick(choices); };
  const auto time = [&](std::initializer_list<Duration> choices) { return pick(choices); };

  simulation.seed = seed;
  simulation.timeLimit = 10min;
  simulation.latency = time({2us, 20us, 100us});
  simulation.rdma = dice() % 2 == 0;
  // A small call that is sent must reach the server's host at once.
  simulation.rdmaQueueFrames = 4 * kLoadCalls;
  if (tracing) simulation.trace = [](std::string_view line) { std::puts(std::string(line).c_str()); };

  simulation.spinning = dice() % 3 == 0;
  server.maxMemoryBytes = number({1 << 20, 2 << 20, 1 << 30});
  server.maxUnreadReplyBytes = number({16 << 10, 128 << 10, 64 << 20});
  promptClients = number({1, 2, 3, 8});
  rudeClients = number({0, 0, 1, 2});
  handlerTime = time({200us, 1ms, 5ms, 20ms});
  awaitingInTen = number({0, 0, 5, 10});
  load = real({0.5, 1.3, 4, 10});
  timeToLive = static_cast<int>(number({3, 10, 30, 1000}));
}

LoadRun::LoadRun(uint64_t seed, Coverage& coverage, bool tracing)
    : plan_(seed, tracing), coverage_(coverage), rig_(plan_.simulation, plan_.server) {}

std::vector<std::string> LoadRun::goals() {
  return {"load: served",          "load: shed",
          "load: expired unrun",   "load: expired in its handler",
          "load: cancelled unrun", "load: slow reader",
          "load: slow sender",     "load: an eighth of the budget in use"};
}

std::string LoadRun::play() {
  try {
    rig_.connectClients(plan_.promptClients + plan_.rudeClients);
    for (size_t rude = 0; rude < plan_.rudeClients; ++rude) rig_.distrust(plan_.promptClients + rude);
    rig_.simulation.setFaults({.delay = 0.1, .maxDelay = kLoadDelay});
    rig_.transitTime = plan_.simulation.latency * 3 / 2 + kLoadDelay + 50us;
    while (rig_.outcomes.size() < kLoadCalls) {
      const auto meanGap = static_cast<double>(act() * plan_.handlerTime.count()) / plan_.load;
      rig_.runFor(Duration(below(static_cast<uint64_t>(2 * meanGap) + 1)));
    }
    std::string breach = rig_.finish();
    cover();
    return breach.empty() ? breach : "under load, " + breach;
  } catch (const std::exception& exception) {
    return concat("under load, an exception escaped: ", exception.what());
  }
}

Demand LoadRun::someDemand() {
  Demand demand;
  (below(10) < plan_.awaitingInTen ? demand.sleep : demand.compute) =
      plan_.handlerTime * (5 + below(11)) / 10;
  demand.timeout = plan_.handlerTime * plan_.timeToLive * (1 + below(3)) / 2;
  demand.aside = below(8) == 0;
  demand.reentrant = below(8) == 0;
  return demand;
}

uint64_t LoadRun::act() {
  if (!rig_.outcomes.empty() && below(8) == 0) {
    rig_.cancel(rig_.outcomes[rig_.outcomes.size() - 1 - below(std::min<size_t>(rig_.outcomes.size(), 20))]);
    return 0;
  }
  if (plan_.rudeClients > 0 && below(24) == 0) {
    misbehave(plan_.promptClients + below(plan_.rudeClients));
    return 1;
  }
  // The first client is greedy.
  const size_t client = below(2) == 0 ? 0 : below(plan_.promptClients);
  const uint64_t calls = below(20) == 0 ? 1 + below(60) : 1;
  for (uint64_t i = 0; i < calls; ++i) rig_.send(client, someDemand());
  return calls;
}

void LoadRun::misbehave(size_t client) {
  const bool reader = below(2) == 0;
  for (uint64_t calls = 1 + below(8); calls > 0; --calls) {
    Demand demand = someDemand();
    (reader ? demand.resultBytes : demand.paramBytes) = below(kLargestPartBytes);
    rig_.send(client, demand);
  }
  const std::string host = LoadRig::hostOf(client);
  const uint64_t bytesPerSecond = uint64_t{1000} << below(11);
  const Duration spell = plan_.handlerTime * (1 + below(50));
  reader ? rig_.simulation.slowReads(host, bytesPerSecond, spell)
         : rig_.simulation.slowSends(host, bytesPerSecond, spell);
}

void LoadRun::cover() {
  for (const Outcome& outcome : rig_.outcomes) {
    if (outcome.succeeded()) {
      ++coverage_["load: served"];
    } else if (outcome.ending->error().code() == ErrorCode::DeadlineExceeded) {
      ++coverage_[outcome.startedAt ? "load: expired in its handler" : "load: expired unrun"];
    } else if (outcome.cancelledAt && !outcome.startedAt) {
      ++coverage_["load: cancelled unrun"];
    }
  }
  coverage_["load: shed"] += rig_.server.counters().callsShed;
  coverage_["load: slow reader"] += rig_.simulation.count(Fault::SlowReader);
  coverage_["load: slow sender"] += rig_.simulation.count(Fault::SlowSender);
  if (rig_.peakMemoryBytes > plan_.server.maxMemoryBytes / 8)
    ++coverage_["load: an eighth of the budget in use"];
}

}  // namespace workload
