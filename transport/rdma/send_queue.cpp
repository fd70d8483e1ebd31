#include <errand/transport/rdma/send_queue.h>

#include <errand/transport/rdma/device_context.h>

#include <algorithm>

namespace errand::detail {
namespace {

// Among thousands of links, most never have more than a few entries.
constexpr uint32_t kFirstEntriesIfShared = 8;

size_t borrowedBy(const SendQueue::Entry& entry) {
  return entry.region ? entry.work.first.sizeBytes + entry.work.second.sizeBytes : 0;
}

}  // namespace

SendQueue::SendQueue(DeviceContext& context) : context_(context), window_(context.receives()) {
  resize(context.sharesQueuePairs() ? kFirstEntriesIfShared : kDepth);
  context_.add(*this);
}

SendQueue::~SendQueue() {
  queuePair_.reset();
  while (retired_ < pushed_) retireOne();
  setStalled(false);
  context_.remove(*this);
}

Status SendQueue::open(const Route& route) {
  auto queuePair = context_.path().createQueuePair(*this, route);
  if (!queuePair) return queuePair.error();
  queuePair_ = *std::move(queuePair);
  port_ = route.port;
  return {};
}

void SendQueue::resize(uint32_t entries) {
  std::vector<Entry> ring(entries);
  for (uint64_t number = retired_; number < pushed_; ++number) ring[number % entries] = std::move(at(number));
  ring_ = std::move(ring);
  mask_ = entries - 1;
  sureEntries_ = std::min(kOwnEntries, entries - kPartingEntries);
}

// If it finds none, it has work that is signalled or will be, whose completion wakes it.
bool SendQueue::findRoom() {
  const uint64_t size = pushed_ - retired_;
  if (size >= kDepth - kPartingEntries || (size >= kOwnEntries && !context_.hasSharedEntry())) return false;
  try {
    if (size >= ring_.size() - kPartingEntries) resize(2 * ring_.size());
  } catch (const std::bad_alloc&) {
    return false;
  }
  return true;
}

void SendQueue::setStalled(bool stalled) {
  if (std::exchange(stalled_, stalled) != stalled) context_.countStalled(stalled ? 1 : -1);
}

Slot* SendQueue::takeSlot() {
  if (slotsHeld_ >= context_.maxSlotsPerSendQueue()) return nullptr;
  Slot* slot = context_.takeSlot(*this);
  if (slot != nullptr) ++slotsHeld_;
  return slot;
}

void SendQueue::giveBack(Slot* slot) {
  if (slotsHeld_-- == context_.maxSlotsPerSendQueue()) wake();
  context_.giveBack(slot);
}

void SendQueue::push(Entry entry) {
  if (pushed_ - retired_ >= kOwnEntries) context_.countSharedEntries(1);
  // Work that holds nothing and that nobody waits for needs no completion of its own.
  signalDue_ |= !entry.work.inlined || entry.operation != nullptr;
  if (++unsignalled_ == kOwnEntries) {
    entry.work.signalled = true;
    signalDue_ = false;
    unsignalled_ = 0;
  }
  borrowedBytes_ += borrowedBy(entry);
  if (!entry.work.inlined && entry.work.first.sizeBytes <= context_.path().maxDeviceMemoryBytes())
    moveToDevice(entry);
  at(pushed_++) = std::move(entry);
}

void SendQueue::moveToDevice(Entry& entry) {
  if (!entry.work.isSend() || entry.region || !context_.path().tryMoveToDevice(entry.work.first)) return;
  entry.onDevice = true;
  giveBack(std::exchange(entry.slot, nullptr));
}

void SendQueue::post() {
  if (posted_ == pushed_ || !status_) return;
  if (std::exchange(signalDue_, false)) {
    at(pushed_ - 1).work.signalled = true;
    unsignalled_ = 0;
  }
  const uint64_t end = queuePair_->post(posted_, pushed_);
  if (end != posted_) context_.onPosted(end - posted_);
  for (; posted_ < end; ++posted_) {
    if (Entry& entry = at(posted_); entry.work.inlined) giveBack(std::exchange(entry.slot, nullptr));
  }
}

void SendQueue::onCompleted(uint64_t number) {
  while (retired_ <= number && retired_ < posted_) {
    if (const Entry& entry = at(retired_); entry.copyTo != nullptr && status_) copyOut(entry);
    retireOne();
  }
  wake();
}

void SendQueue::copyOut(const Entry& entry) {
  const Bytes bytes(entry.work.first.data, entry.work.first.sizeBytes);
  if (entry.work.kind == Work::Kind::Atomic && (queuePair_->atomics().bigEndianWidths & bytes.size()) != 0) {
    std::ranges::reverse_copy(bytes, entry.copyTo);
  } else {
    copyBytes(entry.copyTo, bytes);
  }
}

void SendQueue::retireOne() {
  if (pushed_ - retired_ > kOwnEntries) context_.countSharedEntries(-1);
  Entry& entry = at(retired_++);
  borrowedBytes_ -= borrowedBy(entry);
  entry.region.reset();
  if (entry.slot != nullptr) giveBack(entry.slot);
  if (entry.onDevice) context_.path().freeOnDevice(entry.work.first);
}

void SendQueue::onOutcomeLost(uint64_t number) {
  at(number).copyTo = nullptr;
  lostOutcomes_.push_back(number);
}

bool SendQueue::takeLostOutcome(uint64_t end) {
  const bool lost = std::ranges::count(lostOutcomes_, end - 1) > 0;
  std::erase_if(lostOutcomes_, [&](uint64_t number) { return number < end; });
  return lost;
}

void SendQueue::onQuiesced() {
  unquiesced_ = std::max(unquiesced_ - 1, -1);
  wake();
}

void SendQueue::onQueuePairEvent(ibv_event_type event) {
  if (event == IBV_EVENT_QP_LAST_WQE_REACHED) return onQuiesced();
  fail(Error(ErrorCode::Disconnected, ibv_event_type_str(event)).withContext("the RDMA queue pair failed"));
}

void SendQueue::fail(const Error& error) {
  if (!status_) return;
  status_ = error;
  retiredAtFailure_ = retired_;
  wake();
}

void SendQueue::wake() { context_.markDue(*this); }

// The number after the last work before `end` that uses the operation's own memory, or 0.
uint64_t SendQueue::endOfBorrowing(const void* operation, uint64_t end) {
  for (; end > retired_; --end) {
    const Entry& entry = at(end - 1);
    if (entry.region && (operation == nullptr || entry.operation == operation)) return end;
  }
  return 0;
}

bool SendQueue::waitUntilRetired(uint64_t end, Duration patience) {
  return context_.waitUntil(patience, [&] {
    post();
    return retired_ >= end || (!status_ && !halted_);
  }) && retired_ >= end;
}

void SendQueue::disown(const void* operation, Duration patience) {
  for (uint64_t number = retired_; number < pushed_; ++number) {
    if (operation == nullptr || at(number).operation == operation) at(number).copyTo = nullptr;
  }
  if (halted_ || waitUntilRetired(endOfBorrowing(operation, pushed_), patience)) return;
  fail(takenBackError());
  halt();
}

Error SendQueue::takenBackError() {
  return {ErrorCode::Disconnected, "memory had to be taken back from an RDMA transfer that would not end"};
}

void SendQueue::halt() {
  if (std::exchange(halted_, true)) return;
  fail(Error(ErrorCode::Disconnected, "the connection was closed"));
  queuePair_->halt();
  if (!waitUntilRetired(endOfBorrowing(nullptr, posted_), context_.localPatience())) {
    context_.onUnresponsive();
    queuePair_.reset();
  }
  for (uint64_t number = retired_; number < pushed_; ++number) at(number).region.reset();
  borrowedBytes_ = 0;
}

}  // namespace errand::detail
