#include <errand/transport/memory/mapping.h>

#include <errand/transport/base/text.h>

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace errand::detail {

size_t pageBytes() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

Mapping::~Mapping() {
  // In a forked child the range is vacant, or holds something else by now.
  if (!bytes_.empty() && (process_ == 0 || process_ == getpid())) munmap(bytes_.data(), bytes_.size());
}

Result<Mapping> Mapping::anonymous(size_t sizeBytes) {
  void* at = mmap(nullptr, sizeBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (at == MAP_FAILED) return systemError("mmap", errno);
  Mapping mapping;
  mapping.bytes_ = {static_cast<std::byte*>(at), sizeBytes};
  return mapping;
}

Result<Mapping> Mapping::shared(const Fd& file, size_t sizeBytes, bool writable) {
  void* at = mmap(nullptr, sizeBytes, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, file.get(), 0);
  if (at == MAP_FAILED) return systemError("mmap", errno);
  Mapping mapping;
  mapping.bytes_ = {static_cast<std::byte*>(at), sizeBytes};
  if (madvise(at, sizeBytes, MADV_DONTFORK) != 0) return systemError("madvise", errno);
  // A core dump would otherwise fill in every hole of a sparse file.
  madvise(at, sizeBytes, MADV_DONTDUMP);
  mapping.process_ = getpid();
  return mapping;
}

Result<Fd> createSealedFile(const char* name, size_t sizeBytes) {
  // Passing this limit would raise SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && sizeBytes > limit.rlim_cur) {
    return tooLarge(sizeBytes, "RLIMIT_FSIZE", limit.rlim_cur);
  }
  Fd file(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file) return systemError("memfd_create", errno);
  if (ftruncate(file.get(), static_cast<off_t>(sizeBytes)) != 0) return systemError("ftruncate", errno);
  if (fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return systemError("sealing shared memory", errno);
  }
  return file;
}

Result<size_t> sealedFileSize(const Fd& file) {
  const int seals = fcntl(file.get(), F_GET_SEALS);
  struct stat facts {};
  struct statfs system {};
  // A huge-page file can fault for want of pages, however it is sealed.
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(file.get(), &facts) != 0 ||
      fstatfs(file.get(), &system) != 0 || system.f_type != TMPFS_MAGIC) {
    return Error(ErrorCode::Protocol, "the peer's shared memory is not a sealed memfd");
  }
  return static_cast<size_t>(facts.st_size);
}

Status reserveFileRange(const Fd& file, size_t offset, size_t sizeBytes) {
  while (fallocate(file.get(), 0, static_cast<off_t>(offset), static_cast<off_t>(sizeBytes)) != 0) {
    if (errno != EINTR) return systemError("allocating shared memory", errno);
  }
  return {};
}

ProcessMark::ProcessMark(uint64_t value) : page_(Mapping::anonymous(pageBytes()).value()) {
  if (madvise(page_.data(), page_.size(), MADV_WIPEONFORK) != 0) raise(systemError("madvise", errno));
  std::memcpy(page_.data(), &value, sizeof value);
}

}  // namespace errand::detail
