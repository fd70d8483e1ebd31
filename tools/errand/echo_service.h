#pragma once

#include "echo.errand.h"

namespace errand::cli {

/// Publishes an Echo as "echo" and a Sink as "sink". They are two actors, so that a slow upload holds up
/// nobody's ping.
void publishEchoService(Node& node);

}  // namespace errand::cli
