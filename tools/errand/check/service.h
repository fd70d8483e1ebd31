#pragma once

#include "echo.errand.h"

namespace errand::cli {

inline constexpr size_t kLentBytes = 64 << 10;

/// As "check".
void publishCheckService(Node& node);

}  // namespace errand::cli
