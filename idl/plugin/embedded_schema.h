#pragma once

#include "schema_set.h"

namespace errand::detail::idl {

/// What reflection tells of `interface`: a packed CodeGeneratorRequest with its node and all that this
/// depends on, and without comments.
std::string packSchema(const SchemaSet& schemas, SchemaNode interface);

/// A C++ string literal, over several lines that each start with `indent`.
std::string stringLiteral(const std::string& bytes, const std::string& indent);

}  // namespace errand::detail::idl
