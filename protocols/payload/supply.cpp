#include <errand/protocols/payload/supply.h>

namespace errand::detail {

Source Attachment::memory() const {
  if (!more) return data.bytes();
  const Source pieces = std::span<const Bytes>(more->pieces);
  return more->kind != nullptr ? Source(pieces, *more->kind) : pieces;
}

Supply::Supply(Loop& loop, const Source& memory, std::shared_ptr<const BulkData> data, Job& onChange)
    : loop_(loop),
      memory_(memory),
      data_(std::move(data)),
      onChange_(onChange),
      staged_(data_ && (data_->file || data_->upstream)),
      cursor_(memory) {
  if (data_ && data_->gate) data_->gate->watch(watch_, onChange);
  if (!status()) loop.atTurnEnd(onChange);
}

Status Supply::status() const {
  if (data_ && data_->gate && !data_->gate->status()) return data_->gate->status();
  return readAhead_ ? readAhead_->status() : Status();
}

bool Supply::suitsRemoteAccess() const {
  return staged_ || device() != nullptr || SourceCursor::suitsRemoteAccess(memory_);
}

void Supply::want(uint64_t from, uint64_t upTo) {
  if (!staged_) return;
  if (!readAhead_) readAhead_.reset(new ReadAhead(loop_, data_, onChange_));
  readAhead_->want(from, upTo);
}

Supply::Ready Supply::at(uint64_t offset) {
  if (staged_) {
    SharedBuffer bytes = readAhead_ ? readAhead_->at(offset) : SharedBuffer();
    return {SourceCursor(bytes.bytes()), bytes.size(), bytes};
  }
  const uint64_t readyBytes = data_ && data_->gate ? std::min(size(), data_->gate->readyBytes()) : size();
  if (offset >= readyBytes) return {};
  if (offset < cursor_.offset()) cursor_ = SourceCursor(memory_);
  cursor_.skip(offset - cursor_.offset());
  return {cursor_, readyBytes - offset};
}

}  // namespace errand::detail
