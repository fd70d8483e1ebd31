#pragma once

#include <errand/rpc/dynamic.h>

#include <map>
#include <string>

#include "json/field_path.h"
#include "json/json.h"

namespace errand::cli {

/// Fills a call's parameters from `json`, and the fields at these paths from `files`. Anything that would be
/// ignored or altered is an error.
void writeParams(Node& node, const FieldTypes& types, const Json& json,
                 std::map<std::string, SharedBuffer> files, DynamicRequest& request);

}  // namespace errand::cli
