#pragma once

#include <errand/rpc/method.h>

namespace errand::detail {

/// A copy of `method` that lasts as long as the process, and is the same for equal methods. Calls point to
/// their MethodInfo without owning it, and can outlive their schema, their actor and every handle.
/// Throws Overloaded if the table is full. Safe from any thread, and in a forked child.
const MethodInfo& internMethod(const MethodInfo& method);

}  // namespace errand::detail
