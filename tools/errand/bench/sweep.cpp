#include "bench/sweep.h"

#include "bench/trial.h"
#include "text.h"

namespace errand::cli {
namespace {

void sweep(const BulkPath& path, const Trial& trial) {
  Pair pair(trial);
  SinkClient sink(pair.sink());
  const SourceMemory source(pair.node, path.fromBuffer, trial.maxSinkBytes);
  const std::string name = concat("sweep-", path.name);
  double worstDip = 0;
  size_t worstAtBytes = 0;
  // Protocols change at powers of two or just above, so each is measured in turn with a size on either side.
  for (size_t power = 8; power <= trial.maxSinkBytes; power *= 2) {
    std::vector<size_t> sizes{power};
    if (power > 8) sizes.insert(sizes.begin(), power / 8 * 7);
    if (power / 8 * 9 <= trial.maxSinkBytes) sizes.push_back(power / 8 * 9);
    sink.call(source.bytes().first(sizes.back()), Coverage::Whole);
    std::vector<std::vector<double>> rounds(sizes.size());
    for (int round = 0; round < kRounds; ++round) {
      for (size_t i = 0; i < sizes.size(); ++i)
        rounds[i].push_back(sink.gigabytesPerSecond(source.bytes().first(sizes[i]), trial.time));
    }
    for (size_t i = 0; i < sizes.size(); ++i) {
      printFigure(name, concat("GBps_at_", sizes[i]), median(rounds[i]), 6);
      if (const double dip = i > 0 ? 1 - median(rounds[i]) / median(rounds[i - 1]) : 0; dip > worstDip) {
        worstDip = dip;
        worstAtBytes = sizes[i];
      }
    }
  }
  printFigure(name, "worst_dip_percent", worstDip * 100, 1);
  printFigure(name, "worst_dip_at_bytes", static_cast<double>(worstAtBytes), 0);
}

}  // namespace

void printSweep(uint64_t largestBytes, const Options& options, Duration time) {
  for (const BulkPath& path : kBulkPaths) sweep(path, Trial(options, path, largestBytes, time));
}

}  // namespace errand::cli
