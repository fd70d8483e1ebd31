#include <algorithm>
#include <cstdio>

#include "check/finding.h"
#include "json/json.h"
#include "table.h"
#include "text.h"

namespace errand::cli {
namespace {

const char* wordFor(Finding::Outcome outcome) {
  constexpr const char* kWords[] = {"passed", "failed", "unreachable", "skipped"};
  return kWords[static_cast<int>(outcome)];
}

/// "mlx5_0:1", from a list of its GIDs.
std::string portOf(const std::string& gids) { return gids.substr(0, gids.find(':', gids.find(':') + 1)); }

std::string figure(double value, int decimals) {
  char text[32];
  snprintf(text, sizeof text, "%.*f", decimals, value);
  return value > 0 ? text : "";
}

std::vector<std::string> adviceFor(const std::vector<Finding>& findings, const std::string& details,
                                   const std::string& peerDetails) {
  std::string seen;
  for (const Finding& finding : findings) seen += finding.path + "\n" + finding.reason + "\n";
  std::vector<std::string> advice;
  const auto adviseIf = [&](const std::string& text, const char* sign, const std::string& words) {
    if (text.find(sign) != std::string::npos) advice.push_back(words);
  };
  const std::string raise =
      ": raise it with `ulimit -l unlimited`, or LimitMEMLOCK=infinity. What cannot be pinned is copied.";
  adviseIf(details + seen, "RLIMIT_MEMLOCK", "The locked-memory limit is finite here, or was met" + raise);
  adviseIf(peerDetails, "RLIMIT_MEMLOCK", "The locked-memory limit is finite at the peer" + raise);
  adviseIf(seen, "lowered from",
           "A hop has a smaller MTU than the ports, which costs a wait to find out. Raise the switches' MTU, "
           "or set ERRAND_RDMA_MTU_BYTES.");
  adviseIf(seen, "one port has", "The two ports have different MTUs, and the smaller is used.");
  if (std::ranges::any_of(findings, [](const Finding& finding) {
        return finding.path.find("RoCE") != std::string::npos &&
               finding.path.find("MTU 4096") == std::string::npos;
      }))
    advice.emplace_back(
        "RoCE is fastest with an MTU of 4096, which takes 4200 or more on the interfaces and the switches.");
  adviseIf(seen, "traffic class 0",
           "Traffic class 0 is rarely lossless. Set ERRAND_RDMA_TRAFFIC_CLASS on both sides to four times "
           "the lossless DSCP.");
  adviseIf(seen, "traffic class 106",
           "Traffic class 106 is DSCP 26. If the switches keep another one lossless, set "
           "ERRAND_RDMA_TRAFFIC_CLASS on both sides.");
  adviseIf(seen, "another NUMA node",
           "A card is on another NUMA node than the process that uses it. Run that under `numactl "
           "--cpunodebind`.");
  adviseIf(
      details + peerDetails, "fork is unsafe",
      "This kernel does not keep pinned memory across fork. Programs that fork must set RDMAV_FORK_SAFE=1.");
  return advice;
}

Json jsonOf(const Finding& finding) {
  Json json{{"transport", finding.transport},
            {"port", portOf(finding.port)},
            {"peerPort", printable(portOf(finding.peerPort))},
            {"outcome", wordFor(finding.outcome)},
            {"reason", printable(finding.reason)},
            {"path", finding.path}};
  if (finding.outcome != Finding::Outcome::Passed) return json;
  json.update({{"cancelledInTime", finding.cancelledInTime},
               {"staleKeyRefusedBy", finding.staleKeyRefusedBy},
               {"roundTripMicros", finding.roundTripMicros},
               {"callsPerSecond", finding.callsPerSecond},
               {"gigabytesPerSecond", finding.gigabytesPerSecond}});
  return json;
}

}  // namespace

void printReport(const std::vector<Finding>& findings, const std::string& details,
                 const std::string& peerDetails, bool passed, bool asJson) {
  const std::vector<std::string> advice = adviceFor(findings, details, peerDetails);
  if (asJson) {
    Json all = Json::array();
    for (const Finding& finding : findings) all.push_back(jsonOf(finding));
    return printJson({{"passed", passed}, {"checks", all}, {"advice", advice}});
  }
  Table table({"transport", "ports", "result", ">round trip us", ">calls/s", ">GB/s"});
  std::string notes;
  for (const Finding& finding : findings) {
    const std::string ports =
        finding.port.empty() ? "" : portOf(finding.port) + " to " + portOf(finding.peerPort);
    // Most pairs of two kinds of port would only lengthen it.
    if (finding.outcome == Finding::Outcome::Skipped && !ports.empty()) continue;
    table.add({finding.transport, ports.empty() && !finding.path.empty() ? "as chosen" : ports,
               wordFor(finding.outcome), figure(finding.roundTripMicros, 1),
               figure(finding.callsPerSecond, 0), figure(finding.gigabytesPerSecond, 2)});
    for (const std::string& note : {finding.path, finding.reason}) {
      if (!note.empty()) notes += printable(finding.transport + ": " + note) + "\n";
    }
  }
  printf("%s%s%s", table.text().c_str(), notes.empty() ? "" : "\n", notes.c_str());
  for (const std::string& line : advice)
    printf("%sadvice: %s\n", &line == advice.data() ? "\n" : "", line.c_str());
}

}  // namespace errand::cli
