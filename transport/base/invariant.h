#pragma once

#include <errand/config/build.h>

namespace errand::detail {

/// For what only a fault in Errand can make false, and never for what a peer or a user controls. It traps in
/// builds with ERRAND_CHECK_INVARIANTS, and otherwise does nothing.
inline void invariant(bool holds) {
  if constexpr (ERRAND_CHECK_INVARIANTS != 0) {
    if (!holds) __builtin_trap();
  }
}

}  // namespace errand::detail
