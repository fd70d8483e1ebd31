// Where NVIDIA's cuda.h is installed, this compiles only if transport/cuda/driver.h agrees with it.
#if __has_include(<cuda.h>)
#include <cuda.h>
#include <errand/transport/cuda/driver.h>

#include <string_view>

namespace {

using namespace errand::detail::cuda;

/// What a type is to the calling convention.
template <class T>
struct Passed {
  using Type = std::conditional_t<std::is_same_v<T, CUipcMemHandle>, IpcHandle, T>;
};
template <class T>
requires std::is_enum_v<T>
struct Passed<T> {
  using Type = std::underlying_type_t<T>;
};
template <class T>
struct Passed<T*> {
  using Type = typename Passed<T>::Type*;
};
template <class Result, class... Arguments>
struct Passed<Result(Arguments...)> {
  using Type = typename Passed<Result>::Type(typename Passed<Arguments>::Type...);
};

#define ERRAND_TEXT(name) #name
#define ERRAND_CHECK(member, function, symbol)                                                   \
  static_assert(std::is_same_v<decltype(Driver::member), Passed<decltype(&(function))>::Type> && \
                std::string_view(ERRAND_TEXT(function)) == (symbol))

ERRAND_CHECK(init, cuInit, "cuInit");
ERRAND_CHECK(getErrorName, cuGetErrorName, "cuGetErrorName");
ERRAND_CHECK(deviceGet, cuDeviceGet, "cuDeviceGet");
ERRAND_CHECK(deviceGetAttribute, cuDeviceGetAttribute, "cuDeviceGetAttribute");
ERRAND_CHECK(deviceGetPCIBusId, cuDeviceGetPCIBusId, "cuDeviceGetPCIBusId");
ERRAND_CHECK(devicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, "cuDevicePrimaryCtxRetain");
ERRAND_CHECK(devicePrimaryCtxRelease, cuDevicePrimaryCtxRelease, "cuDevicePrimaryCtxRelease_v2");
ERRAND_CHECK(ctxPushCurrent, cuCtxPushCurrent, "cuCtxPushCurrent_v2");
ERRAND_CHECK(ctxPopCurrent, cuCtxPopCurrent, "cuCtxPopCurrent_v2");
ERRAND_CHECK(memAlloc, cuMemAlloc, "cuMemAlloc_v2");
ERRAND_CHECK(memFree, cuMemFree, "cuMemFree_v2");
ERRAND_CHECK(memHostAlloc, cuMemHostAlloc, "cuMemHostAlloc");
ERRAND_CHECK(memFreeHost, cuMemFreeHost, "cuMemFreeHost");
ERRAND_CHECK(memcpyHtoDAsync, cuMemcpyHtoDAsync, "cuMemcpyHtoDAsync_v2");
ERRAND_CHECK(memcpyDtoHAsync, cuMemcpyDtoHAsync, "cuMemcpyDtoHAsync_v2");
ERRAND_CHECK(memcpyDtoDAsync, cuMemcpyDtoDAsync, "cuMemcpyDtoDAsync_v2");
ERRAND_CHECK(pointerGetAttributes, cuPointerGetAttributes, "cuPointerGetAttributes");
ERRAND_CHECK(streamCreateWithPriority, cuStreamCreateWithPriority, "cuStreamCreateWithPriority");
ERRAND_CHECK(streamDestroy, cuStreamDestroy, "cuStreamDestroy_v2");
ERRAND_CHECK(streamQuery, cuStreamQuery, "cuStreamQuery");
ERRAND_CHECK(streamSynchronize, cuStreamSynchronize, "cuStreamSynchronize");
ERRAND_CHECK(streamAddCallback, cuStreamAddCallback, "cuStreamAddCallback");
ERRAND_CHECK(streamWaitValue32, cuStreamWaitValue32, "cuStreamWaitValue32_v2");
ERRAND_CHECK(ipcGetMemHandle, cuIpcGetMemHandle, "cuIpcGetMemHandle");
ERRAND_CHECK(ipcOpenMemHandle, cuIpcOpenMemHandle, "cuIpcOpenMemHandle_v2");
ERRAND_CHECK(ipcCloseMemHandle, cuIpcCloseMemHandle, "cuIpcCloseMemHandle");
ERRAND_CHECK(memGetHandleForAddressRange, cuMemGetHandleForAddressRange, "cuMemGetHandleForAddressRange");
ERRAND_CHECK(flushGPUDirectRDMAWrites, cuFlushGPUDirectRDMAWrites, "cuFlushGPUDirectRDMAWrites");

static_assert(sizeof(IpcHandle) == sizeof(CUipcMemHandle));
static_assert(alignof(IpcHandle) == alignof(CUipcMemHandle));
static_assert(kSuccess == CUDA_SUCCESS && kInvalidValue == CUDA_ERROR_INVALID_VALUE &&
              kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY && kNotReady == CUDA_ERROR_NOT_READY);
static_assert(kMemoryType == CU_POINTER_ATTRIBUTE_MEMORY_TYPE &&
              kBufferId == CU_POINTER_ATTRIBUTE_BUFFER_ID && kIsManaged == CU_POINTER_ATTRIBUTE_IS_MANAGED &&
              kDeviceOrdinal == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL &&
              kRangeStart == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR &&
              kRangeSize == CU_POINTER_ATTRIBUTE_RANGE_SIZE && kDeviceMemoryType == CU_MEMORYTYPE_DEVICE);
static_assert(kRdmaFlushOptions == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS &&
              kDmaBufSupported == CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED &&
              kFlushesFromHost == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST);
static_assert(kNonBlockingStream == CU_STREAM_NON_BLOCKING &&
              kPortableHostMemory == CU_MEMHOSTALLOC_PORTABLE &&
              kMappedHostMemory == CU_MEMHOSTALLOC_DEVICEMAP &&
              kLazyPeerAccess == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS &&
              kWaitGreaterOrEqual == CU_STREAM_WAIT_VALUE_GEQ &&
              kDmaBufHandle == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD &&
              kFlushCurrentContext == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX &&
              kFlushToOwner == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);

}  // namespace
#endif
