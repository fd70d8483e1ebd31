#include <errand/protocols/payload/payload_source.h>

#include <errand/protocols/base/cursor.h>
#include <errand/transport/base/codec.h>

namespace errand::detail {

void PayloadSource::receive(const Destination& destination) {
  const uint64_t wantedBytes = std::min(sizeBytes_, destination.size());
  DestinationCursor at(destination);
  unpacker_ = at.streamer();
  if (unpacker_ != nullptr && wantedBytes > 0) want({0, wantedBytes});
  for (; at.offset() < wantedBytes && !at.piece().empty(); at.skip(at.piece().size()))
    want({at.offset(), std::min<uint64_t>(at.piece().size(), wantedBytes - at.offset()), at.piece().data()});
  fetch(true, destination.kind());
}

void PayloadSource::fetch(bool last, MemoryKind* kind) {
  last_ = last;
  kind_ = kind;
  onFetch(std::exchange(state_, State::Receiving) == State::Waiting);
}

void PayloadSource::refuseDevice() {
  wanted_ = {};
  last_ = false;
  kind_ = nullptr;
  listener_->onDeviceRefused();
}

Status PayloadSource::copy(const Placement& into, Bytes from) const try {
  if (unpacker_ != nullptr) return unpacker_->unpack(into.offset, from);
  if (kind_ != nullptr) return kind_->copyFromHost({into.to, from.size()}, from);
  if (into.to != from.data()) copyBytes(into.to, from);
  return {};
} catch (...) {
  return currentExceptionAsError();
}

Result<Bytes> PayloadSource::store(uint64_t offset, Bytes bytes) {
  const uint64_t end = offset + bytes.size();
  const uint64_t first = doneBytes();
  while (!wanted_.empty() && wanted_.front().offset < end) {
    const Placement into = wanted_.front();
    const uint64_t sizeBytes = std::min(into.end(), end) - into.offset;
    if (Status status = copy(into, bytes.subspan(into.offset - offset, sizeBytes)); !status)
      return status.error();
    placedUpTo_ = into.offset + sizeBytes;
    wanted_.advance(sizeBytes);
  }
  if (placedUpTo_ > first && listener_ != nullptr) listener_->onReceiveProgress(first, placedUpTo_ - first);
  return last_ ? Bytes() : bytes.last(end - std::clamp(doneBytes(), offset, end));
}

void PayloadSource::markPlaced(uint64_t sizeBytes) {
  const uint64_t offset = wanted_.front().offset;
  placedUpTo_ = offset + sizeBytes;
  wanted_.advance(sizeBytes);
  if (listener_ != nullptr) listener_->onReceiveProgress(offset, sizeBytes);
}

}  // namespace errand::detail
