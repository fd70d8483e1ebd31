#pragma once

#include <errand/transport/link.h>
#include <errand/transport/loop.h>

namespace errand::detail {

/// A link whose peer is itself. Calls within a node take it, and so behave exactly as remote ones do.
std::unique_ptr<Link> makeLocalLink(Loop& loop);

}  // namespace errand::detail
