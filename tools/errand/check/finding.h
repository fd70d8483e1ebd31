#pragma once

#include <errand/transport/base/options.h>

#include <string>
#include <vector>

#include "commands.h"

namespace errand::cli {

/// What became of one transport on one pair of ports.
struct Finding {
  enum class Outcome { Passed, Failed, Unreachable, Skipped };

  std::string transport;
  /// DEVICE:PORT at each end. Empty where there is no choice, or where Errand makes it.
  std::string port{};
  std::string peerPort{};
  Outcome outcome = Outcome::Skipped;
  /// Why it did not pass, or what it fell back to.
  std::string reason{};
  /// As in ConnectionInfo.
  std::string path{};
  /// Who refused the stale key: "card" or "peer".
  std::string staleKeyRefusedBy{};
  /// Whether a cancel came before the transfer had ended.
  bool cancelledInTime = false;
  double roundTripMicros = 0;
  double callsPerSecond = 0;
  double gigabytesPerSecond = 0;
};

/// Connects as `finding` says, tests and measures, and fills in the rest.
void examine(Finding& finding, Options options, const CheckArguments& arguments);

/// `details` has what each side says of its transports.
void printReport(const std::vector<Finding>& findings, const std::string& details,
                 const std::string& peerDetails, bool passed, bool asJson);

}  // namespace errand::cli
