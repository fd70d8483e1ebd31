#include "device_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "report.h"

namespace nic {
namespace {

uint64_t inUnits(uint64_t length) { return (length + 63) / 64 * 64; }

}  // namespace

DeviceMemory::DeviceMemory(MemoryWindow& window, uint64_t length, uint32_t logAlignment, uint64_t limitBytes)
    : window_(window), pages_((length + getpagesize() - 1) / getpagesize()) {
  require(limitBytes != 0, EOPNOTSUPP, "there is no device memory");
  require(length != 0 && length <= limitBytes && logAlignment <= 12, EINVAL, "bad length or alignment");
  require(counters.deviceMemoryBytes + inUnits(length) <= limitBytes, ENOMEM, "past device_memory_bytes");
  for (uint32_t page = 0; page < firstPage_ + pages_; ++page) {
    require(page < MemoryWindow::kPages, ENOMEM, "out of pages for device memory");
    if (window_.taken_[page]) firstPage_ = page + 1;
  }
  void* mapped = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, window_.fd_,
                      off_t{MemoryWindow::kFirstPage + firstPage_} * getpagesize());
  require(mapped != MAP_FAILED, errno, "cannot map device memory");
  bytes_ = {static_cast<uint8_t*>(mapped), length};
  std::ranges::fill(bytes_, 0xa5);
  mark(true);
  counters.deviceMemoryBytes += inUnits(length);
}

DeviceMemory::~DeviceMemory() {
  counters.deviceMemoryBytes -= inUnits(bytes_.size());
  mark(false);
  munmap(bytes_.data(), bytes_.size());
}

void DeviceMemory::mark(bool taken) {
  for (uint32_t page = 0; page < pages_; ++page) window_.taken_[firstPage_ + page] = taken;
}

}  // namespace nic
