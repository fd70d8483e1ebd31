// A GPU for tests: the model, or in the program errand_gpu whichever driver the system has.
#pragma once

#include <conformance/pieces.h>
#include <errand/protocols/cuda.h>
#include <errand/transport/cuda/device.h>

#include "control.h"

namespace errand::test {

std::shared_ptr<CudaMemory> openGpu();

/// A stream of the user's, whose work can be held back.
class UserStream {
 public:
  UserStream();
  ~UserStream();

  CUstream_st* handle() const { return stream_; }
  /// Later work waits until `open`.
  void shut();
  void open() { held_.reset(); }
  /// These queue work, as a kernel's launch would.
  void write(MutableBytes onDevice, Bytes bytes);
  void copy(MutableBytes to, Bytes from);
  bool idle() const;
  void synchronize() const;

 private:
  std::shared_ptr<detail::cuda::Device> device_;
  CUstream_st* stream_ = nullptr;
  std::shared_ptr<const void> held_;
  std::vector<Buffer> staging_;
};

/// After the test, it checks that no rule of the driver was broken.
struct WithGpu {
  ~WithGpu();

  Buffer upload(Bytes bytes) const;
  std::vector<std::byte> download(Bytes onDevice) const;
  bool holds(Bytes onDevice, Bytes bytes) const { return Pieces::same(download(onDevice), bytes); }

  std::shared_ptr<CudaMemory> cuda = openGpu();
};

/// Serves a Prober whose `script` fetches its field into GPU memory, or with the tag 1 into host memory. With
/// the tag 2 it also answers with it.
extern const ChildRole kGpuServer;

}  // namespace errand::test
