#include "gpu_rig.h"

namespace errand::test {
namespace {

using detail::cuda::Device;

void serveWithGpu(const Arguments& arguments) {
  const auto cuda = openGpu();
  Node node(optionsFrom(arguments));
  const auto actor = node.spawn<Prober>();
  Buffer onDevice, onHost;
  actor->onScript = [&](NoteCall call) -> Task<> {
    IncomingBulk bulk = bulkOf(call);
    const uint64_t tag = call.params().getTag();
    Buffer& into = tag == 1 ? onHost : onDevice;
    if (into.size() != bulk.size())
      into = (tag == 1 ? node.allocate(bulk.size()) : cuda->allocate(bulk.size())).value();
    (co_await bulk.readInto(into)).value();
    if (tag == 2) call.results().setBulk(call.attach(std::move(into)));
  };
  announce(node, actor, arguments);
  node.run();
}

}  // namespace

const ChildRole kGpuServer("gpu server", serveWithGpu);

std::shared_ptr<CudaMemory> openGpu() {
#ifdef ERRAND_CUDA_MODEL
  // Once it is loaded, it is what its name finds.
  if (dlopen(ERRAND_CUDA_MODEL, RTLD_NOW) == nullptr) throw std::runtime_error(dlerror());
#endif
  return CudaMemory::open().value();
}

UserStream::UserStream() : device_(std::make_shared<Device>(detail::cuda::Driver::load().value(), 0)) {
  device_->open().value();
  const Device::Current current(*device_);
  const auto& driver = device_->driver();
  driver.check(driver.streamCreateWithPriority(&stream_, detail::cuda::kNonBlockingStream, 0), "stream")
      .value();
}

UserStream::~UserStream() {
  open();
  const Device::Current current(*device_);
  device_->driver().streamSynchronize(stream_);
  device_->driver().streamDestroy(stream_);
}

void UserStream::shut() {
  const Device::Current current(*device_);
  held_ = device_->hold(stream_).value();
}

void UserStream::write(MutableBytes onDevice, Bytes bytes) {
  const Buffer& pinned = staging_.emplace_back(device_->allocateStaging(bytes.size()).value());
  std::ranges::copy(bytes, pinned.data());
  const Device::Current current(*device_);
  const auto& driver = device_->driver();
  driver
      .check(driver.memcpyHtoDAsync(detail::cuda::pointerTo(onDevice.data()), pinned.data(), bytes.size(),
                                    stream_),
             "write")
      .value();
}

void UserStream::copy(MutableBytes to, Bytes from) {
  using detail::cuda::pointerTo;
  const Device::Current current(*device_);
  const auto& driver = device_->driver();
  driver
      .check(driver.memcpyDtoDAsync(pointerTo(to.data()), pointerTo(from.data()), to.size(), stream_), "copy")
      .value();
}

bool UserStream::idle() const {
  const Device::Current current(*device_);
  return device_->driver().streamQuery(stream_) == detail::cuda::kSuccess;
}

void UserStream::synchronize() const {
  const Device::Current current(*device_);
  device_->driver().check(device_->driver().streamSynchronize(stream_), "synchronize").value();
}

WithGpu::~WithGpu() {
  if (!cuda_model::present()) return;
  cuda_model::pause(false);
  BOOST_TEST(cuda_model::count("misuse") == 0U);
}

Buffer WithGpu::upload(Bytes bytes) const {
  Buffer buffer = cuda->allocate(bytes.size()).value();
  if (!bytes.empty()) cuda->copyFromHost(buffer.bytes(), bytes).value();
  return buffer;
}

std::vector<std::byte> WithGpu::download(Bytes onDevice) const {
  std::vector<std::byte> bytes(onDevice.size());
  if (!bytes.empty()) cuda->copyToHost(bytes, onDevice).value();
  return bytes;
}

}  // namespace errand::test
