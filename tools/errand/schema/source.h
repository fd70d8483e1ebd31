#pragma once

#include <errand/rpc/dynamic_schema.h>

#include <string>

namespace errand::cli {

/// The schema as one .capnp file, with the same ids and layouts as the peer's.
std::string toSource(const DynamicInterface& interface);

}  // namespace errand::cli
