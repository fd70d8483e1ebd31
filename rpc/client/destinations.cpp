#include <errand/rpc/client/destinations.h>

#include <errand/transport/base/text.h>
#include <errand/transport/memory/buffer_pool.h>

namespace errand::detail {

void Destinations::add(Draft::Selector selector, BulkData destination) {
  prepareDestination(loop_, destination, Hold::Later);
  if (status_) status_ = destination.status;
  fields_.emplace_back(*this, std::move(selector), std::move(destination));
}

const Status& Destinations::lend() {
  for (Field& field : fields_) {
    if (status_) status_ = field.fetcher.hold();
  }
  return status_;
}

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
  for (uint32_t slot = 1; status_ && prefetchBytes_ > 0 && results_.bulk(slot) != nullptr; ++slot) {
    if (Status status = beginPrefetch(slot); !status) status_ = std::move(status);
  }
  iterating_ = false;
  if (!status_ || !busy()) owner_.onReceiveEnded(Status(status_));
}

Status Destinations::begin(Field& field) {
  uint32_t slot = 0;
  BulkName name;
  try {
    name = field.selector(results_.root());
    slot = results_.slotOf(name);
  } catch (...) {
    return describeException();
  }
  if ((slot == 0 && name.bytes.empty()) || aborted_) {
    field.fetcher.abort(Error(ErrorCode::Declined, "the results have no such field"), Urgency::Now);
    return {};
  }
  PayloadSource* source =
      slot != 0 ? results_.bulk(slot)
                : &field.inMessage.emplace(loop_, Attachment{SharedBuffer(name.bytes, nullptr)});
  if (source != nullptr && !source->status()) return source->status();
  if (source == nullptr || !source->waiting()) {
    return Error(ErrorCode::InvalidArgument, "a bulk field of the results has two destinations");
  }
  if (source->size() > field.fetcher.roomBytes()) {
    return tooLarge(source->size(), "the destination", field.fetcher.roomBytes());
  }
  ++busy_;
  field.fetcher.start(*source);
  return {};
}

Status Destinations::beginPrefetch(uint32_t slot) {
  PayloadSource& source = *results_.bulk(slot);
  if (!source.relayed || !source.waiting() || source.size() == 0 || source.size() > prefetchBytes_) return {};
  prefetchBytes_ -= source.size();
  Result<Buffer> buffer = loop_.buffers().allocateForReceiving(source.size());
  if (!buffer) return buffer.error();
  Field& field = fields_.emplace_back(*this, nullptr, BulkDestination(*buffer).take());
  results_.prefetched(slot) = *std::move(buffer);
  ++busy_;
  field.fetcher.start(source);
  return {};
}

void Destinations::abort(const Error& why, Urgency urgency) {
  unlink();
  aborted_ = true;
  iterating_ = true;
  for (Field& field : fields_) field.fetcher.abort(why, urgency);
  iterating_ = false;
}

void Destinations::onReceiveEnded(const Status& status) {
  --busy_;
  if (status_) status_ = status;
  if (!iterating_ && (!status || !busy())) owner_.onReceiveEnded(Status(status_));
}

}  // namespace errand::detail
