#pragma once

#include <errand/rpc/dynamic_schema.h>

#include <capnp/dynamic.h>

#include <string>

#include "text.h"

namespace errand::cli {

using SchemaNode = DynamicSchema::Declaration;

[[noreturn]] inline void raiseBadSchema(const std::string& problem) {
  throw Exception(ErrorCode::Protocol, "the peer's schema cannot be printed: " + printable(problem));
}

/// Reads an untyped pointer as a Text, Data, list or struct. For any other type it stays as it is.
inline capnp::DynamicValue::Reader readAs(capnp::AnyPointer::Reader pointer, capnp::Type type) {
  if (type.isText()) return pointer.getAs<capnp::Text>();
  if (type.isData()) return pointer.getAs<capnp::Data>();
  if (type.isList()) return pointer.getAs<capnp::DynamicList>(type.asList());
  if (type.isStruct()) return pointer.getAs<capnp::DynamicStruct>(type.asStruct());
  return pointer;
}

}  // namespace errand::cli
