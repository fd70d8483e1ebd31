#include <errand/rpc/client/landings.h>

#include <errand/transport/base/text.h>

namespace errand::detail {

void Landings::start() {
  started_ = true;
  scheduler_.loop().post(*this);
}

void Landings::run() {
  iterating_ = true;
  for (Landing& landing : landings_) {
    if (Status status = status_ ? begin(landing) : Status(); !status) status_ = std::move(status);
  }
  iterating_ = false;
  if (!status_ || !busy()) owner_.onReceiveEnded(Status(status_));
}

Status Landings::begin(Landing& landing) {
  uint32_t slot = 0;
  try {
    slot = results_.slotOf(landing.selector(results_.root()));
  } catch (...) {
    return describeException();
  }
  if (slot == 0) return {};
  PayloadReceive* incoming = results_.bulk(slot);
  if (incoming != nullptr && !incoming->status()) return incoming->status();
  if (incoming == nullptr || !incoming->waiting()) {
    return Error(ErrorCode::InvalidArgument, "a bulk field of the results has two destinations");
  }
  if (incoming->size() > landing.destination.size()) {
    return tooLarge(incoming->size(), "the destination", landing.destination.size());
  }
  ++busy_;
  landing.slot = slot;
  incoming->setListener(this);
  incoming->receive(landing.destination);
  return {};
}

void Landings::abort(const Error& why, Urgency urgency) {
  unlink();
  iterating_ = true;
  for (const Landing& landing : landings_) {
    if (PayloadReceive* incoming = results_.bulk(landing.slot)) incoming->abort(why, urgency);
  }
  iterating_ = false;
}

void Landings::onReceiveEnded(const Status& status) {
  --busy_;
  if (status_) status_ = status;
  if (!iterating_ && (!status || !busy())) owner_.onReceiveEnded(Status(status_));
}

}  // namespace errand::detail
