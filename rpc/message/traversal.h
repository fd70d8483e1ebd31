#pragma once

#include <errand/transport/base/types.h>

namespace errand::detail {

/// Follows every pointer of a message once, and throws if it nests deeper than `maxDepth` or is built to
/// amplify reads: if its pointers share or loop, or its lists claim millions of elements of no size. Any
/// other message costs a reader no more than its size for each pass, so it needs no limit on reading.
/// Pointers that are malformed are left for the getter that follows them, though what they claim may count.
/// The first segment must not be empty, and `maxDepth` must be at least 1.
void checkTraversal(std::span<const Bytes> segments, uint64_t maxDepth);

}  // namespace errand::detail
