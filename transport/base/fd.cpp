#include <errand/transport/base/fd.h>

#include <unistd.h>

namespace errand::detail {

Fd::~Fd() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

}  // namespace errand::detail
