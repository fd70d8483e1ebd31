#pragma once

#include <errand/transport/base/fd.h>
#include <errand/transport/base/types.h>

#include <sys/types.h>

#include <array>

namespace errand::detail {

using PassedFiles = std::array<Fd, 2>;

/// Sends `bytes` on a Unix socket, with those of the two files that are open. Returns as `send` does.
ssize_t sendWithFiles(const Fd& socket, Bytes bytes, const Fd& first, const Fd& second);

/// Returns as `recv` does. Files that the process has no descriptors for are lost.
ssize_t receiveWithFiles(const Fd& socket, MutableBytes into, PassedFiles& files);

}  // namespace errand::detail
