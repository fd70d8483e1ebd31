#pragma once

#include <errand/rpc/method.h>

namespace errand::detail {

/// The one method of a proxy. The calls that a proxy makes have these names, and the ids that it was called
/// with.
inline constexpr MethodInfo kForwardMethod{0, 1, "(proxy)", "forward", true, kForever};

}  // namespace errand::detail
