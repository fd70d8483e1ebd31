// A model of libcuda.so.1, for the calls that Errand makes. Each follows NVIDIA's reference for the driver
// API.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <cstdio>
#include <cstring>

#include "control.h"
#include "gpu.h"

namespace cuda_model {
namespace {

constexpr Code kNotInitialized = 3, kInvalidDevice = 101, kInvalidContext = 201, kMapFailed = 205,
               kInvalidHandle = 400, kNotPermitted = 800;
constexpr unsigned kHostMemoryType = 1;

int theContext;
thread_local int pushedContexts = 0;

struct Handle {
  int64_t process, file;
  uint64_t inode;
  std::array<uint64_t, 5> unused{};
};

enum class Needs { Nothing, Start, Context };

/// Runs `body(gpu, lock)`, unless the call breaks a rule or a test has asked for it to fail.
template <class Body>
Code call(const char* name, Needs needs, Body body) {
  Gpu& gpu = Gpu::get();
  Gpu::Lock lock(gpu.mutex);
  ++gpu.counts[name];
  if (needs != Needs::Nothing && !gpu.started) return kNotInitialized;
  if (gpu.onOwnThread() || (needs == Needs::Context && (pushedContexts == 0 || gpu.retained == 0))) {
    ++gpu.counts["misuse"];
    return gpu.onOwnThread() ? kNotPermitted : kInvalidContext;
  }
  if (auto& [code, count] = gpu.failures[name]; count > 0) return --count, code;
  return body(gpu, lock);
}

Code misuse(Gpu& gpu, Code code) {
  ++gpu.counts["misuse"];
  return code;
}

Pointer add(Gpu& gpu, int file, size_t sizeBytes, bool imported) {
  const auto allocation = std::make_shared<Allocation>(file, sizeBytes, ++gpu.lastId, imported);
  return gpu.allocations.emplace(pointerTo(allocation->address), allocation).first->first;
}

Code remove(Gpu& gpu, Gpu::Lock& lock, Pointer memory, bool imported) {
  if (!gpu.allocations.contains(memory) || gpu.allocations[memory]->imported != imported)
    return misuse(gpu, kInvalidValue);
  gpu.synchronize(lock, nullptr);
  gpu.allocations.erase(memory);
  return kSuccess;
}

/// One end of a copy is on the host if its `host` is given.
Code copy(const char* name, Pointer to, Pointer from, const void* host, size_t sizeBytes, Stream named) {
  return call(name, Needs::Context, [&](Gpu& gpu, Gpu::Lock& lock) {
    const auto locate = [&](Pointer address) -> std::shared_ptr<std::byte> {
      if (host != nullptr && address == reinterpret_cast<uintptr_t>(host))
        return {memoryAt(address), [](std::byte*) {}};
      const auto allocation = gpu.find(address, sizeBytes);
      if (!allocation) return nullptr;
      return {allocation, allocation->bytes + (memoryAt(address) - allocation->address)};
    };
    const auto target = locate(to), source = locate(from);
    CUstream_st* stream = gpu.find(named);
    if (!target || !source || stream == nullptr)
      return misuse(gpu, stream == nullptr ? kInvalidHandle : kInvalidValue);
    gpu.enqueue(*stream, {nullptr, [=](Code failure) {
                            if (failure == kSuccess) std::memcpy(target.get(), source.get(), sizeBytes);
                          }});
    // With pageable memory, the real one may wait too.
    if (host != nullptr && !gpu.isPinned(host, sizeBytes)) gpu.synchronize(lock, stream);
    return kSuccess;
  });
}

template <class Body>
Code onStream(const char* name, Stream named, Body body) {
  return call(name, Needs::Context, [&](Gpu& gpu, Gpu::Lock& lock) {
    CUstream_st* stream = gpu.find(named);
    return stream != nullptr ? body(gpu, lock, *stream) : misuse(gpu, kInvalidHandle);
  });
}

Code deviceStatus(Gpu& gpu) {
  return gpu.failures["device"].second > 0 ? gpu.failures["device"].first : kSuccess;
}

}  // namespace

extern "C" {

Code cuInit(unsigned flags) {
  return call("cuInit", Needs::Nothing, [&](Gpu& gpu, auto&) {
    return flags != 0 ? misuse(gpu, kInvalidValue) : (gpu.started = true, kSuccess);
  });
}

Code cuGetErrorName(Code code, const char** name) {
  *name = code == kOutOfMemory     ? "CUDA_ERROR_OUT_OF_MEMORY"
          : code == kInvalidDevice ? "CUDA_ERROR_INVALID_DEVICE"
                                   : nullptr;
  return *name != nullptr ? kSuccess : kInvalidValue;
}

Code cuDeviceGet(int* device, int ordinal) {
  return call("cuDeviceGet", Needs::Start,
              [&](auto&...) { return (*device = ordinal) == 0 ? kSuccess : kInvalidDevice; });
}

Code cuDeviceGetAttribute(int* value, unsigned attribute, int) {
  return call("cuDeviceGetAttribute", Needs::Start, [&](auto&...) {
    *value = attribute == kDmaBufSupported || attribute == kRdmaFlushOptions ? 1 : 0;
    return kSuccess;
  });
}

Code cuDeviceGetPCIBusId(char* text, int sizeBytes, int) {
  return call("cuDeviceGetPCIBusId", Needs::Start, [&](auto&...) {
    std::snprintf(text, sizeBytes, "0000:CB:00.0");
    return kSuccess;
  });
}

Code cuDevicePrimaryCtxRetain(Context* context, int) {
  return call("cuDevicePrimaryCtxRetain", Needs::Start, [&](Gpu& gpu, auto&) {
    gpu.retain();
    *context = reinterpret_cast<Context>(&theContext);
    return kSuccess;
  });
}

Code cuDevicePrimaryCtxRelease_v2(int) {
  return call("cuDevicePrimaryCtxRelease", Needs::Start, [](Gpu& gpu, Gpu::Lock& lock) {
    return gpu.retained == 0 ? misuse(gpu, kInvalidContext) : (gpu.release(lock), kSuccess);
  });
}

Code cuCtxPushCurrent_v2(Context context) {
  return call("cuCtxPushCurrent", Needs::Start, [&](Gpu& gpu, auto&) {
    return static_cast<void*>(context) != &theContext ? misuse(gpu, kInvalidContext)
                                                      : (++pushedContexts, kSuccess);
  });
}

Code cuCtxPopCurrent_v2(Context* context) {
  return call("cuCtxPopCurrent", Needs::Context, [&](auto&...) {
    --pushedContexts;
    *context = reinterpret_cast<Context>(&theContext);
    return kSuccess;
  });
}

Code cuMemAlloc_v2(Pointer* memory, size_t sizeBytes) {
  return call("cuMemAlloc", Needs::Context, [&](Gpu& gpu, auto&) {
    if (sizeBytes == 0) return misuse(gpu, kInvalidValue);
    const int file = memfd_create("cuda-model", MFD_CLOEXEC);
    if (file < 0 ||
        ftruncate(file, static_cast<off_t>(errand::detail::roundUp(sizeBytes, getpagesize()))) != 0)
      return kOutOfMemory;
    *memory = add(gpu, file, sizeBytes, false);
    return kSuccess;
  });
}

Code cuMemFree_v2(Pointer memory) {
  return call("cuMemFree", Needs::Context,
              [&](Gpu& gpu, Gpu::Lock& lock) { return remove(gpu, lock, memory, false); });
}

Code cuMemHostAlloc(void** memory, size_t sizeBytes, unsigned) {
  return call("cuMemHostAlloc", Needs::Context, [&](Gpu& gpu, auto&) {
    *memory = mmap(nullptr, sizeBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (*memory == MAP_FAILED) return kOutOfMemory;
    gpu.pinned[static_cast<std::byte*>(*memory)] = sizeBytes;
    return kSuccess;
  });
}

Code cuMemFreeHost(void* memory) {
  return call("cuMemFreeHost", Needs::Context, [&](Gpu& gpu, Gpu::Lock& lock) {
    gpu.synchronize(lock, nullptr);
    const auto found = gpu.pinned.extract(static_cast<std::byte*>(memory));
    return found ? (munmap(memory, found.mapped()), kSuccess) : misuse(gpu, kInvalidValue);
  });
}

Code cuMemcpyHtoDAsync_v2(Pointer to, const void* from, size_t sizeBytes, Stream stream) {
  return copy("cuMemcpyHtoDAsync", to, reinterpret_cast<uintptr_t>(from), from, sizeBytes, stream);
}

Code cuMemcpyDtoHAsync_v2(void* to, Pointer from, size_t sizeBytes, Stream stream) {
  return copy("cuMemcpyDtoHAsync", reinterpret_cast<uintptr_t>(to), from, to, sizeBytes, stream);
}

Code cuMemcpyDtoDAsync_v2(Pointer to, Pointer from, size_t sizeBytes, Stream stream) {
  return copy("cuMemcpyDtoDAsync", to, from, nullptr, sizeBytes, stream);
}

// An address that the driver does not know is no error, and gets zeros.
Code cuPointerGetAttributes(unsigned count, unsigned* attributes, void** values, Pointer memory) {
  return call("cuPointerGetAttributes", Needs::Start, [&](Gpu& gpu, auto&) {
    const auto found = gpu.find(memory, 1);
    for (unsigned i = 0; i < count; ++i) {
      const auto give = [&](auto value) { std::memcpy(values[i], &value, sizeof value); };
      switch (attributes[i]) {
        case kMemoryType:
          give(found ? kDeviceMemoryType : gpu.isPinned(memoryAt(memory), 1) ? kHostMemoryType : 0U);
          break;
        case kIsManaged:
        case kDeviceOrdinal:
          give(0);
          break;
        case kBufferId:
          give(found ? found->id : 0);
          break;
        case kRangeStart:
          give(found ? found->address : nullptr);
          break;
        case kRangeSize:
          give(found ? found->sizeBytes : 0);
          break;
        default:
          return misuse(gpu, kInvalidValue);
      }
    }
    return kSuccess;
  });
}

Code cuStreamCreateWithPriority(Stream* stream, unsigned, int) {
  return call("cuStreamCreate", Needs::Context, [&](Gpu& gpu, auto&) {
    *stream = &gpu.streams.emplace_back();
    return kSuccess;
  });
}

Code cuStreamDestroy_v2(Stream named) {
  return onStream("cuStreamDestroy", named, [](Gpu& gpu, Gpu::Lock& lock, CUstream_st& stream) {
    gpu.synchronize(lock, &stream);
    gpu.streams.remove_if([&](const CUstream_st& one) { return &one == &stream; });
    return kSuccess;
  });
}

Code cuStreamQuery(Stream named) {
  return onStream("cuStreamQuery", named, [](Gpu& gpu, auto&, CUstream_st& stream) {
    return stream.queue.empty() ? deviceStatus(gpu) : kNotReady;
  });
}

Code cuStreamSynchronize(Stream named) {
  return onStream("cuStreamSynchronize", named, [](Gpu& gpu, Gpu::Lock& lock, CUstream_st& stream) {
    gpu.synchronize(lock, &stream);
    return deviceStatus(gpu);
  });
}

Code cuStreamAddCallback(Stream named, Callback callback, void* argument, unsigned flags) {
  return onStream("cuStreamAddCallback", named, [&](Gpu& gpu, auto&, CUstream_st& stream) {
    if (flags != 0) return misuse(gpu, kInvalidValue);
    gpu.enqueue(stream, {nullptr, [=](Code failure) { callback(named, failure, argument); }});
    return kSuccess;
  });
}

Code cuStreamWaitValue32_v2(Stream named, Pointer address, uint32_t value, unsigned flags) {
  return onStream("cuStreamWaitValue32", named, [&](Gpu& gpu, auto&, CUstream_st& stream) {
    auto* word = reinterpret_cast<uint32_t*>(address);
    if (flags != kWaitGreaterOrEqual || !gpu.isPinned(word, sizeof *word)) return misuse(gpu, kInvalidValue);
    gpu.enqueue(stream, {[=] { return static_cast<int32_t>(std::atomic_ref(*word).load() - value) >= 0; },
                         [](Code) {}});
    return kSuccess;
  });
}

Code cuIpcGetMemHandle(IpcHandle* handle, Pointer memory) {
  return call("cuIpcGetMemHandle", Needs::Context, [&](Gpu& gpu, auto&) {
    struct stat facts {};
    const auto found = gpu.allocations.find(memory);
    if (found == gpu.allocations.end() || fstat(found->second->file, &facts) != 0)
      return misuse(gpu, kInvalidValue);
    *handle = std::bit_cast<IpcHandle>(Handle{getpid(), found->second->file, facts.st_ino});
    return kSuccess;
  });
}

Code cuIpcOpenMemHandle_v2(Pointer* memory, IpcHandle opaque, unsigned flags) {
  return call("cuIpcOpenMemHandle", Needs::Context, [&](Gpu& gpu, auto&) {
    const auto handle = std::bit_cast<Handle>(opaque);
    if (flags != kLazyPeerAccess) return misuse(gpu, kInvalidValue);
    if (handle.process == getpid()) return misuse(gpu, kInvalidContext);
    const std::string path = "/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.file);
    const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
    struct stat facts {};
    if (file < 0) return kMapFailed;
    if (fstat(file, &facts) != 0 || facts.st_ino != handle.inode) return close(file), kMapFailed;
    *memory = add(gpu, file, facts.st_size, true);
    ++gpu.counts["opened"];
    return kSuccess;
  });
}

Code cuIpcCloseMemHandle(Pointer memory) {
  return call("cuIpcCloseMemHandle", Needs::Context, [&](Gpu& gpu, Gpu::Lock& lock) {
    --gpu.counts["opened"];
    return remove(gpu, lock, memory, true);
  });
}

Code cuMemGetHandleForAddressRange(void* handle, Pointer memory, size_t sizeBytes, unsigned type,
                                   unsigned long long flags) {
  return call("cuMemGetHandleForAddressRange", Needs::Context, [&](Gpu& gpu, auto&) {
    // The model's files begin where their allocations do.
    if (!gpu.allocations.contains(memory) || sizeBytes % getpagesize() != 0 || type != kDmaBufHandle ||
        flags != 0)
      return misuse(gpu, kInvalidValue);
    *static_cast<int*>(handle) = fcntl(gpu.allocations[memory]->file, F_DUPFD_CLOEXEC, 0);
    return kSuccess;
  });
}

Code cuFlushGPUDirectRDMAWrites(unsigned, unsigned) {
  return call("cuFlushGPUDirectRDMAWrites", Needs::Context, [](auto&...) { return kSuccess; });
}

void cudaModelFail(const char* function, unsigned code, unsigned count) {
  const Gpu::Lock lock(Gpu::get().mutex);
  Gpu::get().failures[function] = {code, count};
}

void cudaModelPause(bool paused) {
  const Gpu::Lock lock(Gpu::get().mutex);
  Gpu::get().paused = paused;
  Gpu::get().notify();
}

uint64_t cudaModelCount(const char* name) {
  const Gpu::Lock lock(Gpu::get().mutex);
  return Gpu::get().counts[name];
}
}

}  // namespace cuda_model
