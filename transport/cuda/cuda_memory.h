#pragma once

#include <errand/transport/memory/memory_kind.h>

/// What `CUstream` and `cudaStream_t` point to.
struct CUstream_st;

namespace errand {

/// The memory of one NVIDIA GPU, in its primary context, which is the one that the CUDA runtime uses. The
/// driver is loaded at run time. Any thread and any number of nodes may share this object, which must outlast
/// the transfers of memory that is lent to them. A Buffer from `allocate` keeps it alive.
///
/// As a kind, it has a transfer wait for the work that is on the default stream when the memory is named.
/// Work that is launched once the transfer's result is ready sees its bytes.
class CudaMemory : public DeviceKind {
 public:
  /// Fails as Unimplemented if there is no driver.
  static Result<std::shared_ptr<CudaMemory>> open(int device = 0);

  // The same memory, ordered in other ways. These last as long as this object.

  /// A transfer waits for the work that is on `stream` when the memory is named.
  virtual CudaMemory& after(CUstream_st* stream) = 0;
  /// The same, and work that is put on `stream` after `send` or `readInto` waits until the transfer is over,
  /// whether or not it succeeds. Until then, the node's thread must not make a CUDA call that waits for that
  /// stream or for the device.
  virtual CudaMemory& between(CUstream_st* stream) = 0;
  /// A transfer waits for nothing.
  virtual CudaMemory& unordered() = 0;

 protected:
  ~CudaMemory() = default;
};

}  // namespace errand
