#pragma once

#include <string>

namespace errand {

/// Later releases add fields.
struct TransportInfo {
  std::string name;
  bool usable = false;
  /// What it would use, or why it cannot be used.
  std::string detail;
};

}  // namespace errand
