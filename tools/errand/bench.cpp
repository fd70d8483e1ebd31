#include <algorithm>
#include <cstdio>

#include "bench/lines.h"
#include "bench/load.h"
#include "bench/overload.h"
#include "bench/scale.h"
#include "bench/sweep.h"
#include "commands.h"
#include "node_options.h"
#include "text.h"

namespace errand::cli {
namespace {

using namespace std::chrono_literals;

/// Large calls are fewer in flight, so that they stay well within the default queue limits.
constexpr size_t kMaxBytesInFlight = 16 << 20;

double bulkRate(Node& node, const std::string& address, size_t sizeBytes, Duration time) {
  const Buffer source = node.allocateUninitialized(sizeBytes).value();
  return SinkClient(node.connect<Sink>(address + "/sink")).checkedGigabytesPerSecond(source.bytes(), time);
}

void printBulk(const std::string& address, const BenchArguments& arguments, Duration time) {
  Node node(nodeOptions());
  for (const uint64_t sizeBytes : arguments.sizesBytes)
    printFigure(concat("sink-", sizeBytes), "bulk_GBps", bulkRate(node, address, sizeBytes, time), 4);
}

void printRow(Node& node, const std::string& address, size_t sizeBytes, Duration time) {
  EchoClient echo(node, address, sizeBytes);
  echo.call(Coverage::Whole).value();
  LatencyMeter latency(time);
  while (latency.another()) echo.call().value();

  const size_t inFlight = std::clamp<size_t>(kMaxBytesInFlight / sizeBytes, 1, kCallsInFlight);
  const double rate = callsPerSecond(echo, inFlight, time);
  echo.call(Coverage::Whole).value();

  const double bandwidth = bulkRate(node, address, sizeBytes, time);
  printf("%10s %10.2f %10.2f %10.2f %10.0f %10.3f\n", formatBytes(sizeBytes).c_str(),
         latency.percentileMicros(50), latency.percentileMicros(90), latency.percentileMicros(99), rate,
         bandwidth);
}

void printTable(const std::string& address, const BenchArguments& arguments) {
  Node node(nodeOptions());
  EchoClient first(node, address, kSmallBytes);
  first.call().value();
  printf("connected to %s\n", describeConnection(first.ref()).c_str());
  printf("%10s %10s %10s %10s %10s %10s\n", "size", "p50 us", "p90 us", "p99 us", "calls/s", "bulk GB/s");
  for (const uint64_t sizeBytes : arguments.sizesBytes)
    printRow(node, address, sizeBytes, arguments.time > 0s ? arguments.time : 250ms);
}

/// A stray variable would otherwise change the figures unnoticed.
void warnOfChangedOptions(Options options) {
  const Options standard = Options{.readEnvironment = false}.effective().value();
  options.transports = standard.transports;
  options.waiting = standard.waiting;
  const auto defaults = standard.describe();
  for (const auto& option : options.describe()) {
    if (std::count(defaults.begin(), defaults.end(), option) > 0) continue;
    fprintf(stderr, "errand: measuring with %s = %s, which is not the default\n", option.first.c_str(),
            option.second.c_str());
  }
}

}  // namespace

void bench(const BenchArguments& arguments) {
  const Options options = nodeOptions();
  const auto timeOr = [&](Duration otherwise) { return arguments.time > 0s ? arguments.time : otherwise; };
  if (arguments.lines || arguments.sweep || arguments.load || arguments.overload)
    warnOfChangedOptions(options);
  if (arguments.lines) return printLines(arguments.only, options, timeOr(1s));
  if (arguments.sweep) return printSweep(arguments.largestBytes, options, timeOr(10ms));
  if (arguments.load) return printLoad(arguments.largestBytes, options, timeOr(500ms));
  if (arguments.overload) return printOverload(options, timeOr(1s));
  if (arguments.scale) return printScale(arguments.actors, arguments.connections, options, timeOr(100ms));
  if (arguments.bulk) return printBulk(*arguments.address, arguments, timeOr(250ms));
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
