#pragma once

#include <errand/transport/environment.h>

#include <algorithm>

namespace errand::detail {

/// `first` doubled for each failure after the first, up to `most`.
inline Duration doubledFor(size_t failures, Duration first, Duration most) {
  Duration wait = std::min(first, most);
  for (size_t i = 1; i < failures && wait < most; ++i) wait = wait > most / 2 ? most : 2 * wait;
  return wait;
}

/// The same, cut by up to half at random, so that those who failed together do not try again together.
inline Duration backoffAfter(uint32_t failures, Duration first, Duration most, Environment& environment) {
  const Duration wait = doubledFor(failures, first, most);
  return wait - Duration(environment.random() % (wait.count() / 2 + 1));
}

}  // namespace errand::detail
