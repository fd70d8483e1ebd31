#include <errand/rpc/core/drain.h>

#include <errand/rpc/core/node_core.h>
#include <errand/transport/base/text.h>

namespace errand::detail {

Pending<void> Drain::start(Duration timeout) {
  const auto watcher = makeOperation<Operation>(&node_);
  node_.root().adopt(*watcher);
  if (watcher->done()) return Pending<void>(*watcher);
  watchers_.push_back(watcher);
  started_ = true;
  node_.engine().stopListening();
  if (timeout < node_.loop().remaining(timer_)) node_.loop().startTimer(timer_, timeout);
  check();
  return Pending<void>(*watcher);
}

void Drain::check() {
  if (started_) node_.loop().post(job_);
}

void Drain::advance() {
  if (!closing_ && node_.callsUnderWay() == 0 && (!mayClose_ || mayClose_())) {
    closing_ = true;
    for (const auto& connection : node_.engine().connections()) connection->close();
  }
  if (!closing_ || node_.engine().connectionCount() > 0) return;
  timer_.stop();
  for (const auto& watcher : std::exchange(watchers_, {})) watcher->finish(outcome_);
}

void Drain::cutOff() {
  if (!closing_) {
    outcome_ = Error(ErrorCode::DeadlineExceeded,
                     concat("draining timed out, and cut off ", node_.callsUnderWay(), " calls"));
  }
  closing_ = true;
  for (const auto& connection : node_.engine().connections()) {
    connection->abort(Error(ErrorCode::Disconnected, "this node has been drained"));
  }
  advance();
}

}  // namespace errand::detail
