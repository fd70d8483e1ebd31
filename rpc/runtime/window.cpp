#include <errand/rpc/runtime/window.h>

#include <errand/transport/base/text.h>

#include <algorithm>

namespace errand::detail {

void Window::setLimits(uint64_t maxCalls, uint64_t maxBytes) {
  const auto usedCalls = static_cast<int64_t>(calls()), usedBytes = static_cast<int64_t>(sizeBytes());
  maxCalls_ = static_cast<int64_t>(std::min<uint64_t>(maxCalls, kNoLimit));
  maxBytes_ = static_cast<int64_t>(std::min<uint64_t>(maxBytes, kNoLimit));
  callsLeft_ = maxCalls_ - usedCalls;
  bytesLeft_ = maxBytes_ - usedBytes;
}

Error Window::overloaded(std::string_view what, std::string_view limits) const {
  return {ErrorCode::Overloaded,
          callsLeft_ <= 0 ? concat(what, " holds ", limits, "Calls (", maxCalls_, ")")
                          : concat(what, " would pass ", limits, "Bytes (", formatBytes(maxBytes_), ")")};
}

}  // namespace errand::detail
