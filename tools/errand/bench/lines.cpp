#include "bench/lines.h"

#include <errand/transport/base/text.h>

#include <algorithm>
#include <cstdio>

#include "bench/server_process.h"

namespace errand::cli {
namespace {

using detail::concat;

std::vector<Line> allLines() {
  std::vector<Line> lines;
  for (const auto group : {rpcLines, messageLines}) {
    for (const Line& line : group()) lines.push_back(line);
  }
  return lines;
}

bool selects(const std::string& selector, const Line& line) {
  return selector == line.name || selector == detail::lowerCase(concat(line.name, ":", line.figure));
}

std::vector<Line> selectLines(const std::vector<std::string>& only) {
  std::vector<Line> lines = allLines();
  for (const std::string& selector : only) {
    if (std::any_of(lines.begin(), lines.end(), [&](const Line& line) { return selects(selector, line); }))
      continue;
    std::string message = concat("--only: there is no line \"", detail::printable(selector),
                                 "\"; expected NAME or NAME:FIGURE from");
    for (const Line& line : lines) message += concat("\n  ", line.name, ":", line.figure);
    throw Exception(ErrorCode::InvalidArgument, message);
  }
  std::erase_if(lines, [&](const Line& line) {
    return !only.empty() &&
           std::none_of(only.begin(), only.end(), [&](const auto& name) { return selects(name, line); });
  });
  return lines;
}

/// A stray variable would otherwise change the figures unnoticed.
void warnOfChangedOptions(Options options) {
  const Options standard;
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

void Trial::requireTransport(std::string_view transport) const {
  if (transport == options.transports) return;
  throw Exception(ErrorCode::Failed, concat("it ran over ", transport, ", not ", options.transports));
}

void printLines(const std::vector<std::string>& only, const Options& options, Duration time) {
  const std::vector<Line> lines = selectLines(only);
  if (!ServerProcess::canPin())
    throw Exception(ErrorCode::Failed, "--lines needs two CPUs, and this process may use only one");
  warnOfChangedOptions(options);

  for (const Line& line : lines) {
    Trial trial{options, time};
    trial.options.transports = line.transport;
    trial.options.waiting = line.waiting;
    trial.options.readEnvironment = false;
    try {
      printf("%s %s %.3f\n", line.name, line.figure, line.measure(trial));
    } catch (const Exception& exception) {
      throw Exception(exception.error().withContext(concat(line.name, " ", line.figure)));
    }
  }
}

}  // namespace errand::cli
