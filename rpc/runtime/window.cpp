#include <errand/rpc/runtime/window.h>

#include <errand/transport/base/text.h>

namespace errand::detail {

Error Window::overloaded(std::string_view what, std::string_view limits, uint64_t maxCalls,
                         uint64_t maxBytes) const {
  return {ErrorCode::Overloaded,
          calls_ >= maxCalls ? concat(what, " holds ", limits, "Calls (", maxCalls, ")")
                             : concat(what, " would pass ", limits, "Bytes (", formatBytes(maxBytes), ")")};
}

}  // namespace errand::detail
