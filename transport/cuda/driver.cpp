#include <errand/transport/cuda/driver.h>

#include <errand/transport/base/text.h>

#include <dlfcn.h>

namespace errand::detail::cuda {

Result<Driver> Driver::load() {
  void* library = dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    return Error(ErrorCode::Unimplemented, concat("there is no CUDA driver: ", dlerror()));
  Driver driver{};
  const char* missing = nullptr;
  const auto find = [&]<class Function>(Function& function, const char* name, bool needed = true) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr && needed) missing = name;
  };
  find(driver.init, "cuInit");
  find(driver.getErrorName, "cuGetErrorName");
  find(driver.deviceGet, "cuDeviceGet");
  find(driver.deviceGetAttribute, "cuDeviceGetAttribute");
  find(driver.deviceGetPCIBusId, "cuDeviceGetPCIBusId");
  find(driver.devicePrimaryCtxRetain, "cuDevicePrimaryCtxRetain");
  find(driver.devicePrimaryCtxRelease, "cuDevicePrimaryCtxRelease_v2");
  find(driver.ctxPushCurrent, "cuCtxPushCurrent_v2");
  find(driver.ctxPopCurrent, "cuCtxPopCurrent_v2");
  find(driver.memAlloc, "cuMemAlloc_v2");
  find(driver.memFree, "cuMemFree_v2");
  find(driver.memHostAlloc, "cuMemHostAlloc");
  find(driver.memFreeHost, "cuMemFreeHost");
  find(driver.memcpyHtoDAsync, "cuMemcpyHtoDAsync_v2");
  find(driver.memcpyDtoHAsync, "cuMemcpyDtoHAsync_v2");
  find(driver.memcpyDtoDAsync, "cuMemcpyDtoDAsync_v2");
  find(driver.pointerGetAttributes, "cuPointerGetAttributes");
  find(driver.streamCreateWithPriority, "cuStreamCreateWithPriority");
  find(driver.streamDestroy, "cuStreamDestroy_v2");
  find(driver.streamQuery, "cuStreamQuery");
  find(driver.streamSynchronize, "cuStreamSynchronize");
  find(driver.streamAddCallback, "cuStreamAddCallback");
  find(driver.ipcGetMemHandle, "cuIpcGetMemHandle");
  find(driver.ipcOpenMemHandle, "cuIpcOpenMemHandle_v2");
  find(driver.ipcCloseMemHandle, "cuIpcCloseMemHandle");
  find(driver.streamWaitValue32, "cuStreamWaitValue32_v2", false);
  find(driver.memGetHandleForAddressRange, "cuMemGetHandleForAddressRange", false);
  find(driver.flushGPUDirectRDMAWrites, "cuFlushGPUDirectRDMAWrites", false);
  if (missing == nullptr) return driver;
  return Error(ErrorCode::Unimplemented, concat("the CUDA driver is too old: it has no ", missing));
}

Status Driver::check(Code code, std::string_view action) const {
  if (code == kSuccess) return {};
  const char* name = nullptr;
  return Error(code == kOutOfMemory ? ErrorCode::Overloaded : ErrorCode::Failed,
               getErrorName(code, &name) == kSuccess ? concat(action, ": ", name)
                                                     : concat(action, ": CUDA error ", code));
}

PointerFacts PointerFacts::of(decltype(Driver::pointerGetAttributes) ask, const std::byte* address) {
  unsigned type = 0, managed = 0;
  int ordinal = 0;
  unsigned long long id = 0;
  Pointer start = 0;
  size_t sizeBytes = 0;
  std::array attributes{kMemoryType, kIsManaged, kDeviceOrdinal, kBufferId, kRangeStart, kRangeSize};
  std::array<void*, attributes.size()> values{&type, &managed, &ordinal, &id, &start, &sizeBytes};
  if (ask(attributes.size(), attributes.data(), values.data(), pointerTo(address)) != kSuccess) return {};
  return {type == kDeviceMemoryType, managed != 0, ordinal, id, {memoryAt(start), sizeBytes}};
}

}  // namespace errand::detail::cuda
