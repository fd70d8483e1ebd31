#include <errand/transport/rdma/remote_operations.h>

#include <errand/transport/base/text.h>
#include <errand/transport/rdma/device_context.h>

#include <algorithm>

namespace errand::detail {
namespace {

// One piece is pinned while those before it move. A cancellation waits for no more than the second figure.
constexpr size_t kMaxPieceBytes = 1 << 20;
constexpr size_t kMaxBorrowedBytes = 4 << 20;
// The rest of the send queue is for frames.
constexpr size_t kMaxEntries = SendQueue::kDepth / 2;

Rights rightFor(Work::Kind kind) {
  return kind == Work::Kind::Read ? kMayRead : kind == Work::Kind::Write ? kMayWrite : kMayUpdateAtomically;
}

}  // namespace

void RemoteOperations::open(uint32_t maxMessageBytes, uint16_t atomics) {
  maxPieceBytes_ = std::min<size_t>(maxMessageBytes, kMaxPieceBytes);
  atomics_ = atomics;
}

Status RemoteOperations::check(const Operation& operation) const {
  const RegionKey& key = operation.key;
  if ((key.rights & rightFor(operation.kind)) == 0) {
    return Error(ErrorCode::PermissionDenied, "the peer's region does not allow that");
  }
  if (operation.offset > key.sizeBytes || operation.bytes.size() > key.sizeBytes - operation.offset) {
    return Error(ErrorCode::InvalidArgument,
                 concat(operation.bytes.size(), " bytes at offset ", operation.offset,
                        " lie outside the peer's region of ", key.sizeBytes, " bytes"));
  }
  if (operation.kind != Work::Kind::Atomic) return {};
  if ((operation.update.ability() & atomics_) == 0) {
    return Error(ErrorCode::Unimplemented, "the devices do not have that atomic operation");
  }
  if ((key.address + operation.offset) % operation.bytes.size() == 0) return {};
  return Error(ErrorCode::InvalidArgument, "the word is not aligned to its size");
}

void RemoteOperations::issueWaiting(SendQueue& sendQueue) {
  KernelAllowance allowance;
  while (!waiting_.empty()) {
    Waiting& operation = waiting_.front();
    fenceNextWork_ |= std::exchange(operation.fenced, false);
    while (operation.status && !operation.bytes.empty()) {
      if (!allowance.left()) return sendQueue.wake();
      if (!issuePiece(sendQueue, operation, allowance)) return;
    }
    finishing_.push_back(
        {operation.completion, operation.end, std::move(operation.status), operation.ticket});
    waiting_.pop_front();
    if (hasFinished(&sendQueue)) sendQueue.wake();
  }
}

bool RemoteOperations::issuePiece(SendQueue& sendQueue, Waiting& operation, KernelAllowance& allowance) {
  if (!sendQueue.hasRoom() || sendQueue.pushed() - sendQueue.retired() >= kMaxEntries ||
      sendQueue.borrowedBytes() >= kMaxBorrowedBytes) {
    return false;
  }
  MutableBytes piece = operation.bytes.first(std::min<size_t>(operation.bytes.size(), maxPieceBytes_));
  SendQueue::Entry entry{.work = {.kind = operation.kind,
                                  .remoteKey = operation.key.remoteKey,
                                  .remoteAddress = operation.key.address + operation.offset,
                                  .update = operation.update},
                         .operation = operation.completion};
  const bool writes = operation.kind == Work::Kind::Write;
  entry.work.inlined = writes && piece.size() <= sendQueue.queuePair().maxInlineBytes();
  operation.copies |= entry.work.inlined || operation.kind == Work::Kind::Atomic;
  if (Pinned pinned = operation.copies ? Pinned() : pin(sendQueue, operation, piece, allowance);
      pinned.region) {
    piece = piece.first(pinned.bytes.size());
    entry.region = std::move(pinned.region);
  }
  if (!operation.status) return true;

  if (entry.region) {
    entry.work.first = {piece.data(), static_cast<uint32_t>(piece.size()), entry.region->localKey()};
    // So that its pages are unpinned as soon as it ends.
    entry.work.signalled = true;
  } else {
    if (entry.slot = operation.copies ? sendQueue.takeSlot() : nullptr; entry.slot == nullptr) return false;
    piece = piece.first(std::min(piece.size(), Slot::kBytes));
    entry.work.first = {entry.slot->data, static_cast<uint32_t>(piece.size()), entry.slot->localKey};
    if (writes) copyBytes(entry.slot->data, piece);
    entry.copyTo = writes ? nullptr : piece.data();
  }
  entry.work.fenced = std::exchange(fenceNextWork_, false);
  count(operation, piece.size());
  sendQueue.push(std::move(entry));
  operation.end = sendQueue.pushed();
  operation.offset += piece.size();
  operation.bytes = operation.bytes.subspan(piece.size());
  if (!operation.copies && !operation.bytes.empty()) sendQueue.post();
  return true;
}

// None if the operation is to be copied or has failed, either of which it then says, or is to wait for
// earlier pieces to be unpinned.
Pinned RemoteOperations::pin(const SendQueue& sendQueue, Waiting& operation, Bytes piece,
                             KernelAllowance& allowance) {
  MemoryDomain& memory = sendQueue.context().memory();
  if (operation.device != nullptr) {
    auto region = memory.devices().lasting(*operation.device, piece, allowance);
    if (region) return {piece, *std::move(region)};
    notePinFailure(region.error());
    operation.status = Error(ErrorCode::Unimplemented, region.error().message());
    return {};
  }
  const MemoryDomain::Use use{.writable = operation.kind == Work::Kind::Read};
  if (Pinned found = memory.lasting(piece, use, allowance); found.region) return found;
  if (operation.bytes.size() >= kPinningPaysBytes) {
    auto region = memory.pin(piece, memory.accessFor(use));
    if (region) return {piece, *std::move(region)};
    if (sendQueue.borrowedBytes() > 0) return {};
    notePinFailure(region.error());
  }
  operation.copies = true;
  return {};
}

void RemoteOperations::count(const Waiting& operation, size_t sizeBytes) {
  Counters& counters = loop_.counters();
  if (operation.kind == Work::Kind::Atomic) {
    ++counters.rdmaAtomics;
    counters.mlx5MaskedAtomics += (operation.update.ability() & AtomicAbilities::kOfVerbs) == 0 ? 1 : 0;
  } else if (operation.kind == Work::Kind::Write) {
    counters.bytesRdmaWritten += sizeBytes;
  } else {
    (operation.copies ? counters.bytesStaged : counters.bytesRdmaRead) += sizeBytes;
    if (operation.key.rail != 0 && !operation.copies) counters.bytesRdmaReadOnRails += sizeBytes;
  }
}

uint64_t RemoteOperations::oldestTicket() const {
  for (const Finishing& operation : finishing_) {
    if (operation.ticket != 0) return operation.ticket;
  }
  for (const Waiting& operation : waiting_) {
    if (operation.ticket != 0) return operation.ticket;
  }
  return kNoTicket;
}

void RemoteOperations::failAll(const Error& error) {
  for (const Waiting& operation : waiting_)
    finishing_.push_back({operation.completion, 0, {}, operation.ticket});
  waiting_.clear();
  for (Finishing& operation : finishing_) {
    operation.end = 0;
    operation.status = error;
  }
}

bool RemoteOperations::finishOne(SendQueue* sendQueue, uint64_t limit) {
  if (!hasFinished(sendQueue) || finishing_.front().ticket > limit) return false;
  Finishing finished = std::move(finishing_.front());
  finishing_.pop_front();
  if (finished.end != 0 && sendQueue->takeLostOutcome(finished.end)) [[unlikely]] {
    finished.status =
        Error(ErrorCode::Failed, "its send queue was reset, so it may or may not have taken effect",
              Delivery::Unknown);
  }
  finished.completion->onComplete(finished.status);
  return true;
}

void RemoteOperations::forget(const Completion* completion) {
  const auto matches = [&](const auto& item) {
    return completion == nullptr || item.completion == completion;
  };
  // A fence outlives the operation that came first after it.
  bool orphaned = false;
  for (Waiting& operation : waiting_) {
    operation.fenced |= orphaned;
    orphaned = operation.fenced && matches(operation);
  }
  fenceDue_ |= orphaned;
  std::erase_if(waiting_, matches);
  std::erase_if(finishing_, matches);
}

void RemoteOperations::notePinFailure(const Error& error) {
  ++loop_.counters().rdmaPinFailures;
  if (pinFailure_.empty()) loop_.log(LogLevel::Info, concat("copying in place of RDMA: ", error.message()));
  pinFailure_ = error.message();
}

}  // namespace errand::detail
