#include <errand/transport/base/fd.h>

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

namespace errand::detail {
namespace {

void closeKeepingErrno(int descriptor) {
  if (descriptor < 0) return;
  const int savedErrno = errno;
  ::close(descriptor);
  errno = savedErrno;
}

}  // namespace

Fd::Fd(int descriptor) : descriptor_(descriptor) {
  if (!isStandardDescriptor(descriptor)) return;
  descriptor_ = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  // That is how Linux says that RLIMIT_NOFILE allows no higher number.
  if (descriptor_ < 0 && errno == EINVAL) errno = EMFILE;
  closeKeepingErrno(descriptor);
}

Fd::~Fd() { closeKeepingErrno(descriptor_); }

StandardDescriptorGuard::StandardDescriptorGuard() {
  const int savedErrno = errno;
  for (int& placeholder : placeholders_) {
    const int lowest = ::open("/", O_PATH | O_CLOEXEC);
    if (!isStandardDescriptor(lowest)) {
      closeKeepingErrno(lowest);
      break;
    }
    placeholder = lowest;
  }
  errno = savedErrno;
}

StandardDescriptorGuard::~StandardDescriptorGuard() {
  const int savedErrno = errno;
  for (const int placeholder : placeholders_) {
    // Another thread of the host may have put a file there since, with dup2.
    if (placeholder >= 0 && (fcntl(placeholder, F_GETFL) & O_PATH) != 0) ::close(placeholder);
  }
  errno = savedErrno;
}

}  // namespace errand::detail
