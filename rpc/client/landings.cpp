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
  if (!status_ || !busy()) owner_.onParcelEnded(Status(status_));
}

Status Landings::begin(Landing& landing) {
  uint32_t slot = 0;
  try {
    slot = results_.slotOf(landing.selector(results_.root()));
  } catch (...) {
    return describeException();
  }
  if (slot == 0) return {};
  Parcel* parcel = results_.bulk(slot);
  if (parcel != nullptr && !parcel->status()) return parcel->status();
  if (parcel == nullptr || !parcel->waiting()) {
    return Error(ErrorCode::InvalidArgument, "a bulk field of the results has two destinations");
  }
  if (parcel->size() > landing.destination.size()) {
    return tooLarge(parcel->size(), "the destination", landing.destination.size());
  }
  ++busy_;
  landing.slot = slot;
  parcel->setListener(this);
  parcel->receive(landing.destination);
  return {};
}

void Landings::abort(const Error& why, Urgency urgency) {
  unlink();
  iterating_ = true;
  for (const Landing& landing : landings_) {
    if (Parcel* parcel = results_.bulk(landing.slot)) parcel->abort(why, urgency);
  }
  iterating_ = false;
}

void Landings::onParcelEnded(const Status& status) {
  --busy_;
  if (status_) status_ = status;
  if (!iterating_ && (!status || !busy())) owner_.onParcelEnded(Status(status_));
}

}  // namespace errand::detail
