#include "bench/lines.h"

#include <algorithm>

#include "text.h"

namespace errand::cli {
namespace {

std::vector<Line> allLines() {
  std::vector<Line> lines;
  for (const auto group : {workloadLines, cacheLines, rpcLines, messageLines}) {
    for (const Line& line : group()) lines.push_back(line);
  }
  return lines;
}

bool selects(const std::string& selector, const Line& line) {
  return selector == line.name || selector == lowerCase(concat(line.name, ":", line.figure));
}

std::vector<Line> selectLines(const std::vector<std::string>& only) {
  std::vector<Line> lines = allLines();
  for (const std::string& selector : only) {
    if (std::any_of(lines.begin(), lines.end(), [&](const Line& line) { return selects(selector, line); }))
      continue;
    std::string message =
        concat("--only: there is no line \"", printable(selector), "\"; expected NAME or NAME:FIGURE from");
    for (const Line& line : lines) message += concat("\n  ", line.name, ":", line.figure);
    throw Exception(ErrorCode::InvalidArgument, message);
  }
  std::erase_if(lines, [&](const Line& line) {
    return !only.empty() &&
           std::none_of(only.begin(), only.end(), [&](const auto& name) { return selects(name, line); });
  });
  return lines;
}

}  // namespace

void printLines(const std::vector<std::string>& only, const Options& options, Duration time) {
  for (const Line& line : selectLines(only)) {
    const Trial trial(options, line.transport, line.waiting, time);
    try {
      printFigure(line.name, line.figure, line.measure(trial));
    } catch (const Exception& exception) {
      throw Exception(exception.error().withContext(concat(line.name, " ", line.figure)));
    }
  }
}

}  // namespace errand::cli
