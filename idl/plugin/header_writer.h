#pragma once

#include "schema_set.h"

namespace errand::detail::idl {

/// The text of the .errand.h for `file`, whose name without folders is `baseName`. Throws a SchemaError.
std::string writeHeader(const SchemaSet& schemas, SchemaNode file, const std::string& baseName);

}  // namespace errand::detail::idl
