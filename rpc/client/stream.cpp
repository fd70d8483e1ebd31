#include <errand/rpc/client/stream.h>

namespace errand::detail {
namespace {

// Each call's deadline runs while it waits, so a slow consumer must not have thousands of small ones ahead.
constexpr uint64_t kMostUnansweredCalls = 256;

}  // namespace

wire::StreamPlace Stream::add(uint64_t costBytes) {
  unanswered_.take(costBytes);
  return {id_, next_++};
}

Stream::Stream(CallRuntime& node) : node_(node), id_(node.nextToken()) {
  const Options& options = node.loop().options();
  unanswered_.setLimits(std::min(kMostUnansweredCalls, options.maxQueuedCalls),
                        std::min(options.streamAheadBytes, options.maxQueuedBytes / 2));
}

bool Stream::hasRoom() const { return earliestFailure_.ok() && unanswered_.hasRoom(1); }

void Stream::onEnded(uint64_t number, uint64_t costBytes, const Status& status) {
  unanswered_.give(costBytes);
  ++ended_;
  furthestEnded_ = std::max(furthestEnded_, number);
  if (!status && (earliestFailure_ || number < earliestFailed_)) {
    earliestFailure_ = status;
    earliestFailed_ = number;
  }
  // Failed may only say that an earlier call failed, which ends later if it has lent memory.
  const bool causeIsKnown =
      ended_ > furthestEnded_ || (!earliestFailure_ && earliestFailure_.error().code() != ErrorCode::Failed);
  if (status_ && causeIsKnown) status_ = earliestFailure_;
  for (auto [waiters, satisfied] : {std::pair{&wantRoom_, hasRoom()}, {&wantIdle_, idle()}}) {
    if (!satisfied && status_) continue;
    for (const Rc<Operation>& waiter : *waiters) waiter->finish(status_);
    waiters->clear();
  }
}

Pending<void> Stream::waitIn(Waiters& waiters, bool satisfied) {
  struct Wait : Operation {
    using Operation::Operation;
    std::string_view label() const override { return "a stream"; }
    // The stream's calls go on, so they must not seem safe to send again.
    void cancel(const Error& why, Urgency) override { finish(why.withDelivery(Delivery::Unknown)); }
  };
  const Rc<Operation> waiter(makeOperation<Wait>(&node_).get());
  // Even with room, so that a cancelled producer stops.
  node_.current().adopt(*waiter);
  if (satisfied || !status_) {
    waiter->finish(status_);
  } else {
    while (!waiters.empty() && waiters.back()->done()) waiters.pop_back();
    waiters.push_back(waiter);
  }
  return Pending<void>(*waiter);
}

}  // namespace errand::detail
