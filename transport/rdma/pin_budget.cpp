#include <errand/transport/rdma/pin_budget.h>

#include <errand/transport/base/text.h>

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <optional>

namespace errand::detail {
namespace {

std::optional<uint64_t> memlockLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return std::nullopt;
  return limit.rlim_cur;
}

bool exemptFromMemlock() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};
  return syscall(SYS_capget, &header, sets) == 0 && (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0;
}

}  // namespace

PinBudget::PinBudget(const Options& options) {
  if (options.maxPinnedBytes != 0) {
    limitBytes_ = options.maxPinnedBytes;
    description_ = concat("maxPinnedBytes (", formatBytes(limitBytes_), ")");
  } else if (const auto limit = memlockLimit(); limit && !exemptFromMemlock()) {
    // The rest is for the device's own queues, which count too.
    limitBytes_ = *limit / 4 * 3;
    description_ = concat("three quarters of RLIMIT_MEMLOCK (", formatBytes(*limit), ")");
  }
}

bool PinBudget::tryTake(uint64_t sizeBytes) {
  // Only the node's thread takes, so the room cannot shrink meanwhile.
  if (sizeBytes > limitBytes_ - usedBytes_) return false;
  usedBytes_ += sizeBytes;
  return true;
}

Error PinBudget::shortage(uint64_t sizeBytes) const {
  return {ErrorCode::Overloaded, concat("pinning ", formatBytes(sizeBytes), " on top of ",
                                        formatBytes(usedBytes_), " would exceed ", description_)};
}

Error pinningError(std::string_view action, int errnoValue) {
  const auto limit = errnoValue == ENOMEM ? memlockLimit() : std::nullopt;
  if (!limit) return systemError(action, errnoValue);
  return systemError(concat(action, " under RLIMIT_MEMLOCK (", formatBytes(*limit), ")"), errnoValue);
}

}  // namespace errand::detail
