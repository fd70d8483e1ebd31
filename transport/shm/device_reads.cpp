#include <errand/transport/shm/device_reads.h>

#include <errand/transport/base/text.h>

#include <algorithm>

namespace errand::detail {
namespace {

// Opening is slow, but what is open cannot be freed by its owner.
constexpr Duration kKeptOpenFor = std::chrono::seconds(1);
constexpr size_t kMaxOpened = 4096;

Error mustBeStaged() { return {ErrorCode::Unimplemented, "the bytes must come through host memory"}; }

}  // namespace

void ShmDeviceReads::add(const ShmRead& read, DeviceKind& device) {
  waiting_.push_back({read, &device});
  loop_.atTurnEnd(*this);
}

void ShmDeviceReads::abandon(Completion& completion) {
  const auto matches = [&](const Read& read) { return read.completion == &completion; };
  std::erase_if(waiting_, matches);
  if (std::erase_if(batch_, matches) > 0) step_.wait();
}

void ShmDeviceReads::close() {
  step_.wait();
  waiting_.clear();
  batch_.clear();
  sources_.clear();
  opened_.clear();
  Job::unlink();
  idleTimer_.stop();
}

void ShmDeviceReads::run() {
  if (step_.running()) return;
  finishBatch();
  if (!waiting_.empty()) startBatch();
}

void ShmDeviceReads::finishBatch() {
  sources_.clear();
  while (!batch_.empty()) {
    Read read = std::move(batch_.front());
    batch_.pop_front();
    if (read.status) read.status = step_.status();
    if (!peer_.stands(read.key)) read.status = ShmPeerMemory::withdrawn();
    if (read.status) loop_.counters().bytesDeviceCopied += read.into.size();
    read.completion->onComplete(read.status);
  }
}

void ShmDeviceReads::startBatch() {
  DeviceKind& device = *waiting_.front().device;
  busAddress_ = device.busAddress();
  std::vector<DeviceKind::Copy> copies;

  for (size_t sizeBytes = 0;
       !waiting_.empty() && waiting_.front().device == &device && sizeBytes < kMaxBatchBytes;) {
    Read& read = batch_.emplace_back(std::move(waiting_.front()));
    waiting_.pop_front();
    sizeBytes += read.into.size();
    const Result<SharedBuffer> source = sourceOf(read);
    read.status = source.status();
    if (source) copies.push_back({read.into, sources_.emplace_back(*source).bytes()});
  }
  const SharedBuffer any = sources_.empty() ? SharedBuffer() : sources_.back();
  step_ = loop_.service<Background>().await(*this, any, [&](const DeviceKind::Done& done) {
    copies.empty() ? done({}) : device.startCopies(DeviceKind::Direction::OnDevice, copies, done);
  });
}

Result<SharedBuffer> ShmDeviceReads::sourceOf(const Read& read) {
  const std::optional<DeviceExport> exported = peer_.deviceExport(read.key);
  if (!exported) return mustBeStaged();
  const uint64_t address = read.key.address + read.offset;
  // A process cannot open its own handles, and has no need to.
  if (peer_.isThisProcess()) {
    const Bytes bytes(reinterpret_cast<const std::byte*>(address), read.into.size());
    return read.device->allocationOf(bytes) ? Result<SharedBuffer>(SharedBuffer(bytes, nullptr))
                                            : mustBeStaged();
  }
  const Result<SharedBuffer> whole = open(*read.device, exported->handle);
  if (!whole) return mustBeStaged();
  const uint64_t offset = address - exported->address;
  if (offset > whole->size() || read.into.size() > whole->size() - offset)
    return Error(ErrorCode::Protocol, "the peer's key lies outside its device memory");
  return whole->slice(offset, read.into.size());
}

Result<SharedBuffer> ShmDeviceReads::open(DeviceKind& device, const DeviceKind::PeerHandle& handle) {
  const std::pair name(busAddress_, std::string(asText(bytesOf(handle))));
  auto found = opened_.find(name);
  if (found == opened_.end()) {
    if (opened_.size() == kMaxOpened) return mustBeStaged();
    found = opened_.emplace(name, Opened{device.openFromPeer(handle)}).first;
    if (!found->second.memory) refusal_ = found->second.memory.status();
  }
  found->second.used = true;
  if (!idleTimer_.running()) loop_.startTimer(idleTimer_, kKeptOpenFor);
  return found->second.memory;
}

void ShmDeviceReads::closeIdle() {
  for (auto at = opened_.begin(); at != opened_.end();)
    at = std::exchange(at->second.used, false) ? std::next(at) : opened_.erase(at);
  if (!opened_.empty()) loop_.startTimer(idleTimer_, kKeptOpenFor);
}

}  // namespace errand::detail
