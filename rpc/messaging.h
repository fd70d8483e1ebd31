// Tags, active messages and remote memory on a node's own connections. docs/messaging.md describes them.
#pragma once

#include <errand/protocols/messaging.h>
#include <errand/rpc/node.h>

#include <string_view>

namespace errand {

/// What `Node::messaging` gives. An endpoint is the connection that calls use too, so closing it ends those
/// that are under way. Once it has closed, ask for another.
///
/// A peer that dialled the node may send it messages. A peer that the node dialled may do so only once one of
/// these functions has given its endpoint. Interceptors do not see messages.
class NodeMessenger : public Messenger {
 public:
  /// To the node of that actor, usable at once: sends queue while it connects. It fails for a balanced
  /// reference, for a promise that has not been kept, and during the pause after a failure to connect.
  Result<Endpoint> endpoint(const AnyRef& actor);
  /// To the node that made the call.
  Result<Endpoint> endpoint(const AnyCall& call);
  /// To a node or a Worker at that address.
  Result<Endpoint> endpoint(std::string_view address);

 protected:
  using Messenger::Messenger;
  ~NodeMessenger() = default;
};

}  // namespace errand
