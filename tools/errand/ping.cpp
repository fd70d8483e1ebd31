#include <cinttypes>
#include <cstdio>

#include "bench/echo_clients.h"
#include "bench/measure.h"
#include "peer/client.h"

namespace errand::cli {
namespace {

Duration timeOneCall(EchoClient& client) {
  const TimePoint start = Clock::now();
  const Status status = client.call();
  const Duration elapsed = Clock::now() - start;
  if (status) return elapsed;
  // A node that has no echo service says so, which is as good an answer.
  const ErrorCode code = status.error().code();
  if ((code == ErrorCode::NotFound || code == ErrorCode::Unimplemented) && client.ref().connection())
    return elapsed;
  throw Exception(status.error());
}

}  // namespace

void ping(const PingArguments& arguments) {
  Node node(optionsFor(arguments.timeout));
  EchoClient client(node, arguments.address, kSmallBytes);
  const Duration setUp = timeOneCall(client);
  printf("connected to %s in %s\n", describeConnection(client.ref()).c_str(), formatDuration(setUp).c_str());

  Duration least = kForever, most{}, total{};
  for (uint64_t number = 1; number <= arguments.count; ++number) {
    if (number > 1 && arguments.interval > Duration(0)) node.sleep(arguments.interval).wait().value();
    const Duration elapsed = timeOneCall(client);
    printf("call %" PRIu64 ": %s\n", number, formatDuration(elapsed).c_str());
    least = std::min(least, elapsed);
    most = std::max(most, elapsed);
    total += elapsed;
  }
  printf("round trip: min %s, mean %s, max %s\n", formatDuration(least).c_str(),
         formatDuration(total / arguments.count).c_str(), formatDuration(most).c_str());
}

}  // namespace errand::cli
