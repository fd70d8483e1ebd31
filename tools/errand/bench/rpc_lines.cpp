// The lines for calls that have a floor to compare with. Each waits as its floor does.
#include "bench/host_loop.h"
#include "bench/lines.h"

namespace errand::cli {
namespace {

void runUnderLibevent(Node& node) { HostLoop(node).run(); }

template <size_t kBatch>
double latency(const Trial& trial) {
  Pair pair(trial);
  return roundTripMicros(pair.echo, trial.time, kBatch);
}

double latencyUnderLibevent(const Trial& trial) {
  Pair pair(trial, runUnderLibevent);
  HostLoop loop(pair.node);
  LatencyMeter meter(trial.time);
  loop.runUntil(pair.echo.repeat(meter, 1)).value();
  return meter.percentileMicros(50);
}

double callRate(const Trial& trial) {
  Pair pair(trial);
  return callsPerSecond(pair.echo, kCallsInFlight, trial.time);
}

template <bool kFromBuffer>
double bulk(const Trial& trial) {
  Pair pair(trial);
  const SourceMemory source(pair.node, kFromBuffer, kBulkBytes);
  return SinkClient(pair.sink()).checkedGigabytesPerSecond(source.bytes(), trial.time);
}

template <double (*kMeasure)(const Trial&)>
double overCapnp(const Trial& trial) {
  Trial stock = trial;
  stock.overCapnp = true;
  return kMeasure(stock);
}

double pipelinedBulk(const Trial& trial) {
  Trial pipelined = trial;
  pipelined.options.shmProcessRead = false;
  return bulk<false>(pipelined);
}

}  // namespace

std::vector<Line> rpcLines() {
  return {
      {"errand-shm", "rtt_p50_us", "shm", Waiting::Spin, latency<16>},
      {"errand-shm", "calls_per_s", "shm", Waiting::Spin, callRate},
      {"errand-shm", "bulk_GBps", "shm", Waiting::Spin, bulk<true>},
      {"errand-shm-anymem", "bulk_GBps", "shm", Waiting::Spin, bulk<false>},
      {"errand-shm-pipelined", "bulk_GBps", "shm", Waiting::Spin, pipelinedBulk},
      {"errand-tcp-spin", "rtt_p50_us", "tcp", Waiting::Spin, latency<1>},
      {"errand-tcp-sleep", "rtt_p50_us", "tcp", Waiting::Sleep, latencyUnderLibevent},
      {"errand-tcp", "calls_per_s", "tcp", Waiting::Adaptive, callRate},
      {"errand-tcp", "bulk_GBps", "tcp", Waiting::Adaptive, bulk<false>},
      {"errand-capnp", "rtt_p50_us", "tcp", Waiting::Adaptive, overCapnp<latency<1>>},
      {"errand-capnp", "calls_per_s", "tcp", Waiting::Adaptive, overCapnp<callRate>},
      {"errand-capnp-sleep", "rtt_p50_us", "tcp", Waiting::Sleep, overCapnp<latency<1>>},
  };
}

}  // namespace errand::cli
