#include <errand/protocols/payload/staging.h>

#include <errand/transport/memory/buffer_pool.h>

#include <algorithm>

namespace errand::detail {
namespace {

constexpr size_t kMaxSlots = 16;
// Past this much in all, or this share of the node's budget, each transfer makes do with one slot.
constexpr uint64_t kMaxSharedBytes = 256 << 20;
constexpr uint64_t kBudgetDivisor = 8;

}  // namespace

PieceIndex::PieceIndex(std::span<const Bytes> pieces) : pieces_(pieces) {
  ends_.reserve(pieces.size());
  for (const Bytes piece : pieces) ends_.push_back((ends_.empty() ? 0 : ends_.back()) + piece.size());
}

MutableBytes PieceIndex::at(uint64_t offset) const {
  const auto end = std::ranges::upper_bound(ends_, offset);
  const Bytes rest = pieces_[end - ends_.begin()].last(*end - offset);
  return {const_cast<std::byte*>(rest.data()), rest.size()};
}

struct Staging::Budget final : LoopService {
  explicit Budget(Loop& loop)
      : limitBytes(std::min(kMaxSharedBytes, loop.options().maxMemoryBytes / kBudgetDivisor)) {}
  const uint64_t limitBytes;
  uint64_t usedBytes = 0;
};

Staging::Staging(Loop& loop, const BulkData& data, Job& job)
    : loop_(loop), budget_(loop.service<Budget>()), data_(data), pieces_(data.pieces), job_(job) {}

Staging::~Staging() {
  while (!empty()) dropFirst();
}

bool Staging::hasRoom() const {
  return empty() || (slots_.size() < kMaxSlots && budget_.usedBytes < budget_.limitBytes);
}

Result<Staging::Slot*> Staging::add(uint64_t offset, uint64_t storageOffset, size_t sizeBytes) try {
  DeviceKind* device = data_.device();
  Result<Buffer> memory =
      device != nullptr ? device->allocateStaging(sizeBytes) : loop_.buffers().allocate(sizeBytes);
  if (!memory) return memory.error();
  slots_.push({offset, storageOffset, SharedBuffer(*std::move(memory)).slice(0, sizeBytes), {}});
  budget_.usedBytes += sizeBytes;
  return &slots_.items().back();
} catch (...) {
  return currentExceptionAsError();
}

void Staging::dropFirst() { budget_.usedBytes -= slots_.pop().memory.size(); }

void Staging::start(Slot& slot, DeviceKind::Direction direction) {
  Background& background = loop_.service<Background>();
  const MutableBytes bytes = slot.bytes();
  const bool reads = direction == DeviceKind::Direction::ToHost;
  if (data_.file) {
    loop_.counters().bytesFileStaged += bytes.size();
    const uint64_t offset = data_.file->offset + slot.storageOffset;
    slot.step = background.runOnThread(job_, slot.memory, [file = data_.file->file, offset, bytes, reads] {
      return reads ? readFile(file, offset, bytes) : writeFile(file, offset, bytes);
    });
    return;
  }
  loop_.counters().bytesDeviceStaged += bytes.size();
  slot.step = background.await(job_, slot.memory, [&](const DeviceKind::Done& done) {
    std::vector<DeviceKind::Copy> copies;
    for (size_t at = 0; at < bytes.size(); at += copies.back().to.size()) {
      MutableBytes onDevice = pieces_.at(slot.storageOffset + at);
      onDevice = onDevice.first(std::min(onDevice.size(), bytes.size() - at));
      const MutableBytes onHost = bytes.subspan(at, onDevice.size());
      copies.push_back({reads ? onHost : onDevice, reads ? onDevice : onHost});
    }
    data_.device()->startCopies(direction, copies, done);
  });
}

}  // namespace errand::detail
