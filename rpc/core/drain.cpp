#include <errand/rpc/core/drain.h>

#include <errand/transport/base/text.h>

namespace errand::detail {

Pending<void> Drain::start(Duration timeout) {
  const auto watcher = makeOperation<Operation>(&node_);
  node_.root().adopt(*watcher);
  if (watcher->done()) return Pending<void>(*watcher);
  watchers_.push_back(watcher);
  node_.startDraining(job_);
  peers_.directory().reviewHealth();
  for (const auto& service : services_) service->onDrain();
  engine_.stopListening();
  stock_.stopListening();
  // A caller that is about to fetch the fields of a reply still can.
  const Duration patience = std::min<Duration>(node_.loop().options().graceTime, timeout / 4);
  for (const auto& connection : engine_.connections()) connection->outbox().limitUnfetchedTime(patience);
  if (timeout < node_.loop().remaining(timer_)) node_.loop().startTimer(timer_, timeout);
  node_.checkDrain();
  return Pending<void>(*watcher);
}

void Drain::stopConnecting() {
  // A node that is going has said why already.
  if (!std::exchange(closing_, true) && node_.root().cancellation().ok())
    peers_.close(Error(ErrorCode::Disconnected, "this node has been drained"));
}

void Drain::advance() {
  if (!closing_ && node_.callsUnderWay() == 0 && (!mayClose_ || mayClose_())) {
    stopConnecting();
    for (const auto& connection : engine_.connections()) connection->close();
    stock_.close(Error(ErrorCode::Disconnected, "this node has been drained"));
  }
  if (!closing_ || engine_.connectionCount() + stock_.connectionCount() > 0) return;
  timer_.stop();
  for (const auto& watcher : std::exchange(watchers_, {})) watcher->finish(outcome_);
}

void Drain::cutOff() {
  if (!closing_) {
    outcome_ = Error(ErrorCode::DeadlineExceeded,
                     concat("draining timed out, and cut off ", node_.callsUnderWay(), " calls"));
  }
  stopConnecting();
  for (const auto& connection : engine_.connections()) {
    connection->abort(Error(ErrorCode::Disconnected, "this node has been drained"));
  }
  stock_.cutOff(Error(ErrorCode::Disconnected, "this node has been drained"));
  advance();
}

}  // namespace errand::detail
