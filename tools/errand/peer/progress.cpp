#include "peer/progress.h"

#include <unistd.h>

#include <cstdio>

#include "text.h"

namespace errand::cli {

ProgressBar::ProgressBar(Node& node, std::string label, uint64_t totalBytes)
    : node_(node),
      label_(std::move(label)),
      totalBytes_(totalBytes),
      startBytes_(movedBytes()),
      shown_(totalBytes > 0 && isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() {
  if (ticks_ > 0) fputs("\r\033[K", stderr);
}

// One transfer runs at a time, so the node's counters are the transfer's.
uint64_t ProgressBar::movedBytes() const {
  const Counters& counters = node_.counters();
  return counters.bytesStreamed + counters.bytesMapped + counters.bytesProcessRead + counters.bytesPlaced +
         counters.bytesStaged + counters.bytesRdmaRead;
}

void ProgressBar::tick() {
  constexpr unsigned kCells = 24;
  const uint64_t moved = std::min(movedBytes() - startBytes_, totalBytes_);
  std::string bar(kCells * moved / totalBytes_, '#');
  bar.resize(kCells, ' ');
  // A peer that reads this process's memory by itself does not say how far it is.
  if (moved == 0) bar[ticks_ % kCells] = '>';
  const std::string share = moved == 0 ? "" : concat(100 * moved / totalBytes_, "% of ");
  fprintf(stderr, "\r%s [%s] %s%s\033[K", printable(label_, 24).c_str(), bar.c_str(), share.c_str(),
          formatBytes(totalBytes_).c_str());
  ++ticks_;
  node_.sleep(std::chrono::milliseconds(50)).wait().value();
}

}  // namespace errand::cli
