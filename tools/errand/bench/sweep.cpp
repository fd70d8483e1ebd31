#include "bench/sweep.h"

#include <errand/transport/base/text.h>

#include "bench/trial.h"

namespace errand::cli {
namespace {

void sweep(const BulkPath& path, const Trial& trial) {
  Pair pair(trial);
  SinkClient sink(pair.sink());
  const BulkSource source(pair.node, path.fromBuffer, trial.maxSinkBytes);
  const std::string name = detail::concat("sweep-", path.name);
  double worstDip = 0;
  size_t worstAtBytes = 0;
  // Protocols change at powers of two, so each is measured in turn with a size just below it.
  for (size_t size = 8; size <= trial.maxSinkBytes; size *= 2) {
    const MutableBytes at = source.bytes().first(size), below = at.first(size / 8 * 7);
    sink.call(at, Coverage::Whole);
    std::vector<double> atRounds, belowRounds;
    for (int round = 0; round < kRounds; ++round) {
      belowRounds.push_back(sink.gigabytesPerSecond(below, trial.time));
      atRounds.push_back(sink.gigabytesPerSecond(at, trial.time));
    }
    if (size > 8) printFigure(name, detail::concat("GBps_at_", below.size()), median(belowRounds), 6);
    printFigure(name, detail::concat("GBps_at_", size), median(atRounds), 6);
    if (const double dip = 1 - median(atRounds) / median(belowRounds); dip > worstDip) {
      worstDip = dip;
      worstAtBytes = size;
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
