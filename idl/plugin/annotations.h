// Reads and checks a schema's use of errand.capnp. Misuse throws a SchemaError.
#pragma once

#include <errand/transport/base/types.h>

#include "schema_set.h"

namespace errand::detail::idl {

struct CallPolicy {
  bool reentrant = false;
  bool idempotent = false;
  /// Zero if the schema gives none.
  Duration timeout{};
};

/// One for each method that `interface` declares.
std::vector<CallPolicy> policiesOf(SchemaNode interface);

/// Checks the `Errand.Bulk` values of a struct, a constant or an interface's methods.
void checkBulk(const SchemaSet& schemas, SchemaNode node);

}  // namespace errand::detail::idl
