#pragma once

#include <errand/transport/base/types.h>

namespace errand::detail {

/// Something that a node runs besides its calls, and destroys as it shuts down.
class NodeService : Immovable {
 public:
  virtual ~NodeService() = default;
  /// The node has started to drain. This may come more than once.
  virtual void onDrain() {}
};

}  // namespace errand::detail
