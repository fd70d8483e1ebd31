#include <errand/transport/memory/sparse_view.h>

#include <errand/transport/base/codec.h>

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>

namespace errand::detail {

Result<SparseView> SparseView::map(const Fd& file, size_t sizeBytes, bool writable) {
  constexpr size_t kWindows = 256;
  auto mapping = Mapping::inaccessible(file, sizeBytes);
  if (!mapping) return mapping.error();
  SparseView view;
  view.mapping_ = *std::move(mapping);
  view.protection_ = PROT_READ | (writable ? PROT_WRITE : 0);
  view.windowBytes_ = roundUp(sizeBytes / kWindows + 1, pageBytes());
  view.enabledBytes_.resize(kWindows);
  return view;
}

Status SparseView::enable(size_t offset, size_t sizeBytes) {
  const size_t end = offset + sizeBytes;
  for (size_t start = offset - offset % windowBytes_; start < end; start += windowBytes_) {
    size_t& enabled = enabledBytes_[start / windowBytes_];
    const size_t needed = std::min(end - start, windowBytes_);
    if (needed <= enabled) continue;
    const size_t wanted = roundUp(needed, pageBytes());
    if (mprotect(data() + start + enabled, wanted - enabled, protection_) != 0)
      return systemError("mprotect", errno);
    enabled = wanted;
  }
  return {};
}

void SparseView::disable(size_t offset, size_t sizeBytes) {
  const size_t end = offset + sizeBytes;
  for (size_t start = offset - offset % windowBytes_; start < end; start += windowBytes_) {
    size_t& enabled = enabledBytes_[start / windowBytes_];
    const size_t kept = std::max(offset, start) - start;
    if (kept >= enabled || start + enabled > end) continue;
    // If this fails the pages stay accessible, which does no harm.
    mprotect(data() + start + kept, enabled - kept, PROT_NONE);
    enabled = kept;
  }
}

}  // namespace errand::detail
