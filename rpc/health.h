#pragma once

#include <cstdint>
#include <string>

namespace errand {

/// What a node says of itself, to its health service, its admin port and balanced references. The numbers go
/// on the wire.
enum class Health : uint8_t { Serving = 0, NotServing = 1, Draining = 2 };

/// Later releases add fields.
struct HealthReport {
  Health state = Health::Serving;
  std::string reason;
};

}  // namespace errand
