#pragma once

#include <errand/rpc/dynamic/pack_schema.h>

#include <string>

namespace errand::detail {

/// Of scopes within scopes, and of superclasses.
inline constexpr int kMaxSchemaDepth = 64;

/// Checks what Cap'n Proto's loader lets through and its dynamic API then trusts: offsets that overflow,
/// groups that outgrow their struct, cycles, and types that are unknown or missing. Every name is an
/// identifier afterwards, and so safe to print.
void checkNode(const SchemaNodes& nodes, SchemaNode node);
/// The same for an interface with its arguments.
void checkInterfaceUse(const SchemaNodes& nodes, uint64_t id, capnp::schema::Brand::Reader brand);

[[noreturn]] void raiseBadSchema(const std::string& problem);

}  // namespace errand::detail
