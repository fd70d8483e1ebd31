#pragma once

#include <errand/rpc/server/directory.h>

namespace errand::detail::stock {

/// An owned actor that passes each call on to `target` as it starts, and answers with the reply. It serves a
/// peer that cannot reach the target itself. Empty once the node is shutting down.
AnyRef spawnProxy(Directory& directory, AnyRef target);

/// What that actor stands for, or null if it is no proxy.
const AnyRef* targetOfProxy(const ActorCell& cell);

}  // namespace errand::detail::stock
