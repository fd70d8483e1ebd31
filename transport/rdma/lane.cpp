#include <errand/transport/rdma/lane.h>

#include <errand/transport/rdma/hub.h>

#include <algorithm>

namespace errand::detail {
namespace {

// A device flushes a halted queue without the peer's help, so only a broken one takes this long.
constexpr Duration kFlushPatience = std::chrono::seconds(1);

size_t borrowedBy(const Lane::Entry& entry) {
  return entry.region ? entry.work.first.sizeBytes + entry.work.second.sizeBytes : 0;
}

}  // namespace

Lane::Lane(Hub& hub) : hub_(hub), window_(hub.receives()) { hub_.add(*this); }

Lane::~Lane() {
  pipe_.reset();
  while (retired_ < pushed_) retireOne();
  hub_.remove(*this);
}

Status Lane::open(const Route& route) {
  auto pipe = hub_.path().createPipe(*this, route);
  if (!pipe) return pipe.error();
  pipe_ = *std::move(pipe);
  port_ = route.port;
  return {};
}

bool Lane::hasRoom() {
  const uint64_t size = pushed_ - retired_;
  // If not, it has work that is signalled or will be, whose completion wakes it.
  return status_ && (size < kOwnEntries || (size < kDepth - kPartingEntries && hub_.hasSharedEntry()));
}

Slot* Lane::takeSlot() {
  if (slotsHeld_ >= hub_.maxSlotsPerLane()) return nullptr;
  Slot* slot = hub_.takeSlot(*this);
  if (slot != nullptr) ++slotsHeld_;
  return slot;
}

void Lane::giveBack(Slot* slot) {
  if (slotsHeld_-- == hub_.maxSlotsPerLane()) wake();
  hub_.giveBack(slot);
}

void Lane::push(Entry entry) {
  if (pushed_ - retired_ >= kOwnEntries) hub_.countSharedEntries(1);
  // Work that holds nothing and that nobody waits for needs no completion of its own.
  signalDue_ |= !entry.work.inlined || entry.operation != nullptr;
  if (++unsignalled_ == kOwnEntries) {
    entry.work.signalled = true;
    signalDue_ = false;
    unsignalled_ = 0;
  }
  borrowedBytes_ += borrowedBy(entry);
  if (!entry.work.inlined && entry.work.first.sizeBytes <= hub_.path().maxDeviceMemoryBytes())
    moveToDevice(entry);
  at(pushed_++) = std::move(entry);
}

void Lane::moveToDevice(Entry& entry) {
  const bool isPacket =
      entry.work.kind == Work::Kind::Send || entry.work.kind == Work::Kind::SendWithImmediate;
  if (!isPacket || entry.region || !hub_.path().tryMoveToDevice(entry.work.first)) return;
  entry.onDevice = true;
  giveBack(std::exchange(entry.slot, nullptr));
}

void Lane::post() {
  if (posted_ == pushed_ || !status_) return;
  if (std::exchange(signalDue_, false)) {
    at(pushed_ - 1).work.signalled = true;
    unsignalled_ = 0;
  }
  const uint64_t end = pipe_->post(posted_, pushed_);
  if (end != posted_) hub_.onPosted(end - posted_);
  for (; posted_ < end; ++posted_) {
    if (Entry& entry = at(posted_); entry.work.inlined) giveBack(std::exchange(entry.slot, nullptr));
  }
}

void Lane::onCompleted(uint64_t number) {
  while (retired_ <= number && retired_ < posted_) {
    if (const Entry& entry = at(retired_); entry.copyTo != nullptr && status_) copyOut(entry);
    retireOne();
  }
  wake();
}

void Lane::copyOut(const Entry& entry) {
  const Bytes bytes(entry.work.first.data, entry.work.first.sizeBytes);
  if (entry.work.kind == Work::Kind::Atomic && (pipe_->atomics().bigEndianWidths & bytes.size()) != 0) {
    std::ranges::reverse_copy(bytes, entry.copyTo);
  } else {
    copyBytes(entry.copyTo, bytes);
  }
}

void Lane::retireOne() {
  if (pushed_ - retired_ > kOwnEntries) hub_.countSharedEntries(-1);
  Entry& entry = at(retired_++);
  borrowedBytes_ -= borrowedBy(entry);
  entry.region.reset();
  if (entry.slot != nullptr) giveBack(entry.slot);
  if (entry.onDevice) hub_.path().freeOnDevice(entry.work.first);
}

void Lane::onOutcomeLost(uint64_t number) {
  at(number).copyTo = nullptr;
  lostOutcomes_.push_back(number);
}

bool Lane::takeLostOutcome(uint64_t end) {
  const bool lost = std::ranges::count(lostOutcomes_, end - 1) > 0;
  std::erase_if(lostOutcomes_, [&](uint64_t number) { return number < end; });
  return lost;
}

void Lane::onQuiesced() {
  unquiesced_ = std::max(unquiesced_ - 1, -1);
  wake();
}

void Lane::fail(const Error& error) {
  if (!status_) return;
  status_ = error;
  wake();
}

void Lane::wake() { hub_.markDue(*this); }

// The number after the last work before `end` that uses the operation's own memory, or 0.
uint64_t Lane::endOfBorrowing(const Completion* operation, uint64_t end) {
  for (; end > retired_; --end) {
    const Entry& entry = at(end - 1);
    if (entry.region && (operation == nullptr || entry.operation == operation)) return end;
  }
  return 0;
}

bool Lane::waitUntilRetired(uint64_t end, Duration patience) {
  return hub_.waitUntil(patience, [&] {
    post();
    return retired_ >= end || (!status_ && !halted_);
  }) && retired_ >= end;
}

void Lane::disown(const Completion* operation, Duration patience) {
  for (uint64_t number = retired_; number < pushed_; ++number) {
    if (operation == nullptr || at(number).operation == operation) at(number).copyTo = nullptr;
  }
  if (halted_ || waitUntilRetired(endOfBorrowing(operation, pushed_), patience)) return;
  fail(takenBackError());
  halt();
}

Error Lane::takenBackError() {
  return {ErrorCode::Disconnected, "memory had to be taken back from an RDMA transfer that would not end"};
}

void Lane::halt() {
  if (std::exchange(halted_, true)) return;
  fail(Error(ErrorCode::Disconnected, "the connection was closed"));
  pipe_->halt();
  if (!waitUntilRetired(endOfBorrowing(nullptr, posted_), kFlushPatience)) pipe_.reset();
  for (uint64_t number = retired_; number < pushed_; ++number) at(number).region.reset();
  borrowedBytes_ = 0;
}

}  // namespace errand::detail
