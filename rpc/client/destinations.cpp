#include <errand/rpc/client/destinations.h>

#include <errand/transport/base/text.h>

namespace errand::detail {

void Destinations::start() {
  started_ = true;
  loop_.post(*this);
}

void Destinations::run() {
  // A selector is the user's code, and may cancel or drop the call.
  const Rc<Operation> call(&call_);
  iterating_ = true;
  for (Field& field : fields_) {
    if (Status status = status_ ? begin(field) : Status(); !status) status_ = std::move(status);
    if (aborted_) return;
  }
  iterating_ = false;
  if (!status_ || !busy()) owner_.onReceiveEnded(Status(status_));
}

Status Destinations::begin(Field& field) {
  uint32_t slot = 0;
  try {
    slot = results_.slotOf(field.selector(results_.root()));
  } catch (...) {
    return describeException();
  }
  if (slot == 0 || aborted_) return {};
  PayloadSource* source = results_.bulk(slot);
  if (source != nullptr && !source->status()) return source->status();
  if (source == nullptr || !source->waiting()) {
    return Error(ErrorCode::InvalidArgument, "a bulk field of the results has two destinations");
  }
  if (source->size() > field.destination.size()) {
    return tooLarge(source->size(), "the destination", field.destination.size());
  }
  ++busy_;
  field.slot = slot;
  source->setListener(this);
  source->receive(field.destination);
  return {};
}

void Destinations::abort(const Error& why, Urgency urgency) {
  unlink();
  aborted_ = true;
  iterating_ = true;
  for (const Field& field : fields_) {
    if (PayloadSource* source = results_.bulk(field.slot)) source->abort(why, urgency);
  }
  iterating_ = false;
}

void Destinations::onReceiveEnded(const Status& status) {
  --busy_;
  if (status_) status_ = status;
  if (!iterating_ && (!status || !busy())) owner_.onReceiveEnded(Status(status_));
}

}  // namespace errand::detail
