#pragma once

#include <errand/transport/base/types.h>

#include <cstdlib>
#include <memory>
#include <new>

namespace errand::cli {

/// Ordinary memory that Errand knows nothing of. It is page-aligned, since the kernel can be several times
/// slower at copying to and from malloc's 16-byte offset.
class Pages {
 public:
  Pages() = default;
  explicit Pages(size_t sizeBytes) : sizeBytes_(sizeBytes) {
    constexpr size_t kPageBytes = 4096;
    data_.reset(
        static_cast<std::byte*>(aligned_alloc(kPageBytes, (sizeBytes / kPageBytes + 1) * kPageBytes)));
    if (!data_) throw std::bad_alloc();
  }

  MutableBytes bytes() const { return {data_.get(), sizeBytes_}; }

 private:
  struct Free {
    void operator()(std::byte* data) const { free(data); }
  };

  std::unique_ptr<std::byte, Free> data_;
  size_t sizeBytes_ = 0;
};

}  // namespace errand::cli
