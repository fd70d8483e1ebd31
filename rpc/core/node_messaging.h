#pragma once

#include <errand/protocols/rma/remote_access.h>
#include <errand/rpc/messaging.h>

namespace errand::detail {

class Session;

/// Holds the core, which must be made before the NodeMessenger that refers to it.
struct MessengerHolder {
  MessengerCore core;
};

/// What a NodeMessenger is. The node makes it when the program first asks.
class NodeMessaging final : public MessengerHolder, public NodeMessenger {
 public:
  explicit NodeMessaging(NodeCore& node);

 private:
  friend class errand::NodeMessenger;

  Status checkRunning() const;
  Result<Endpoint> endpointOf(const Session* session);
  Result<Endpoint> endpointToSelf();

  NodeCore& node_;
  rma::RemoteAccess remoteAccess_{core};
  uint64_t selfId_ = 0;
};

}  // namespace errand::detail
