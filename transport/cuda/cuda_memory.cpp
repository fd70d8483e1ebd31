#include <errand/transport/cuda/cuda_memory.h>

#include <errand/transport/base/text.h>
#include <errand/transport/cuda/device.h>
#include <errand/transport/memory/mapping.h>

#include <map>

namespace errand {
namespace {

using namespace detail;
using namespace detail::cuda;

constexpr std::array<char, 16> kFamily{"cuda-ipc"};

enum class Order : uint8_t { None, After, Between };

class Gpu;

/// One GPU's memory, in one order with one stream.
class OrderedMemory final : public CudaMemory {
 public:
  OrderedMemory(Gpu& gpu, Device& device, Order order, Stream stream)
      : gpu_(gpu), device_(device), driver_(device.driver()), order_(order), stream_(stream) {}

  CudaMemory& after(Stream stream) override;
  CudaMemory& between(Stream stream) override;
  CudaMemory& unordered() override;
  Result<Buffer> allocate(size_t sizeBytes) override;

  Status copyFromHost(MutableBytes to, Bytes from) override {
    return copyNow(Direction::FromHost, {to, from});
  }
  Status copyToHost(MutableBytes to, Bytes from) override { return copyNow(Direction::ToHost, {to, from}); }

  Result<Allocation> allocationOf(Bytes bytes) override {
    const auto facts = PointerFacts::of(driver_.pointerGetAttributes, bytes.data());
    if (!facts.onDevice || facts.ordinal != device_.ordinal()) {
      return Error(ErrorCode::InvalidArgument,
                   concat("the memory is of the wrong kind: it was passed as that of GPU ", device_.ordinal(),
                          facts.onDevice ? concat(", and is on GPU ", facts.ordinal) : ", and is on no GPU"));
    }
    if (bytes.size() > facts.allocation.size() - (bytes.data() - facts.allocation.data()))
      return Error(ErrorCode::InvalidArgument, "the memory runs past the end of its allocation on the GPU");
    return Allocation{facts.allocation, facts.id};
  }

  Result<Buffer> allocateStaging(size_t sizeBytes) override { return device_.allocateStaging(sizeBytes); }

  void startCopies(Direction direction, std::span<const Copy> copies, Done done) override {
    const Device::Current current(device_);
    Stream stream = device_.streamFor(direction);
    Status status;
    for (size_t i = 0; i < copies.size() && status; ++i) status = enqueue(direction, copies[i], stream);
    // Those that did start use their memory until they end.
    device_.whenReached(
        stream, [status, done = std::move(done)](const Status& reached) { done(status ? reached : status); });
  }

  void whenReady(const Done& ready) override {
    const Device::Current current(device_);
    if (order_ == Order::None || driver_.streamQuery(stream_) == kSuccess) return ready({});
    device_.whenReached(stream_, ready);
  }

  Result<std::shared_ptr<const void>> holdLaterWork() override {
    if (order_ != Order::Between) return DeviceKind::holdLaterWork();
    const Device::Current current(device_);
    return device_.hold(stream_);
  }

  Result<int> exportDmaBuf(const Allocation& allocation) override {
    const Pointer start = pointerTo(allocation.bytes.data());
    if (driver_.memGetHandleForAddressRange == nullptr || device_.attribute(kDmaBufSupported) == 0)
      return Error(ErrorCode::Unimplemented, "the GPU or its driver has no dma-buf");
    if (start % pageBytes() != 0)
      return Error(ErrorCode::Unimplemented, "the allocation does not start a page");
    const Device::Current current(device_);
    int descriptor = -1;
    const Code code = driver_.memGetHandleForAddressRange(
        &descriptor, start, roundUp(allocation.bytes.size(), pageBytes()), kDmaBufHandle, 0);
    if (code != kSuccess) return driver_.check(code, "exporting a dma-buf").error();
    return descriptor;
  }

  // Transfers wait for a stream, so the driver need not be told to make its copies synchronous.
  Status prepareForPeerMemory(const Allocation& allocation) override {
    if (!PointerFacts::of(driver_.pointerGetAttributes, allocation.bytes.data()).managed) return {};
    return Error(ErrorCode::Unimplemented, "managed memory cannot be registered");
  }

  std::function<bool()> watch(const Allocation& allocation) override {
    return [ask = driver_.pointerGetAttributes, allocation] {
      const auto facts = PointerFacts::of(ask, allocation.bytes.data());
      return facts.onDevice && facts.id == allocation.id;
    };
  }

  std::string busAddress() override { return device_.busAddress(); }

  Result<PeerHandle> exportToPeer(const Allocation& allocation) override {
    const Device::Current current(device_);
    IpcHandle handle{};
    const Code code = driver_.ipcGetMemHandle(&handle, pointerTo(allocation.bytes.data()));
    if (code != kSuccess) return driver_.check(code, "making a CUDA IPC handle").error();
    return PeerHandle{kFamily, handle.bytes};
  }

  Result<SharedBuffer> openFromPeer(const PeerHandle& handle) override {
    if (handle.family != kFamily) return Error(ErrorCode::Unimplemented, "the peer's memory is not CUDA's");
    const Device::Current current(device_);
    Pointer start = 0;
    const Code code = driver_.ipcOpenMemHandle(&start, {handle.bytes}, kLazyPeerAccess);
    if (code != kSuccess) return driver_.check(code, "opening a CUDA IPC handle").error();
    const std::shared_ptr<std::byte> opened(memoryAt(start), [device = device_.shared_from_this()](auto* at) {
      device->dispose(device->driver().ipcCloseMemHandle, pointerTo(at));
    });
    // Its size is the driver's word, not the peer's.
    const Bytes whole = PointerFacts::of(driver_.pointerGetAttributes, opened.get()).allocation;
    if (whole.empty()) return Error(ErrorCode::Unimplemented, "the driver does not know the peer's memory");
    return SharedBuffer(whole.subspan(opened.get() - whole.data()), opened);
  }

 private:
  Status enqueue(Direction direction, const Copy& copy, Stream stream) const {
    const auto& [to, from] = copy;
    const Code code =
        direction == Direction::ToHost
            ? driver_.memcpyDtoHAsync(to.data(), pointerTo(from.data()), to.size(), stream)
        : direction == Direction::FromHost
            ? driver_.memcpyHtoDAsync(pointerTo(to.data()), from.data(), to.size(), stream)
            : driver_.memcpyDtoDAsync(pointerTo(to.data()), pointerTo(from.data()), to.size(), stream);
    return driver_.check(code, "copying GPU memory");
  }

  Status copyNow(Direction direction, const Copy& copy) const {
    const Device::Current current(device_);
    Stream stream = order_ == Order::None ? device_.streamFor(direction) : stream_;
    const Status status = enqueue(direction, copy, stream);
    return status ? driver_.check(driver_.streamSynchronize(stream), "copying GPU memory") : status;
  }

  Gpu& gpu_;
  Device& device_;
  const Driver& driver_;
  const Order order_;
  Stream stream_;
};

/// Owns the kinds of one GPU.
class Gpu : public std::enable_shared_from_this<Gpu> {
 public:
  explicit Gpu(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  CudaMemory& memory(Order order, Stream stream) {
    const std::lock_guard lock(mutex_);
    return kinds_.try_emplace({order, stream}, *this, *device_, order, stream).first->second;
  }

 private:
  const std::shared_ptr<Device> device_;
  std::mutex mutex_;
  std::map<std::pair<Order, Stream>, OrderedMemory> kinds_;
};

CudaMemory& OrderedMemory::after(Stream stream) { return gpu_.memory(Order::After, stream); }
CudaMemory& OrderedMemory::between(Stream stream) { return gpu_.memory(Order::Between, stream); }
CudaMemory& OrderedMemory::unordered() { return gpu_.memory(Order::None, nullptr); }

Result<Buffer> OrderedMemory::allocate(size_t sizeBytes) {
  if (sizeBytes == 0) return Buffer();
  const Device::Current current(device_);
  Pointer start = 0;
  if (const Code code = driver_.memAlloc(&start, sizeBytes); code != kSuccess)
    return driver_.check(code, concat("allocating ", formatBytes(sizeBytes), " on GPU ", device_.ordinal()))
        .error();
  const auto free = [gpu = gpu_.shared_from_this(), this](std::byte* memory) {
    device_.dispose(driver_.memFree, pointerTo(memory));
  };
  return Buffer({memoryAt(start), sizeBytes}, std::shared_ptr<std::byte>(memoryAt(start), free), this);
}

}  // namespace

Result<std::shared_ptr<CudaMemory>> CudaMemory::open(int device) {
  const Result<Driver> driver = Driver::load();
  if (!driver) return driver.error();
  const auto opened = std::make_shared<Device>(*driver, device);
  if (Status status = opened->open(); !status) return status.error();
  const auto gpu = std::make_shared<Gpu>(opened);
  return std::shared_ptr<CudaMemory>(gpu, &gpu->memory(Order::After, nullptr));
}

}  // namespace errand
