#include <errand/protocols/payload/read_ahead.h>

#include <algorithm>

namespace errand::detail {

ReadAhead::ReadAhead(Loop& loop, std::shared_ptr<const BulkData> data, Job& onChange)
    : loop_(loop), data_(std::move(data)), onChange_(&onChange), staging_(loop, *data_, *this) {
  if (data_->gate) data_->gate->watch(watch_, *this);
  PayloadSource* upstream = data_->upstream.get();
  if (upstream == nullptr) return;
  if (!upstream->waiting()) {
    // Its own failure would be misleading if an earlier attempt caused it.
    const bool failed = !upstream->status() && upstream->status().error().code() != ErrorCode::Declined;
    fail(failed ? upstream->status().error().withContext("the field that is being forwarded")
                : Error(ErrorCode::InvalidArgument, "a field can be forwarded only once, unless it is kept"));
    return;
  }
  upstream_ = upstream;
  upstream->setListener(this);
  upstream->fetch(false);
}

void ReadAhead::close() {
  onChange_ = nullptr;
  for (Staging::Slot& slot : staging_.slots()) {
    if (data_->device() == nullptr || !slot.step.running()) continue;
    // The memory is about to go back to its owner. The device may have put the copy behind held work.
    if (data_->gate) data_->gate->letGo();
    slot.step.wait();
  }
  Job::unlink();
  watch_.unlink();
  if (upstream_ == nullptr) return delete this;
  upstream_->abort(Error(ErrorCode::Declined, "the receiver wants no more of the data"));
}

void ReadAhead::fail(const Error& error) {
  if (status_) status_ = error;
  loop_.atTurnEnd(*onChange_);
}

void ReadAhead::want(uint64_t from, uint64_t upTo) {
  from = std::max(from, wantedUpTo_);
  if (from >= upTo) return;
  wanted_.push({from, upTo - from});
  wantedUpTo_ = upTo;
  loop_.atTurnEnd(*this);
}

SharedBuffer ReadAhead::at(uint64_t offset) {
  const auto slots = staging_.slots();
  const auto slot = std::ranges::upper_bound(slots, offset, {}, &Staging::Slot::end);
  if (slot == slots.end() || offset < slot->offset || offset >= filledUpTo_) return {};
  return slot->memory.slice(offset - slot->offset, std::min(slot->end(), filledUpTo_) - offset);
}

void ReadAhead::release(uint64_t offset) {
  while (!staging_.empty() && staging_.slots()[0].end() <= std::min(offset, filledUpTo_)) {
    staging_.dropFirst();
    if (!wanted_.empty()) loop_.atTurnEnd(*this);
  }
}

void ReadAhead::run() try {
  if (data_->gate && !data_->gate->status()) fail(data_->gate->status().error());
  collectSteps();
  if (addSlots() && upstream_ != nullptr)
    upstream_->fetch(wanted_.empty() && wantedUpTo_ == data_->sizeBytes);
} catch (const std::bad_alloc&) {
  fail(currentExceptionAsError());
}

void ReadAhead::collectSteps() {
  for (const Staging::Slot& slot : staging_.slots()) {
    if (slot.end() <= filledUpTo_) continue;
    if (!slot.step.started() || slot.step.running()) return;
    if (!slot.step.status()) return fail(slot.step.status().error());
    filledUpTo_ = slot.end();
    loop_.atTurnEnd(*onChange_);
  }
}

bool ReadAhead::addSlots() {
  bool added = false;
  while (status_ && !wanted_.empty() && staging_.hasRoom()) {
    ByteRange& range = wanted_.front();
    const size_t sizeBytes = std::min<uint64_t>(range.sizeBytes, Staging::kSlotBytes);
    if (data_->gate && data_->gate->readyBytes() < range.offset + sizeBytes) break;
    const auto slot = staging_.add(range.offset, range.offset, sizeBytes);
    if (!slot) {
      fail(slot.error());
      break;
    }
    if (upstream_ != nullptr) {
      upstream_->want({range.offset, sizeBytes, (*slot)->bytes().data()});
      loop_.counters().bytesForwarded += sizeBytes;
    } else {
      staging_.read(**slot);
    }
    added = true;
    range = {range.offset + sizeBytes, range.sizeBytes - sizeBytes};
    if (range.sizeBytes == 0) wanted_.pop();
  }
  return added;
}

void ReadAhead::onReceiveProgress(uint64_t offset, uint64_t sizeBytes) {
  filledUpTo_ = offset + sizeBytes;
  if (onChange_ != nullptr) loop_.atTurnEnd(*onChange_);
}

void ReadAhead::onReceiveEnded(const Status& status) {
  upstream_ = nullptr;
  if (onChange_ == nullptr) return delete this;
  if (!status) fail(status.error().withContext("the field that is being forwarded"));
}

}  // namespace errand::detail
