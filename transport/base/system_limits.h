// What the operating system allows this process.
#pragma once

#include <errand/transport/base/error.h>
#include <errand/transport/base/fd.h>

#include <cstdint>
#include <optional>
#include <string>

namespace errand::detail {

/// The least of the machine's memory and the limits of this process's cgroups.
uint64_t usableMemoryBytes();

/// The least memory limit of this process's cgroups, v2 or v1, and of their ancestors. /proc and /sys are
/// looked for under `root`.
std::optional<uint64_t> cgroupMemoryLimitBytes(const std::string& root = "");

/// Whether the kernel may refuse a page of shared memory when it is first touched, which raises SIGBUS. That
/// is so with vm.overcommit_memory=2, and is assumed if the setting cannot be read.
bool overcommitIsStrict();

/// The kernel gives out the lowest free descriptor. So the host keeps a share of RLIMIT_NOFILE, whatever the
/// number of nodes, as long as they hold none of the highest numbers: the last eighth, and 1,024 at most.
struct DescriptorRoom {
  uint64_t limit = UINT64_MAX;
  /// From the lowest free number to the first of the host's share. Negative if that number is further up.
  int64_t spare = INT64_MAX;
};
/// `any` is an open descriptor.
DescriptorRoom measureDescriptorRoom(int any);

/// Fails as Overloaded if a descriptor is in the host's share. It is for those that Errand can do without.
Status checkOutsideHostShare(const Fd& file);
/// Says that only the host's share is left.
Error hostShareError();

}  // namespace errand::detail
