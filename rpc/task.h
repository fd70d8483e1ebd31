// `Task`, which calls share with the messaging API.
#pragma once

#include <errand/protocols/task.h>

namespace errand::detail {

/// What the exception that is being handled amounts to, Cap'n Proto's included.
[[gnu::cold, gnu::noinline]] Error describeException();

}  // namespace errand::detail
