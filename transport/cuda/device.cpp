#include <errand/transport/cuda/device.h>

#include <errand/transport/base/text.h>

#include <algorithm>
#include <atomic>

namespace errand::detail::cuda {
namespace {

// Pinning takes milliseconds, so it is done ahead and seldom.
constexpr size_t kBlockBytes = 32 << 20;
constexpr size_t kStagingAlignment = 256;
constexpr size_t kMaxHolds = 4096;
// The driver takes this to mean its highest. Streams of another priority than the user's are less likely to
// share a hardware queue with one that is held.
constexpr int kPriority = -100;

// It runs on the driver's thread, and may make no CUDA call. `cuGetErrorName` would be one.
void onReached(Stream, Code code, void* argument) {
  const std::unique_ptr<DeviceKind::Done> done(static_cast<DeviceKind::Done*>(argument));
  (*done)(code == kSuccess ? Status()
                           : Error(ErrorCode::Failed, concat("the GPU failed with CUDA error ", code)));
}

}  // namespace

Device::Current::Current(const Device& device)
    : driver_(device.driver_), pushed_(driver_.ctxPushCurrent(device.context_) == kSuccess) {}

Device::Current::~Current() {
  Context popped = nullptr;
  if (pushed_) driver_.ctxPopCurrent(&popped);
}

Status Device::open() {
  Code code = driver_.init(0);
  if (code == kSuccess) code = driver_.deviceGet(&handle_, ordinal_);
  if (code == kSuccess) code = driver_.devicePrimaryCtxRetain(&context_, handle_);
  if (code != kSuccess) {
    context_ = nullptr;
    return driver_.check(code, concat("opening GPU ", ordinal_));
  }
  const Current current(*this);
  for (Stream& stream : streams_) {
    code = driver_.streamCreateWithPriority(&stream, kNonBlockingStream, kPriority);
    if (code != kSuccess) return driver_.check(code, "making a CUDA stream");
  }
  if (Status status = addBlock(kBlockBytes); !status) return status;
  Block& first = blocks_.front();
  auto* words = reinterpret_cast<uint32_t*>(first.start + *first.gaps.take(kMaxHolds * sizeof(uint32_t)));
  for (size_t i = 0; i < kMaxHolds; ++i) freeWords_.push_back(new (words + i) uint32_t(0));
  return {};
}

Device::~Device() {
  if (context_ == nullptr) return;
  {
    const Current current(*this);
    for (Stream stream : streams_) {
      if (stream != nullptr) driver_.streamDestroy(stream);
    }
    for (const Block& block : blocks_) driver_.memFreeHost(block.start);
  }
  driver_.devicePrimaryCtxRelease(handle_);
}

int Device::attribute(unsigned which) const {
  int value = 0;
  return driver_.deviceGetAttribute(&value, which, handle_) == kSuccess ? value : 0;
}

std::string Device::busAddress() const {
  std::array<char, 32> text{};
  return driver_.deviceGetPCIBusId(text.data(), text.size() - 1, handle_) == kSuccess ? lowerCase(text.data())
                                                                                      : "";
}

Status Device::addBlock(size_t sizeBytes) {
  const Current current(*this);
  void* memory = nullptr;
  const Code code = driver_.memHostAlloc(&memory, sizeBytes, kPortableHostMemory | kMappedHostMemory);
  if (code != kSuccess) return driver_.check(code, "pinning memory for staging");
  blocks_.emplace_back(Block{static_cast<std::byte*>(memory), {}}).gaps.give({0, sizeBytes});
  return {};
}

Result<Buffer> Device::allocateStaging(size_t sizeBytes) {
  const size_t takenBytes = roundUp(sizeBytes, kStagingAlignment);
  std::unique_lock lock(mutex_);
  auto block = blocks_.begin();
  std::optional<size_t> offset;
  while (!(offset = block->gaps.take(takenBytes))) {
    if (std::next(block) == blocks_.end()) {
      if (Status status = addBlock(std::max(takenBytes, kBlockBytes)); !status) return status.error();
    }
    ++block;
  }
  lock.unlock();
  const auto giveBack = [self = shared_from_this(), block, takenBytes](std::byte* memory) {
    const std::lock_guard held(self->mutex_);
    block->gaps.give({static_cast<size_t>(memory - block->start), takenBytes});
  };
  std::byte* memory = block->start + *offset;
  return Buffer({memory, sizeBytes}, std::shared_ptr<std::byte>(memory, giveBack));
}

// cuLaunchHostFunc would not call back after a failure on the device.
void Device::whenReached(Stream stream, DeviceKind::Done done) const {
  auto* waiter = new DeviceKind::Done(std::move(done));
  const Code code = driver_.streamAddCallback(stream, &onReached, waiter, 0);
  if (code == kSuccess) return;
  const std::unique_ptr<DeviceKind::Done> refused(waiter);
  // Its memory is in use until then, and there is no other way to learn when that is.
  if (std::ranges::count(streams_, stream) > 0) driver_.streamSynchronize(stream);
  (*refused)(driver_.check(code, "waiting for a CUDA stream"));
}

// The stream waits for a word to reach its next value. A word only goes up, so it can be used again at once.
Result<std::shared_ptr<const void>> Device::hold(Stream stream) {
  if (driver_.streamWaitValue32 == nullptr)
    return Error(ErrorCode::Unimplemented, "holding a stream needs the driver of CUDA 11.7 or later");
  std::unique_lock lock(holdMutex_);
  if (freeWords_.empty())
    return Error(ErrorCode::Overloaded, concat(kMaxHolds, " transfers are holding CUDA streams already"));
  uint32_t* word = freeWords_.back();
  freeWords_.pop_back();
  lock.unlock();
  std::shared_ptr<const void> held(word, [self = shared_from_this()](uint32_t* at) { self->release(at); });
  const Code code = driver_.streamWaitValue32(stream, reinterpret_cast<uintptr_t>(word),
                                              std::atomic_ref(*word).load() + 1, kWaitGreaterOrEqual);
  if (code != kSuccess) return driver_.check(code, "holding a CUDA stream").error();
  return held;
}

void Device::release(uint32_t* word) {
  // Work that was queued before a card wrote to the GPU is not otherwise sure to see that.
  if (driver_.flushGPUDirectRDMAWrites != nullptr && (attribute(kRdmaFlushOptions) & kFlushesFromHost) != 0) {
    const Current current(*this);
    driver_.flushGPUDirectRDMAWrites(kFlushCurrentContext, kFlushToOwner);
  }
  ++std::atomic_ref(*word);
  const std::lock_guard lock(holdMutex_);
  freeWords_.push_back(word);
  disposeIfUnheld();
}

void Device::dispose(Code (*how)(Pointer), Pointer memory) {
  const std::lock_guard lock(holdMutex_);
  disposals_.emplace_back(how, memory);
  disposeIfUnheld();
}

void Device::disposeIfUnheld() {
  if (disposals_.empty() || freeWords_.size() < kMaxHolds) return;
  const Current current(*this);
  for (const auto& [how, memory] : std::exchange(disposals_, {})) how(memory);
}

}  // namespace errand::detail::cuda
