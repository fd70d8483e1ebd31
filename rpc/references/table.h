#pragma once

#include <errand/rpc/ref.h>

#include <vector>

namespace errand::detail {

/// The references of a message, by the indices that its pointers use. A field that was cleared has an empty
/// one.
using ReferenceTable = std::vector<AnyRef>;

}  // namespace errand::detail
