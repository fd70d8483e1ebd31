// Hints for the path of a small call, on which every taken jump shows. They are firmer than [[likely]], which
// g++ weighs against guesses of its own, and they fit one term of a condition.
#pragma once

namespace errand::detail {

[[gnu::always_inline]] constexpr bool isUnlikely(bool condition) {
  return __builtin_expect_with_probability(static_cast<long>(condition), 1, 0.01) != 0;
}
[[gnu::always_inline]] constexpr bool isLikely(bool condition) {
  return __builtin_expect_with_probability(static_cast<long>(condition), 1, 0.99) != 0;
}

}  // namespace errand::detail
