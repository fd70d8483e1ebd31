// What the operating system allows this process.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace errand::detail {

/// The least of the machine's memory and the limits of this process's cgroups.
uint64_t usableMemoryBytes();

/// The least memory limit of this process's cgroups, v2 or v1, and of their ancestors. /proc and /sys are
/// looked for under `root`.
std::optional<uint64_t> cgroupMemoryLimitBytes(const std::string& root = "");

}  // namespace errand::detail
