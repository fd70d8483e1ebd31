#include "bench/overload.h"

#include "bench/trial.h"
#include "open_loop.h"
#include "work.errand.h"

namespace errand::cli {
namespace {

using workloads::Handler;
using workloads::OpenLoop;

class SlowService final : public workloads::SlowActor {
 public:
  explicit SlowService(Handler handler) : handler_(handler) {}

 private:
  Task<> work(WorkCall call) override {
    if (handler_ == Handler::Computes) co_return workloads::computeFor(workloads::kHandlerTime);
    const Status slept = co_await node().sleep(workloads::kHandlerTime);
    if (!slept) call.fail(slept.error());
  }

  const Handler handler_;
};

/// Each row has a server of its own, so that no backlog carries over.
struct SlowPair {
  SlowPair(const Trial& trial, Handler handler)
      : server([&](const ServerProcess::Ready& ready) {
          Node serverNode(trial.options);
          serverNode.publish("slow", serverNode.spawn<SlowService>(handler));
          ready(serverNode.listen(kAnyLoopbackPort));
          serverNode.run();
        }),
        node(trial.options),
        slow(node.connect<workloads::Slow>(server.address() + "/slow")) {
    slow.workRequest().send().wait().value();
  }

  ServerProcess server;
  Node node;
  Ref<workloads::Slow> slow;
};

Task<> callWhileMetered(Ref<workloads::Slow> slow, RateMeter& meter) {
  while (meter.another()) {
    auto reply = co_await slow.workRequest().send();
    reply.value();
  }
}

double capacityOf(const Trial& trial, Handler handler) {
  RateMeter meter(trial.time, workloads::kCapacityCalls);
  SlowPair pair(trial, handler);
  std::vector<Pending<void>> callers;
  callers.reserve(workloads::kCapacityCalls);
  for (int i = 0; i < workloads::kCapacityCalls; ++i)
    callers.push_back(pair.node.start(callWhileMetered(pair.slow, meter)));
  for (Pending<void>& caller : callers) caller.wait().value();
  return meter.perSecond();
}

void offerLoad(const Trial& trial, Handler handler, double load, double capacity) {
  // Callbacks use these two, so they outlive the node.
  std::optional<OpenLoop> calls;
  Status status;
  SlowPair pair(trial, handler);
  calls.emplace(load * capacity, trial.time);
  while (status.ok() && !calls->finished()) {
    if (const auto due = calls->takeArrival()) {
      const TimePoint arrival = *due;
      auto request = pair.slow.workRequest();
      request.timeout(std::max<Duration>(arrival + workloads::kCallTimeout - Clock::now(), Duration(1)));
      request.send().then([&, arrival](const auto& reply) {
        if (reply) return calls->ended(arrival, OpenLoop::Outcome::Served);
        const ErrorCode code = reply.error().code();
        if (code == ErrorCode::Overloaded) return calls->ended(arrival, OpenLoop::Outcome::Refused);
        // A handler that is cancelled at its deadline may answer before the caller's own timer fires.
        if (code == ErrorCode::DeadlineExceeded || code == ErrorCode::Cancelled)
          return calls->ended(arrival, OpenLoop::Outcome::Expired);
        status = reply.error();
      });
    }
    pair.node.progress();
  }
  status.value();
  calls->printRow(handler, load, capacity);
}

}  // namespace

void printOverload(const Options& options, Duration time) {
  const Trial trial(options, "tcp", Waiting::Adaptive, time);
  OpenLoop::printHeading();
  for (const Handler handler : {Handler::Computes, Handler::Awaits}) {
    const double capacity = capacityOf(trial, handler);
    for (const double load : workloads::kOfferedLoads) offerLoad(trial, handler, load, capacity);
  }
}

}  // namespace errand::cli
