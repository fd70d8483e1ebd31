// How a PayloadReceive fetches a part that is on offer: it reads by the sender's keys, or pulls chunks.
#include <errand/protocols/receive/inbox.h>
#include <errand/protocols/receive/payload_receive.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

constexpr size_t kMaxReads = 256;
// Smaller pieces of a destination cost a link more in operations than they would in copies.
constexpr uint64_t kLeastReadBytes = 4 << 10;
constexpr uint64_t kLeastPlacedBytes = 8 << 10;
constexpr size_t kFewPieces = 16;
// A sender sees nothing of reads, and takes back a reply's fields that it believes unfetched.
constexpr Duration kReportInterval = std::chrono::milliseconds(250);

}  // namespace

bool PayloadReceive::mayReadIntoDevice() const {
  return remote_ && readable_ && writer_.link().limits().maxDeviceReadBytes > 0;
}

void PayloadReceive::fetchOffered() {
  if (readable_ && reads_.empty() && !wanted_.empty()) {
    const bool outOfKeys = keysRefused_ && regions_.find(doneBytes()) == nullptr;
    const bool suitsReads =
        device() != nullptr ||
        (placesInHostMemory() &&
         (wanted_.size() <= kFewPieces || wanted_.sizeBytes() / wanted_.size() >= kLeastReadBytes));
    if (outOfKeys || !suitsReads) startRound(false);
    if (!readable_ && device() != nullptr) return refuseDevice();
  }
  if (!readable_ && !wanted_.empty() && !std::exchange(pulling_, true)) inbox_.countPulls(1);
  const bool due =
      readable_ && !writer_.blocked() && writer_.loop().recentTime() - reportedAt_ >= kReportInterval;
  if (regions_.dropBefore(doneBytes()) || due) report();
  askForRanges();
  if (readable_ && readStatus_) startReads();
}

// A sender may be only so many batches ahead of the last report that it has read, so one that needs more
// reports than that to wait for room is at fault, and must not fill this side's memory with them.
void PayloadReceive::report() {
  if (writer_.dequeuedBytes() >= firstWaitingReport_) waitingReports_ = 0;
  if (waitingReports_ > wire::kMaxKeyBatches) return;
  sendCts(0, 0);
  if (waitingReports_++ == 0) firstWaitingReport_ = writer_.enqueuedBytes();
}

void PayloadReceive::startRound(bool withKeys) {
  ++round_;
  readable_ = withKeys;
  keysRefused_ = false;
  regions_ = {};
  askedEnds_.clear();
  askedUpTo_ = readUpTo_ = 0;
}

void PayloadReceive::askForRanges() {
  while (!askedEnds_.empty() && askedEnds_.front() <= doneBytes()) askedEnds_.pop();
  while (askedEnds_.size() < wire::kMaxAskedRanges && !keysRefused_) {
    const ByteRange range = wanted_.runFrom(askedUpTo_);
    if (range.sizeBytes == 0) return;
    if (pulling_) inbox_.window_.update(inbox_.otherMessages());
    askedEnds_.push(askedUpTo_ = range.offset + range.sizeBytes);
    sendCts(range.offset, askedUpTo_);
  }
}

void PayloadReceive::sendCts(uint64_t from, uint64_t upTo) {
  reportedAt_ = writer_.loop().recentTime();
  writer_.sendControl(wire::Kind::Cts,
                      bytesOf(wire::Cts{message_, part_, round_, readable_, from, upTo, doneBytes()}));
}

bool PayloadReceive::onKeys(const wire::KeysHead& head, Bytes regions) {
  if (!readable_ || head.round != round_ || !status_) return true;
  if (waiting() || !regions_.addBatch(head.offset, regions, askedUpTo_)) return false;
  keysRefused_ |= regions.empty();
  advance();
  return true;
}

void PayloadReceive::startReads() {
  RemoteReads& link = *writer_.link().remoteReads();
  const LinkLimits& limits = writer_.link().limits();
  const uint64_t mostBytes = device() != nullptr ? limits.maxDeviceReadBytes : limits.maxReadBytes;
  while (reads_.size() < kMaxReads && readingBytes_ < mostBytes) {
    const Placement into = wanted_.from(readUpTo_);
    const RegionTable::Entry* from = into.sizeBytes > 0 ? regions_.find(into.offset) : nullptr;
    if (from == nullptr) return;
    const MutableBytes bytes(into.to, std::min({into.sizeBytes, from->end() - into.offset, mostBytes}));
    reads_.push(bytes.size());
    readingBytes_ += bytes.size();
    readUpTo_ = into.offset + bytes.size();
    if (device() != nullptr) {
      link.readIntoDevice(from->region.key, into.offset - from->offset, bytes, *device(), *this);
    } else {
      link.read(from->region.key, into.offset - from->offset, bytes, *this);
    }
  }
}

void PayloadReceive::onComplete(const Status& status) try {
  const uint64_t sizeBytes = reads_.pop();
  readingBytes_ -= sizeBytes;
  if (readStatus_) readStatus_ = status;
  if (status_ && readStatus_) {
    inbox_.rendezvousBytes_ += sizeBytes;
    markPlaced(sizeBytes);
    return advance();
  }
  // The destination is in use until the last has ended, and what those bring comes after a gap.
  if (!reads_.empty()) return;
  if (!status_) return end(Status(status_));
  recoverFromRead(std::exchange(readStatus_, {}).error());
} catch (const std::bad_alloc&) {
  inbox_.control_.fail(currentExceptionAsError());
}

void PayloadReceive::recoverFromRead(const Error& error) {
  readUpTo_ = 0;
  if (error.code() == ErrorCode::Unimplemented) {
    if (device() != nullptr) return refuseDevice();
    startRound(false);
  } else if (error.code() == ErrorCode::Stale && round_ + 1 < wire::kMaxRounds) {
    startRound(true);
  } else {
    return end(error);
  }
  advance();
}

MutableBytes PayloadReceive::destinationOf(uint64_t offset) const {
  if (!pulling_ || wanted_.empty() || offset != doneBytes() || !placesInHostMemory()) return {};
  const Placement& into = wanted_.front();
  const bool small = wanted_.size() > kFewPieces && wanted_.sizeBytes() / wanted_.size() < kLeastPlacedBytes;
  return small ? MutableBytes() : MutableBytes(into.to, into.sizeBytes);
}

bool PayloadReceive::onChunk(uint64_t offset, Bytes piece) {
  if (!pulling_ || wanted_.empty() || askedEnds_.empty() || offset != doneBytes() ||
      piece.size() > askedEnds_.front() - offset)
    return false;
  Counters& counters = writer_.loop().counters();
  (piece.data() == wanted_.front().to ? counters.bytesPlaced : counters.bytesStaged) += piece.size();
  inbox_.rendezvousBytes_ += piece.size();
  const Result<Bytes> stored = store(offset, piece);
  stored ? advance() : end(stored.error());
  return true;
}

}  // namespace errand::detail
