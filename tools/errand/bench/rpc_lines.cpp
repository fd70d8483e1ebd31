// The lines for calls through generated stubs.
#include <errand/rpc/libevent.h>

#include "bench/lines.h"
#include "bench/server_process.h"
#include "bench/workloads.h"
#include "pages.h"

namespace errand::cli {
namespace {

/// Drives a node from a libevent loop with the default settings, as a host would.
class HostLoop {
 public:
  explicit HostLoop(Node& node) : driver_(node, base_.get()) {}

  void run() {
    if (event_base_dispatch(base_.get()) != 0) throw Exception(ErrorCode::Failed, "libevent's loop failed");
  }

  Status runUntil(Pending<void> pending) {
    Status outcome;
    pending.then([&](Status status) {
      outcome = std::move(status);
      event_base_loopbreak(base_.get());
    });
    run();
    return outcome;
  }

 private:
  static event_base* newBase() {
    if (event_base* base = event_base_new()) return base;
    throw Exception(ErrorCode::Failed, "libevent cannot make a loop");
  }

  std::unique_ptr<event_base, decltype(&event_base_free)> base_{newBase(), event_base_free};
  LibeventDriver driver_;
};

void runByItself(Node& node) { node.run(); }
void runUnderLibevent(Node& node) { HostLoop(node).run(); }

/// A server process, and a node that is connected to it over the trial's transport.
struct Pair {
  explicit Pair(const Trial& trial, void (*runServer)(Node&) = runByItself)
      : server([&](const ServerProcess::Ready& ready) {
          Node serverNode(trial.options);
          publishEchoService(serverNode);
          ready(serverNode.listen(kAnyLoopbackPort));
          runServer(serverNode);
        }),
        node(trial.options),
        echo(node, server.address(), kSmallBytes) {
    echo.call().value();
    trial.requireTransport(echo.ref().connection().value().transport);
  }

  Ref<Sink> sink() { return node.connect<Sink>(server.address() + "/sink"); }

  ServerProcess server;
  Node node;
  EchoClient echo;
};

template <size_t kBatch>
double latency(const Trial& trial) {
  Pair pair(trial);
  LatencyMeter meter(trial.time, kBatch);
  while (meter.another()) pair.echo.call().value();
  return meter.percentileMicros(50);
}

double latencyUnderLibevent(const Trial& trial) {
  Pair pair(trial, runUnderLibevent);
  HostLoop loop(pair.node);
  LatencyMeter meter(trial.time);
  loop.runUntil(pair.echo.repeat(meter, 1)).value();
  return meter.percentileMicros(50);
}

double rate(const Trial& trial) {
  Pair pair(trial);
  return callsPerSecond(pair.echo, kCallsInFlight, trial.time);
}

double bulkFromBuffer(const Trial& trial) {
  Pair pair(trial);
  const Buffer source = pair.node.allocate(kBulkBytes).value();
  return gigabytesPerSecond(pair.sink(), source.bytes(), trial.time);
}

double bulkFromAnyMemory(const Trial& trial) {
  Pair pair(trial);
  const Pages source(kBulkBytes);
  return gigabytesPerSecond(pair.sink(), source.bytes(), trial.time);
}

}  // namespace

std::vector<Line> rpcLines() {
  return {
      {"errand-shm", "rtt_p50_us", "shm", Waiting::Spin, latency<16>},
      {"errand-shm", "calls_per_s", "shm", Waiting::Spin, rate},
      {"errand-shm", "bulk_GBps", "shm", Waiting::Spin, bulkFromBuffer},
      {"errand-shm-anymem", "bulk_GBps", "shm", Waiting::Spin, bulkFromAnyMemory},
      {"errand-tcp-spin", "rtt_p50_us", "tcp", Waiting::Spin, latency<1>},
      {"errand-tcp-sleep", "rtt_p50_us", "tcp", Waiting::Sleep, latencyUnderLibevent},
      {"errand-tcp", "calls_per_s", "tcp", Waiting::Adaptive, rate},
      {"errand-tcp", "bulk_GBps", "tcp", Waiting::Adaptive, bulkFromAnyMemory},
  };
}

}  // namespace errand::cli
