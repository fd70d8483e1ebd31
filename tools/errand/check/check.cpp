#include <errand/transport/base/text.h>

#include <algorithm>

#include "check/finding.h"
#include "check/service.h"
#include "peer/client.h"

namespace errand::cli {
namespace {

/// From an RDMA transport's detail, which starts "mlx5_0:1:3 (...), mlx5_0:1:5 (...);". Each entry is a port
/// with all its GIDs that are listed, in the form of the `devices` option.
std::vector<std::string> portsIn(const std::string& detail) {
  std::vector<std::string> ports;
  const std::string list = detail.substr(0, detail.find(';'));
  for (size_t at = 0, end = 0; (end = list.find(" (", at)) != std::string::npos;
       at = std::min(list.find(')', end), list.size()) + 3) {
    const std::string gid = list.substr(at, end - at);
    if (std::ranges::count(gid, ':') != 2) break;
    const std::string port = gid.substr(0, gid.rfind(':') + 1);
    const auto known =
        std::ranges::find_if(ports, [&](const std::string& other) { return other.starts_with(port); });
    known != ports.end() ? void(*known += "," + gid) : ports.push_back(gid);
  }
  std::ranges::sort(ports);
  return ports;
}

// Fabrics with a switch for each rail have pairs that are not meant to meet. Every port must meet some other.
bool isFailure(const Finding& finding, const std::vector<Finding>& all) {
  const auto worksWithAnother = [&](std::string Finding::*end) {
    return std::ranges::any_of(all, [&](const Finding& other) {
      return other.outcome == Finding::Outcome::Passed && other.transport == finding.transport &&
             other.*end == finding.*end;
    });
  };
  if (finding.outcome != Finding::Outcome::Unreachable) return finding.outcome == Finding::Outcome::Failed;
  return !worksWithAnother(&Finding::port) || !worksWithAnother(&Finding::peerPort);
}

}  // namespace

void check(const CheckArguments& arguments) {
  const Options options = optionsFor(arguments.timeout);
  std::vector<Finding> findings;
  std::string details, peerDetails;
  {
    Node node(options);
    const auto reply =
        node.connect<Check>(arguments.address + "/check").describeRequest().send().wait().value();
    for (const TransportInfo& own : node.transports()) {
      TransportInfo peer{own.name, false, "it does not know it"};
      for (const auto theirs : reply.getTransports()) {
        if (theirs.getName() == own.name.c_str()) peer = {own.name, theirs.getUsable(), theirs.getDetail()};
      }
      if (!own.usable || !peer.usable) {
        findings.push_back(
            {.transport = own.name, .reason = own.usable ? "at the peer: " + peer.detail : own.detail});
        continue;
      }
      details += own.detail + "\n";
      peerDetails += peer.detail + "\n";
      const size_t first = findings.size();
      for (const std::string& port : portsIn(own.detail)) {
        for (const std::string& peerPort : portsIn(peer.detail)) {
          if (Options().set("peerDevices", peerPort)) findings.push_back({own.name, port, peerPort});
        }
      }
      if (findings.size() != first + 1) findings.push_back({own.name});
    }
  }
  for (Finding& finding : findings) {
    if (finding.reason.empty()) examine(finding, options, arguments);
  }
  const auto failures =
      std::ranges::count_if(findings, [&](const Finding& finding) { return isFailure(finding, findings); });
  printReport(findings, details, peerDetails, failures == 0, arguments.json);
  if (failures > 0) throw Exception(ErrorCode::Failed, concat(failures, " of the checks failed"));
}

}  // namespace errand::cli
