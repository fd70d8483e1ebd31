#include "bench/trial.h"

#include "text.h"

namespace errand::cli {

Trial::Trial(Options base, const char* transport, Waiting waiting, Duration timeEach)
    : options(std::move(base)), time(timeEach) {
  if (!ServerProcess::canPin())
    throw Exception(ErrorCode::Failed, "this benchmark needs two CPUs, and this process may use only one");
  options.transports = transport;
  options.waiting = waiting;
  options.readEnvironment = false;
}

Trial::Trial(const Options& base, const BulkPath& path, uint64_t largestBytes, Duration timeEach)
    : Trial(base, path.transport, path.waiting, timeEach) {
  maxSinkBytes = largestBytes;
  if (path.pipelined) options.shmProcessRead = false;
}

void Trial::requireTransport(std::string_view transport) const {
  if (transport == (overCapnp ? "capnp" : options.transports)) return;
  throw Exception(ErrorCode::Failed, concat("it ran over ", transport, ", not ", options.transports));
}

Pair::Pair(const Trial& trial, void (*runServer)(Node&))
    : server([&](const ServerProcess::Ready& ready) {
        Node serverNode(trial.options);
        publishEchoService(serverNode, trial.maxSinkBytes);
        ready(serverNode.listen(trial.overCapnp ? concat("capnp://", kAnyLoopbackPort, "/echo")
                                                : kAnyLoopbackPort));
        runServer(serverNode);
      }),
      node(trial.options),
      echo(node, server.address(), kSmallBytes) {
  echo.call().value();
  trial.requireTransport(echo.ref().connection().value().transport);
}

}  // namespace errand::cli
