#pragma once

#include "echo.errand.h"

#include <errand/rpc/node.h>
#include <errand/transport/sim/simulation.h>
#include <support/checks.h>

namespace errand::test {

using namespace std::chrono_literals;

/// Every value that the handshake announces is spelt out, so that the golden frames outlast the defaults.
inline Options pinnedOptions() {
  Options options;
  options.readEnvironment = false;
  options.transports = "tcp";
  options.creditBytes = 4 << 20;
  options.maxMessageBytes = 256 << 20;
  options.maxBulkBytes = 16ULL << 30;
  options.windowCalls = 1024;
  options.windowBytes = 16 << 20;
  options.maxActorsPerConnection = 65536;
  return options;
}

/// Publishes "echo" at server:7000.
struct EchoServer {
  class Echoer final : public EchoActor {
    Task<> echo(EchoCall call) override {
      call.results().setValue(call.params().getValue());
      return {};
    }
    Task<> wait(WaitCall call) override {
      const uint64_t milliseconds = call.params().getMilliseconds();
      (void)co_await errand::sleep(milliseconds == 0 ? kForever : std::chrono::milliseconds(milliseconds));
    }
  };

  explicit EchoServer(Simulation& simulation, const Options& options = pinnedOptions())
      : node(options, simulation.environment("server")) {
    node.publish("echo", node.spawn<Echoer>());
    node.listen("*:7000");
  }
  Node node;
};

inline PendingCall<Echo::EchoResults> sendEcho(const Ref<Echo>& ref, uint64_t value,
                                               Duration timeout = 1min) {
  auto request = ref.echoRequest();
  request.setValue(value);
  return request.timeout(timeout).send();
}

}  // namespace errand::test
