#pragma once

#include <errand/rpc/dynamic.h>

#include "commands.h"

namespace errand::cli {

/// The interface that the method names, as in "Store.get", from the file of --schema.
DynamicInterface localInterface(const CallArguments& arguments);

}  // namespace errand::cli
