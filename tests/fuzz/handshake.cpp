// Whatever a dialler or a listener says in a handshake, the worker is left with nothing of it.
#include <errand/protocols/worker.h>

#include <protocols/mock_peer.h>

#include "fuzz.h"

namespace errand::test {
namespace {

std::string handshakeFrame(Input& input) {
  const uint32_t kind = 1 + input.below(9);
  if (kind == 9) return input.bytes();
  std::string body;
  if (kind <= 2) {
    const size_t oldest = 1 + input.below(3);
    body = greeting(oldest, oldest + input.below(3), input.below(2) == 0 ? "tcp" : "verbs,tcp");
  }
  if (kind == 4 && input.below(2) == 0) body = field(11, hexOfText("verbs"));
  // A later field replaces an earlier one.
  for (size_t fields = input.below(4); fields > 0; --fields) {
    const size_t type = input.below(20);
    body += field(type, input.below(2) == 0 ? input.field(8) : input.bytes());
  }
  return frame(kind, body);
}

}  // namespace

void fuzzHandshake(Input& input) {
  using namespace std::chrono_literals;
  Simulation simulation({.rdma = true});
  Options options = lowLimits();
  options.transports = "verbs,tcp";
  Worker worker(options, simulation.environment("server"));
  Future<> sent;
  {
    MockPeer mock(simulation);
    if (input.below(2) == 0) {
      worker.listen("*:7000");
      mock.dial();
    } else {
      mock.listen();
      sent = worker.connect("mock:7000").sendTag(1, {}, {.sync = true});
      mock.receive();
    }
    while (!input.empty()) {
      mock.send(handshakeFrame(input));
      simulation.runFor(input.among<Duration>({0s, 1ms, 1ms, 4s}));
    }
  }
  simulation.runFor(1min);
  check(worker.gauges().endpoints == 0, "a connection outlives its peer");
  check(!sent.valid() || sent.ready(), "a send never ends");
}

}  // namespace errand::test
