#include "bench/load.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "bench/cache.h"
#include "text.h"

namespace errand::cli {
namespace {

/// How far a process's resident memory has risen, at its highest, since this was made.
class MemoryRise {
 public:
  explicit MemoryRise(pid_t process) : process_(process), beforeBytes_(statusBytes(process, "VmRSS")) {
    if (!(std::ofstream(concat("/proc/", process, "/clear_refs")) << "5" << std::flush))
      throw Exception(ErrorCode::Failed, "/proc does not let a process's peak memory be reset");
  }

  double bytes() const { return statusBytes(process_, "VmHWM") - beforeBytes_; }

 private:
  pid_t process_;
  double beforeBytes_;
};

void measureBesideTransfer(const BulkPath& path, const Trial& trial) {
  Pair pair(trial);
  SinkClient sink(pair.sink());
  const SourceMemory source(pair.node, path.fromBuffer, trial.maxSinkBytes);
  const std::string name = concat("transfer-", path.name);

  Pattern{0, true}.stamp(source.bytes());
  const MemoryRise client(getpid()), server(pair.server.pid());
  sink.call(source.bytes(), Coverage::Whole);
  // A Buffer that the server has mapped counts as resident there too, though it takes no more memory.
  const double payloadBytes = static_cast<double>(source.bytes().size()) * (path.fromBuffer ? 2 : 1);
  printFigure(name, "extra_MiB", std::max(0.0, client.bytes() + server.bytes() - payloadBytes) / (1 << 20));

  std::vector<double> p99s;
  for (int round = 0; round < kRounds; ++round) {
    LatencyMeter meter(trial.time);
    auto transfer = sink.send(source.bytes());
    while (meter.another()) {
      if (transfer.ready()) {
        transfer.wait().value();
        transfer = sink.send(source.bytes());
      }
      pair.echo.call().value();
    }
    transfer.wait().value();
    p99s.push_back(meter.percentileMicros(99));
  }
  printFigure(name, "rtt_p99_us", median(p99s));
}

/// Of 512 pages, each a field of its own, in four calls.
void measureBesideBatch(const Trial& trial, size_t batchBytes) {
  const ServerProcess server([&](const auto& ready) { serveCache(trial.options, ready); });
  Node node(trial.options);
  EchoClient echo(node, server.address(), kSmallBytes);
  const auto cache = node.connect<workloads::Cache>(server.address() + "/cache");
  const Batch batch(
      scatteredPages(node, 512, std::clamp<size_t>(batchBytes / 512 & ~size_t{7}, 8, 256 << 10)));
  std::vector<PendingCall<workloads::Cache::PutEachResults>> calls;
  const auto awaitBatch = [&] {
    uint64_t sum = 0;
    for (auto& call : calls) sum += call.wait()->getSum();
    batch.checkSum(sum);
    calls.clear();
  };
  const auto sendBatch = [&] {
    for (size_t first = 0; first < 512; first += 128) {
      auto request = cache.putEachRequest();
      auto pages = request.initPages(128);
      for (unsigned i = 0; i < 128; ++i) pages.setWithCaveats(i, request.attach(batch.pieces()[first + i]));
      calls.push_back(request.send());
    }
  };

  // The first touches the receiver's pages.
  sendBatch();
  awaitBatch();
  std::vector<double> p99s;
  for (int round = 0; round < kRounds; ++round) {
    LatencyMeter meter(trial.time);
    for (sendBatch(); meter.another(); echo.call().value()) {
      if (!calls.back().ready()) continue;
      awaitBatch();
      sendBatch();
    }
    awaitBatch();
    p99s.push_back(meter.percentileMicros(99));
  }
  printFigure("batch-tcp", "rtt_p99_us", median(p99s));
}

void measureInFlight(const Trial& trial) {
  Pair pair(trial);
  std::vector<double> few, many;
  for (int round = 0; round < kRounds; ++round) {
    few.push_back(1e9 / callsPerSecond(pair.echo, 100, trial.time));
    many.push_back(1e9 / callsPerSecond(pair.echo, 10'000, trial.time));
  }
  const std::string name = "in-flight-" + trial.options.transports;
  printFigure(name, "ns_each_of_100", median(few), 1);
  printFigure(name, "ns_each_of_10000", median(many), 1);
  printFigure(name, "cost_ratio", median(many) / median(few));
}

void measureStatistics(Trial trial) {
  std::vector<double> roundTrips[2], rates[2];
  for (int round = 0; round < kRounds; ++round) {
    for (const bool on : {false, true}) {
      trial.options.callStatistics = on;
      Pair pair(trial);
      roundTrips[on].push_back(roundTripMicros(pair.echo, trial.time, 16));
      rates[on].push_back(callsPerSecond(pair.echo, kCallsInFlight, trial.time));
    }
  }
  printFigure("statistics-shm", "rtt_ratio", median(roundTrips[1]) / median(roundTrips[0]));
  printFigure("statistics-shm", "cost_ratio", median(rates[0]) / median(rates[1]));
}

}  // namespace

void printLoad(uint64_t transferBytes, const Options& options, Duration time) {
  for (const BulkPath& path : kBulkPaths)
    measureBesideTransfer(path, Trial(options, path, transferBytes, time));
  measureBesideBatch(Trial(options, "tcp", Waiting::Adaptive, time), transferBytes);
  measureInFlight(Trial(options, "shm", Waiting::Spin, time));
  measureInFlight(Trial(options, "tcp", Waiting::Adaptive, time));
  measureStatistics(Trial(options, "shm", Waiting::Spin, time));
}

}  // namespace errand::cli
