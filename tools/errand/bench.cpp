#include <errand/transport/base/text.h>

#include <cstdio>

#include "bench/lines.h"
#include "bench/scale.h"
#include "bench/server_process.h"
#include "bench/workloads.h"
#include "commands.h"

namespace errand::cli {
namespace {

using namespace std::chrono_literals;

/// Large calls are fewer in flight, so that they stay well within the default queue limits.
constexpr size_t kMaxBytesInFlight = 16 << 20;

void printRow(Node& node, const std::string& address, size_t sizeBytes, Duration time) {
  EchoClient echo(node, address, sizeBytes);
  echo.call(Coverage::Whole).value();
  LatencyMeter latency(time);
  while (latency.another()) echo.call().value();

  const size_t inFlight = std::clamp<size_t>(kMaxBytesInFlight / sizeBytes, 1, kCallsInFlight);
  const double rate = callsPerSecond(echo, inFlight, time);
  echo.call(Coverage::Whole).value();

  const Buffer source = node.allocate(sizeBytes).value();
  const double bandwidth = gigabytesPerSecond(node.connect<Sink>(address + "/sink"), source.bytes(), time);
  printf("%10s %10.2f %10.2f %10.2f %10.0f %10.3f\n", detail::formatBytes(sizeBytes).c_str(),
         latency.percentileMicros(50), latency.percentileMicros(90), latency.percentileMicros(99), rate,
         bandwidth);
}

void printTable(const std::string& address, const BenchArguments& arguments) {
  Node node;
  EchoClient first(node, address, kSmallBytes);
  first.call().value();
  printf("connected to %s\n", describeConnection(first.ref()).c_str());
  printf("%10s %10s %10s %10s %10s %10s\n", "size", "p50 us", "p90 us", "p99 us", "calls/s", "bulk GB/s");
  for (const uint64_t sizeBytes : arguments.sizesBytes)
    printRow(node, address, sizeBytes, arguments.time > 0s ? arguments.time : 250ms);
}

}  // namespace

void bench(const BenchArguments& arguments) {
  const Options options = Options().effective().value();
  if (arguments.lines) return printLines(arguments.only, options, arguments.time > 0s ? arguments.time : 1s);
  if (arguments.scale)
    return printScale(arguments.actors, arguments.connections, options,
                      arguments.time > 0s ? arguments.time : 100ms);
  if (arguments.address) return printTable(*arguments.address, arguments);
  const ServerProcess server([&](const ServerProcess::Ready& ready) {
    Node node(options);
    publishEchoService(node);
    ready(node.listen(kAnyLoopbackPort));
    node.run();
  });
  printTable(server.address(), arguments);
}

}  // namespace errand::cli
