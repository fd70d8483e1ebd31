#include <errand/rpc/client/route.h>

#include <errand/rpc/client/outgoing_call.h>

namespace errand::detail {

void CallRoute::onAttemptFailed(OutgoingCall& call, const Error& error) { call.fail(error); }

}  // namespace errand::detail
