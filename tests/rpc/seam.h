// A node on virtual time, for tests that play the other side of the call seam by hand.
#pragma once

#include "../protocols/echo.h"

#include <errand/rpc/core/node_core.h>

namespace errand::test {

struct SeamRig {
  /// The one segment of a message whose root is a struct that starts with `value`.
  static std::vector<uint64_t> messageOf(uint64_t value) { return {uint64_t{1} << 32, value}; }
  static uint64_t valueIn(Bytes message) {
    BOOST_REQUIRE(message.size() == 16U);
    uint64_t value = 0;
    std::memcpy(&value, message.data() + 8, sizeof value);
    return value;
  }

  void runFor(Duration time) { simulation.runFor(time); }

  Simulation simulation;
  Node node{pinnedOptions(), simulation.environment("host")};
  detail::NodeCore& core = detail::coreOf(node);
};

}  // namespace errand::test
