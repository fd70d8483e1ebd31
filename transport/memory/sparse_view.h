#pragma once

#include <errand/transport/memory/mapping.h>

#include <vector>

namespace errand::detail {

/// A shared view of a huge file that is mostly holes. mlockall commits every page that can be accessed, so
/// only what has been asked for can be. The view is cut into a fixed number of windows, each accessible from
/// its start up to some point, which bounds the kernel's count of mappings.
class SparseView {
 public:
  SparseView() = default;
  /// A forked child does not inherit it.
  static Result<SparseView> map(const Fd& file, size_t sizeBytes, bool writable);

  std::byte* data() const { return mapping_.data(); }
  size_t size() const { return mapping_.size(); }

  /// Makes a range accessible. It must lie within the view. No system call, if it is accessible already.
  Status enable(size_t offset, size_t sizeBytes);
  /// Says that a range of whole pages is no longer needed.
  void disable(size_t offset, size_t sizeBytes);

 private:
  Mapping mapping_;
  int protection_ = 0;
  size_t windowBytes_ = 0;
  std::vector<size_t> enabledBytes_;  // For each window.
};

}  // namespace errand::detail
