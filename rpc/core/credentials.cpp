// Replacing a node's credentials, and showing those that it has now.
#include <errand/rpc/core/node_core.h>

namespace errand {

Status Node::setCredentials(const Credentials& credentials) {
  return core_.engine().setCredentials(credentials);
}

const Options& Node::options() const { return core_.loop().options(); }

}  // namespace errand
