// What the library exports: the C library functions through which libibverbs reaches the kernel, and the
// functions of control.h.

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cstdarg>
#include <cstdlib>
#include <string_view>

#include "../control.h"
#include "context.h"
#include "process.h"

using nic::Process;

namespace {

// The next definition of a function, which may be a sanitizer's.
template <auto kFunction>
auto next(const char* name) {
  static constinit std::atomic<void*> cached = nullptr;
  if (cached == nullptr) cached = dlsym(RTLD_NEXT, name);
  return reinterpret_cast<decltype(kFunction)>(cached.load());
}

// These are called in signal handlers and after fork, where dlsym is not safe.
[[gnu::constructor]] void resolveEarly() {
  next<open>("open");
  next<close>("close");
  next<ioctl>("ioctl");
  next<read>("read");
  next<write>("write");
}

const char* instanceDirectory() { return std::getenv("NIC_MODEL_DIR"); }

// Looks at the path only now: the C library declares it non-null, but callers expect EFAULT for null.
std::string_view viewOf(const char* path) {
  const char* volatile opaque = path;
  const char* seen = opaque;
  return seen != nullptr ? seen : "";
}

bool isDevicePath(const char* path) {
  constexpr std::string_view kPrefix = "/dev/infiniband/uverbs";
  return viewOf(path).starts_with(kPrefix) && viewOf(path).size() == kPrefix.size() + 1 &&
         instanceDirectory() != nullptr;
}

// Python loads libibverbs privately, where RTLD_NEXT does not look.
template <typename Function>
Function* ofVerbs(const char* name) {
  void* library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD);
  void* function = dlsym(library, name);
  dlclose(library);
  return reinterpret_cast<Function*>(function);
}

// The device passes for this one, whose numbers the sysfs tree gives.
constexpr const char* kStandIn = "/dev/null";

}  // namespace

extern "C" {

int open(const char* path, int flags, ...) {
  if (isDevicePath(path)) return Process::instance().open(instanceDirectory(), viewOf(path).back() - '0');
  mode_t mode = 0;
  if ((flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE) {
    va_list arguments;
    va_start(arguments, flags);
    mode = va_arg(arguments, mode_t);
    va_end(arguments);
  }
  // UCX reads some attributes without regard to SYSFS_PATH.
  if (viewOf(path).starts_with("/sys/class/infiniband/") && instanceDirectory() != nullptr) {
    return next<open>("open")((std::string(instanceDirectory()) + path).c_str(), flags, mode);
  }
  return next<open>("open")(path, flags, mode);
}

int stat(const char* path, struct stat* status) noexcept {
  return next<stat>("stat")(isDevicePath(path) ? kStandIn : path, status);
}

int access(const char* path, int mode) noexcept {
  return next<access>("access")(isDevicePath(path) ? kStandIn : path, mode);
}

int fstat(int fd, struct stat* status) noexcept {
  if (Process::mayOwn(fd) && Process::instance().isDevice(fd)) return stat(kStandIn, status);
  return next<fstat>("fstat")(fd, status);
}

// libibverbs reads sysfs only if it cannot ask by netlink.
int socket(int domain, int type, int protocol) noexcept {
  if (domain == AF_NETLINK && protocol == NETLINK_RDMA && instanceDirectory() != nullptr) {
    errno = EPROTONOSUPPORT;
    return -1;
  }
  return next<socket>("socket")(domain, type, protocol);
}

ssize_t write(int fd, const void* from, size_t size) {
  if (Process::mayOwn(fd) && Process::instance().isDevice(fd)) {
    return Process::instance().write(fd, {static_cast<const uint8_t*>(from), size});
  }
  return next<write>("write")(fd, from, size);
}

int ioctl(int fd, unsigned long request, ...) noexcept {
  va_list arguments;
  va_start(arguments, request);
  void* argument = va_arg(arguments, void*);
  va_end(arguments);
  if (request == RDMA_VERBS_IOCTL && Process::mayOwn(fd) && Process::instance().isDevice(fd)) {
    return Process::instance().ioctl(fd, *static_cast<ib_uverbs_ioctl_hdr*>(argument));
  }
  return next<ioctl>("ioctl")(fd, request, argument);
}

ssize_t read(int fd, void* to, size_t size) {
  if (Process::mayOwn(fd) && Process::instance().isEventQueue(fd)) {
    return Process::instance().read(fd, {static_cast<uint8_t*>(to), size});
  }
  return next<read>("read")(fd, to, size);
}

int close(int fd) {
  if (Process::mayOwn(fd)) Process::instance().release(fd);
  return next<close>("close")(fd);
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* start, size_t length, uint64_t address, unsigned access) {
  static auto* const kReal = ofVerbs<decltype(ibv_reg_mr_iova2)>("ibv_reg_mr_iova2");
  nic::wantsRelaxedOrdering = (access & IBV_ACCESS_RELAXED_ORDERING) != 0;
  ibv_mr* region = kReal(domain, start, length, address, access);
  nic::wantsRelaxedOrdering = false;
  return region;
}

// Broadcom's provider refuses too much inline data by itself, and leaves errno as it was.
ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* attributes) {
  static auto* const kReal = ofVerbs<decltype(ibv_create_qp)>("ibv_create_qp");
  if (attributes->cap.max_inline_data > Process::instance().maxInlineBytes(domain->context->cmd_fd))
    return nullptr;
  return kReal(domain, attributes);
}

// ASan otherwise refuses to start behind a preloaded library.
const char* __asan_default_options() { return "verify_asan_link_order=0"; }

int nicModelSet(uint64_t context, const char* name, const char* value) {
  return Process::instance().set(context, name, value) ? 0 : -1;
}

int nicModelCounter(const char* name, uint64_t* value) {
  return Process::instance().counter(name, *value) ? 0 : -1;
}

int nicModelFailQp(uint64_t context, uint32_t qpNumber) {
  return Process::instance().failQp(context, qpNumber);
}

int nicModelSettle() { return Process::instance().settle() ? 0 : -1; }
}
