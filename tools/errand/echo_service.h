#pragma once

#include "commands.h"
#include "echo.errand.h"

namespace errand::cli {

/// Publishes an Echo as "echo" and a Sink as "sink". They are two actors, so that a slow upload holds up
/// nobody's ping.
void publishEchoService(Node& node, uint64_t maxSinkBytes = kMaxPayloadBytes);

}  // namespace errand::cli
