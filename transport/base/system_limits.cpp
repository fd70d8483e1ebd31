#include <errand/transport/base/system_limits.h>

#include <errand/transport/base/fd.h>
#include <errand/transport/base/text.h>

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <sstream>

namespace errand::detail {
namespace {

/// Empty if the file cannot be read. A file stream would not be close-on-exec.
std::string readFile(const std::string& path) {
  const Fd file = openDescriptor([&] { return open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  std::string text;
  char piece[4096];
  for (ssize_t got = 0; file && (got = read(file.get(), piece, sizeof piece)) > 0;) text.append(piece, got);
  return text;
}

// A container may have its own cgroup mounted as the root, so levels that are missing are passed over.
uint64_t leastLimit(const std::string& mount, std::string group, std::string_view fileName) {
  uint64_t least = UINT64_MAX;
  for (;;) {
    const std::string text = readFile(concat(mount, group, "/", fileName));
    uint64_t limit = UINT64_MAX;  // Stays so for "max".
    std::from_chars(text.data(), text.data() + text.size(), limit);
    least = std::min(least, limit);
    const size_t slash = group.rfind('/');
    if (slash == std::string::npos) return least;
    group.resize(slash);
  }
}

int64_t descriptorLimit() {
  rlimit limit{};
  return getrlimit(RLIMIT_NOFILE, &limit) == 0
             ? static_cast<int64_t>(std::min<rlim_t>(limit.rlim_cur, INT_MAX))
             : INT_MAX;
}

int64_t firstOfHostShare(int64_t limit) { return limit - std::min<int64_t>(limit / 8, 1024); }

}  // namespace

std::optional<uint64_t> cgroupMemoryLimitBytes(const std::string& root) {
  uint64_t least = UINT64_MAX;
  std::istringstream lines(readFile(root + "/proc/self/cgroup"));
  // Each line is ID:CONTROLLERS:PATH. That of v2 names no controller.
  for (std::string id, controllers, group;
       std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, group);) {
    const std::string mount = concat(root, "/sys/fs/cgroup/", controllers);
    if (controllers.empty()) {
      least = std::min(least, leastLimit(mount, group, "memory.max"));
    } else if (std::ranges::count(splitList(controllers), "memory") > 0) {
      least = std::min(least, leastLimit(mount, group, "memory.limit_in_bytes"));
    }
  }
  return least == UINT64_MAX ? std::nullopt : std::optional(least);
}

uint64_t usableMemoryBytes() {
  const auto machine = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return std::min(machine, cgroupMemoryLimitBytes().value_or(machine));
}

bool overcommitIsStrict() {
  const std::string mode = readFile("/proc/sys/vm/overcommit_memory");
  return !mode.starts_with('0') && !mode.starts_with('1');
}

DescriptorRoom measureDescriptorRoom(int any) {
  const int64_t limit = descriptorLimit();
  const Fd lowestFree(fcntl(any, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  return {static_cast<uint64_t>(limit), firstOfHostShare(limit) - (lowestFree ? lowestFree.get() : limit)};
}

Status checkOutsideHostShare(const Fd& file) {
  return file.get() < firstOfHostShare(descriptorLimit()) ? Status() : hostShareError();
}

Error hostShareError() {
  return {ErrorCode::Overloaded, concat("Too many open files: the rest of RLIMIT_NOFILE (", descriptorLimit(),
                                        ") is left to the host")};
}

}  // namespace errand::detail
