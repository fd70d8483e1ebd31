#include <errand/rpc/client/route.h>

#include <errand/rpc/client/outgoing_call.h>

namespace errand::detail {

CallRoute::CallRoute(NodeCore& node, bool isChannel) : isChannel_(isChannel), node_(&node) {}
CallRoute::~CallRoute() = default;

void CallRoute::onAttemptFailed(OutgoingCall& call, const Error& error) { call.fail(error); }

}  // namespace errand::detail
