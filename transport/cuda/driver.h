// The part of NVIDIA's driver API that Errand uses. It is declared here, and loaded at run time, so that
// nobody needs CUDA to build or run. tests/cuda/declarations.cpp checks it against cuda.h.
#pragma once

#include <errand/transport/base/error.h>
#include <errand/transport/base/types.h>

#include <array>

struct CUctx_st;
struct CUstream_st;

namespace errand::detail::cuda {

using Code = unsigned;
using Pointer = unsigned long long;
using Context = CUctx_st*;
using Stream = CUstream_st*;
using Callback = void (*)(Stream, Code, void*);
struct IpcHandle {
  std::array<std::byte, 64> bytes;
};

inline constexpr const char* kLibrary = "libcuda.so.1";

inline constexpr Code kSuccess = 0, kInvalidValue = 1, kOutOfMemory = 2, kNotReady = 600;
// Attributes of a pointer, and one value of the first.
inline constexpr unsigned kMemoryType = 2, kBufferId = 7, kIsManaged = 8, kDeviceOrdinal = 9,
                          kRangeStart = 11, kRangeSize = 12, kDeviceMemoryType = 2;
// Attributes of a device, and a flag of the first.
inline constexpr unsigned kRdmaFlushOptions = 117, kDmaBufSupported = 124, kFlushesFromHost = 1;
inline constexpr unsigned kNonBlockingStream = 1, kPortableHostMemory = 1, kMappedHostMemory = 2,
                          kLazyPeerAccess = 1, kWaitGreaterOrEqual = 0, kDmaBufHandle = 1,
                          kFlushCurrentContext = 0, kFlushToOwner = 100;

/// Each member is the function of that name with `cu` before it.
struct Driver {
  /// Loads the library, which then stays loaded.
  static Result<Driver> load();
  /// "`action`: CUDA_ERROR_...", or success.
  Status check(Code code, std::string_view action) const;

  Code (*init)(unsigned flags);
  Code (*getErrorName)(Code code, const char** name);
  Code (*deviceGet)(int* device, int ordinal);
  Code (*deviceGetAttribute)(int* value, unsigned attribute, int device);
  Code (*deviceGetPCIBusId)(char* text, int sizeBytes, int device);
  Code (*devicePrimaryCtxRetain)(Context* context, int device);
  Code (*devicePrimaryCtxRelease)(int device);
  Code (*ctxPushCurrent)(Context context);
  Code (*ctxPopCurrent)(Context* context);
  Code (*memAlloc)(Pointer* memory, size_t sizeBytes);
  Code (*memFree)(Pointer memory);
  Code (*memHostAlloc)(void** memory, size_t sizeBytes, unsigned flags);
  Code (*memFreeHost)(void* memory);
  Code (*memcpyHtoDAsync)(Pointer to, const void* from, size_t sizeBytes, Stream stream);
  Code (*memcpyDtoHAsync)(void* to, Pointer from, size_t sizeBytes, Stream stream);
  Code (*memcpyDtoDAsync)(Pointer to, Pointer from, size_t sizeBytes, Stream stream);
  Code (*pointerGetAttributes)(unsigned count, unsigned* attributes, void** values, Pointer memory);
  Code (*streamCreateWithPriority)(Stream* stream, unsigned flags, int priority);
  Code (*streamDestroy)(Stream stream);
  Code (*streamQuery)(Stream stream);
  Code (*streamSynchronize)(Stream stream);
  Code (*streamAddCallback)(Stream stream, Callback callback, void* argument, unsigned flags);
  Code (*ipcGetMemHandle)(IpcHandle* handle, Pointer memory);
  Code (*ipcOpenMemHandle)(Pointer* memory, IpcHandle handle, unsigned flags);
  Code (*ipcCloseMemHandle)(Pointer memory);
  // These are null before CUDA 11.7.
  Code (*streamWaitValue32)(Stream stream, Pointer word, uint32_t value, unsigned flags);
  Code (*memGetHandleForAddressRange)(void* handle, Pointer memory, size_t sizeBytes, unsigned type,
                                      unsigned long long flags);
  Code (*flushGPUDirectRDMAWrites)(unsigned target, unsigned scope);
};

inline Pointer pointerTo(const std::byte* memory) { return reinterpret_cast<uintptr_t>(memory); }
inline std::byte* memoryAt(Pointer pointer) { return reinterpret_cast<std::byte*>(pointer); }

/// What the driver knows of an address. It needs no context.
struct PointerFacts {
  /// If the driver does not know the address, or has not been started, it is not on a device.
  static PointerFacts of(decltype(Driver::pointerGetAttributes) ask, const std::byte* address);

  bool onDevice = false;
  /// The CPU may touch it too.
  bool managed = false;
  int ordinal = 0;
  uint64_t id = 0;
  Bytes allocation;
};

}  // namespace errand::detail::cuda
