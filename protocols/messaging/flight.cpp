#include <errand/protocols/messaging/flight.h>

#include <errand/transport/base/text.h>

namespace errand::detail {

Error Home::reportEscapedException() {
  Error error = currentExceptionAsError();
  ++loop_.counters().callbackExceptions;
  loop_.log(LogLevel::Warning, concat("a callback threw: ", error.message()));
  return error;
}

void Flight::askToCancel() {
  if (!done_ && !home_->inForkedChild()) cancel(Error(ErrorCode::Cancelled, "cancelled"), Urgency::Agreed);
}

void Flight::abandon() {
  if (!home_->inForkedChild()) cancel(Error(ErrorCode::Cancelled, "cancelled"), Urgency::Now);
}

void Flight::expireAfter(Duration limit) {
  Loop& loop = home_->loop();
  if (done_ || home_->inForkedChild() || limit >= loop.remaining(*this)) return;
  loop.startTimer(*this, std::max(limit, Duration(0)));
}

void Flight::run() {
  Rc(this)->cancel(Error(ErrorCode::DeadlineExceeded, "the timeout passed"), Urgency::Agreed);
}

}  // namespace errand::detail
