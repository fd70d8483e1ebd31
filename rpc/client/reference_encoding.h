#pragma once

#include <errand/rpc/message/built_message.h>

namespace errand::detail {

/// Seals a message that is not small. Its references follow its segments, as a list of fields in the order of
/// their indices. Fails if one of them cannot be sent.
[[gnu::noinline]] Status sealWithReferences(BuiltMessage& message);

}  // namespace errand::detail
