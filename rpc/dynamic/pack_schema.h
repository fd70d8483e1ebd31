// The schema compiler's plugin is built with this too.
#pragma once

#include <capnp/schema.capnp.h>

#include <map>
#include <string>

namespace errand::detail {

using SchemaNode = capnp::schema::Node::Reader;
using SchemaNodes = std::map<uint64_t, SchemaNode>;

/// What reflection tells of `interface`: a packed CodeGeneratorRequest with its node and all that this
/// depends on, and without comments.
std::string packSchema(const SchemaNodes& nodes, SchemaNode interface);

}  // namespace errand::detail
