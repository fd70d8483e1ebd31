// The standard figures, which `tools/dev bench` measures beside the peers.
#pragma once

#include <functional>
#include <vector>

#include "bench/trial.h"

namespace errand::cli {

struct Line {
  const char* name;
  const char* figure;
  const char* transport;
  Waiting waiting;
  /// Starts a ServerProcess of its own, and returns the figure or throws.
  std::function<double(const Trial&)> measure;
};

// A group of lines has a file to itself, and a place in `allLines`.
std::vector<Line> workloadLines();
std::vector<Line> cacheLines();
std::vector<Line> rpcLines();
std::vector<Line> messageLines();

/// Measures and prints the lines that `only` selects by NAME or NAME:FIGURE, or all if it is empty.
void printLines(const std::vector<std::string>& only, const Options& options, Duration time);

}  // namespace errand::cli
