#include "spy.h"

#include <malloc.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <stdexcept>
#include <utility>

namespace errand::test {
namespace {

// Recording must neither allocate nor copy, so its room is taken in advance.
constexpr size_t kMaxWrites = 1 << 14;
constexpr size_t kLeastCopyBytes = 256;

constinit thread_local uint64_t allocations = 0;
constinit thread_local Spy* spy = nullptr;

size_t overlap(Bytes a, Bytes b) {
  const auto start = [](Bytes bytes) { return reinterpret_cast<uintptr_t>(bytes.data()); };
  const uintptr_t from = std::max(start(a), start(b));
  const uintptr_t to = std::min(start(a) + a.size(), start(b) + b.size());
  return to > from ? to - from : 0;
}

ssize_t noteRead(Mover mover, const iovec* pieces, ssize_t got) {
  if (spy == nullptr || got <= 0) return got;
  if (mover == Mover::Socket) ++spy->receives;
  for (auto left = static_cast<size_t>(got); left > 0; ++pieces) {
    const size_t part = std::min(left, pieces->iov_len);
    spy->note(mover, pieces->iov_base, part);
    left -= part;
  }
  return got;
}

ssize_t noteSend(ssize_t sent) {
  if (spy != nullptr && sent > 0) ++spy->sends;
  return sent;
}

void* noteCopy(void* to, size_t sizeBytes) {
  if (sizeBytes >= kLeastCopyBytes && spy != nullptr) spy->note(Mover::Copy, to, sizeBytes);
  return to;
}

}  // namespace

uint64_t heapAllocations() { return allocations; }

Spy::Spy() {
  writes_.reserve(kMaxWrites);
  spy = this;
}

Spy::~Spy() { spy = nullptr; }

void Spy::note(Mover mover, const void* at, size_t sizeBytes) {
  if (writes_.size() < kMaxWrites) writes_.push_back({mover, {static_cast<const std::byte*>(at), sizeBytes}});
}

size_t Spy::written(Mover mover, Bytes region) const {
  size_t total = 0;
  for (const Write& write : writes_) total += write.mover == mover ? overlap(write.bytes, region) : 0;
  return total;
}

size_t Spy::writtenOutside(Bytes region) const {
  if (writes_.size() == kMaxWrites) throw std::length_error("too many writes to record");
  size_t total = 0;
  for (const Write& write : writes_) total += write.bytes.size() - overlap(write.bytes, region);
  return total;
}

// The linker's --wrap sends the program's calls of each function to __wrap_NAME.
extern "C" {

ssize_t __real_recv(int, void*, size_t, int);
ssize_t __wrap_recv(int socket, void* into, size_t sizeBytes, int flags) {
  const iovec piece{into, sizeBytes};
  return noteRead(Mover::Socket, &piece, __real_recv(socket, into, sizeBytes, flags));
}

ssize_t __real_recvmsg(int, msghdr*, int);
ssize_t __wrap_recvmsg(int socket, msghdr* message, int flags) {
  return noteRead(Mover::Socket, message->msg_iov, __real_recvmsg(socket, message, flags));
}

ssize_t __real_process_vm_readv(pid_t, const iovec*, size_t, const iovec*, size_t, size_t);
ssize_t __wrap_process_vm_readv(pid_t process, const iovec* local, size_t locals, const iovec* remote,
                                size_t remotes, size_t flags) {
  if (spy != nullptr && spy->beforeProcessRead) std::exchange(spy->beforeProcessRead, nullptr)();
  return noteRead(Mover::ProcessRead, local,
                  __real_process_vm_readv(process, local, locals, remote, remotes, flags));
}

ssize_t __real_send(int, const void*, size_t, int);
ssize_t __wrap_send(int socket, const void* from, size_t sizeBytes, int flags) {
  return noteSend(__real_send(socket, from, sizeBytes, flags));
}

ssize_t __real_sendmsg(int, const msghdr*, int);
ssize_t __wrap_sendmsg(int socket, const msghdr* message, int flags) {
  return noteSend(__real_sendmsg(socket, message, flags));
}

int __real_epoll_wait(int, epoll_event*, int, int);
int __wrap_epoll_wait(int set, epoll_event* events, int most, int timeout) {
  if (spy != nullptr) ++spy->polls;
  return __real_epoll_wait(set, events, most, timeout);
}

void* __real__Znwm(size_t);
void* __wrap__Znwm(size_t sizeBytes) {
  if (spy == nullptr || sizeBytes < spy->refusedBytes) return __real__Znwm(sizeBytes);
  spy->refusedBytes = SIZE_MAX;
  throw std::bad_alloc();
}

void* __real_memcpy(void*, const void*, size_t);
void* __wrap_memcpy(void* to, const void* from, size_t sizeBytes) {
  return noteCopy(__real_memcpy(to, from, sizeBytes), sizeBytes);
}

void* __real_memmove(void*, const void*, size_t);
void* __wrap_memmove(void* to, const void* from, size_t sizeBytes) {
  return noteCopy(__real_memmove(to, from, sizeBytes), sizeBytes);
}

#ifdef __SANITIZE_ADDRESS__

size_t __sanitizer_get_current_allocated_bytes();
void __sanitizer_malloc_hook(const volatile void*, size_t) { ++allocations; }

#else

// These replace the C library's for shared libraries too.
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);

void* malloc(size_t sizeBytes) noexcept { return ++allocations, __libc_malloc(sizeBytes); }
void* calloc(size_t count, size_t sizeBytes) noexcept {
  return ++allocations, __libc_calloc(count, sizeBytes);
}
void* realloc(void* block, size_t sizeBytes) noexcept {
  return ++allocations, __libc_realloc(block, sizeBytes);
}
void* aligned_alloc(size_t alignment, size_t sizeBytes) noexcept {
  return ++allocations, __libc_memalign(alignment, sizeBytes);
}
int posix_memalign(void** block, size_t alignment, size_t sizeBytes) noexcept {
  *block = aligned_alloc(alignment, sizeBytes);
  return *block != nullptr ? 0 : ENOMEM;
}

#endif
}

size_t heapBytes() {
#ifdef __SANITIZE_ADDRESS__
  return __sanitizer_get_current_allocated_bytes();
#else
  const auto heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
#endif
}

}  // namespace errand::test
