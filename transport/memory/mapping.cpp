#include <errand/transport/memory/mapping.h>

#include <errand/transport/base/text.h>

#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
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

Result<Mapping> Mapping::reserve(const Fd& file, size_t sizeBytes) {
  const auto map = [&](size_t length) {
    return mmap(nullptr, length, PROT_NONE, file ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, file.get(), 0);
  };
  Mapping mapping;
  void* at = map(sizeBytes);
  if (at == MAP_FAILED && errno == EAGAIN) {
    // Under mlockall(MCL_FUTURE), all of it counts against RLIMIT_MEMLOCK. An unlocked page grows unlocked.
    void* page = map(pageBytes());
    if (page == MAP_FAILED) return systemError("mmap", errno);
    mapping.bytes_ = {static_cast<std::byte*>(page), pageBytes()};
    munlock(page, pageBytes());
    at = mremap(page, pageBytes(), sizeBytes, MREMAP_MAYMOVE);
  }
  if (at == MAP_FAILED) return systemError("mmap", errno);
  mapping.bytes_ = {static_cast<std::byte*>(at), sizeBytes};
  return mapping;
}

Result<Mapping> Mapping::onDemand(size_t sizeBytes) {
  auto mapping = reserve(Fd(), sizeBytes);
  if (!mapping) return mapping;
  // Only locked pages refuse this advice. They stay locked, but from the time that each is touched.
  if (madvise(mapping->data(), sizeBytes, MADV_DONTNEED) != 0 && errno == EINVAL &&
      mlock2(mapping->data(), sizeBytes, MLOCK_ONFAULT) != 0) {
    munlock(mapping->data(), sizeBytes);
  }
  if (mprotect(mapping->data(), sizeBytes, PROT_READ | PROT_WRITE) != 0) return systemError("mmap", errno);
  // A fork would otherwise copy these pages or, on an old kernel, part them from an RDMA device. Where this
  // is refused, there is no RDMA either.
  (void)mapping->keepFromChildren();
  return mapping;
}

Result<Mapping> Mapping::inaccessible(const Fd& file, size_t sizeBytes) {
  auto mapping = reserve(file, sizeBytes);
  if (!mapping) return mapping;
  if (Status status = mapping->keepFromChildren(); !status) return status.error();
  // A core dump would otherwise fill in every hole of a sparse file.
  madvise(mapping->data(), sizeBytes, MADV_DONTDUMP);
  return mapping;
}

Result<Mapping> Mapping::shared(const Fd& file, size_t sizeBytes, bool writable) {
  auto mapping = inaccessible(file, sizeBytes);
  if (mapping && mprotect(mapping->data(), sizeBytes, PROT_READ | (writable ? PROT_WRITE : 0)) != 0)
    return systemError("mmap", errno);
  return mapping;
}

void Mapping::shrink(size_t sizeBytes) {
  munmap(data() + sizeBytes, size() - sizeBytes);
  bytes_ = bytes_.first(sizeBytes);
}

Status Mapping::keepFromChildren() {
  if (madvise(data(), size(), MADV_DONTFORK) != 0) return systemError("madvise", errno);
  process_ = getpid();
  return {};
}

Result<Fd> createSealedFile(const char* name, size_t sizeBytes) {
  // Passing this limit would raise SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && sizeBytes > limit.rlim_cur) {
    return tooLarge(sizeBytes, "RLIMIT_FSIZE", limit.rlim_cur);
  }
  Fd file = openDescriptor([&] { return memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING); });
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

ProcessMark::ProcessMark(uint64_t value)
    : page_(Mapping::anonymous(pageBytes()).value()), process_(getpid()) {
  std::memcpy(page_.data(), &value, sizeof value);
  if (madvise(page_.data(), page_.size(), MADV_WIPEONFORK) == 0) {
    wiped_ = &this->value();
  } else {
    // If this is refused too, so is shared memory, and no peer looks for the word.
    (void)page_.keepFromChildren();
  }
}

// A pthread_atfork handler would need global state, and getpid alone a system call for each check. The C
// library derives a thread's clock from its id without one, and the thread of a forked child has a new id.
bool ProcessMark::isAnotherProcess() const noexcept {
  if (wiped_ != &zero_) return true;
  clockid_t thread = 0;
  const bool hasClock = pthread_getcpuclockid(pthread_self(), &thread) == 0;
  if (hasClock && thread == knownThread_.load(std::memory_order_relaxed)) return false;
  if (getpid() != process_) return true;
  knownThread_.store(thread, std::memory_order_relaxed);
  return false;
}

}  // namespace errand::detail
