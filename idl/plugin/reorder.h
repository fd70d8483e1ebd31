#pragma once

#include <capnp/message.h>

#include "schema_set.h"

namespace errand::detail::idl {

/// Copies `request` into `copy`, with superclasses listed before the interfaces that extend them. A schema
/// may declare them in any order, but capnpc-c++ defines classes in the order of the list.
void putSuperclassesFirst(capnp::schema::CodeGeneratorRequest::Reader request, capnp::MessageBuilder& copy);

}  // namespace errand::detail::idl
