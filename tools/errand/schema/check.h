#pragma once

#include <capnp/schema.capnp.h>

#include <map>
#include <string>

namespace errand::cli {

using SchemaNode = capnp::schema::Node::Reader;
using SchemaNodes = std::map<uint64_t, SchemaNode>;

/// Of scopes within scopes, of superclasses, and of values within values.
inline constexpr int kMaxDepth = 64;

/// Checks what Cap'n Proto's loader lets through and its dynamic API then trusts: offsets that overflow,
/// groups that outgrow their struct, cycles, and types that are unknown or missing. Every name is an
/// identifier afterwards, and so safe to print.
void checkNode(const SchemaNodes& nodes, SchemaNode node);

[[noreturn]] void raiseBadSchema(const std::string& problem);

/// "Inner", for Outer.Inner.
std::string shortName(SchemaNode node);

}  // namespace errand::cli
