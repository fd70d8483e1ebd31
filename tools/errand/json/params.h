#pragma once

#include <errand/rpc/node.h>

#include <capnp/compat/json.capnp.h>

#include "json/field_path.h"

namespace errand::cli {

/// Fills a call's parameters from `json`, and the fields at these paths from `files`. Anything that would be
/// ignored or altered is an error.
void writeParams(Node& node, const FieldTypes& types, capnp::json::Value::Reader json,
                 std::map<std::string, SharedBuffer> files, detail::Draft& call);

}  // namespace errand::cli
