// Cap'n Proto keeps an interface-typed field as an index into a table of ClientHooks. Errand's hooks are
// inert: they only carry a reference through generated getters and setters. Hooks differ between versions of
// Cap'n Proto, and only hooks.cpp knows their functions.
#pragma once

#include <errand/rpc/ref.h>

#include <capnp/any.h>

#include <functional>

namespace errand::detail {

/// The pointer fields that lead from a root to an interface-typed field.
using FieldPath = std::vector<uint16_t>;

/// Cap'n Proto cannot read even a null field until some hook has existed.
void prepareHooks();

kj::Maybe<kj::Own<capnp::ClientHook>> hookOf(const AnyRef& reference);
/// Empty for a null capability. Throws for a capability that is not Errand's.
AnyRef referenceOf(kj::Own<capnp::ClientHook> hook);

/// Empty if the field is, or if the message is malformed.
AnyRef referenceAt(capnp::AnyPointer::Reader root, const FieldPath& path);

/// What a generated Pipeline is made from.
capnp::AnyPointer::Pipeline makePipeline(std::function<AnyRef(FieldPath)> promiseOf);

}  // namespace errand::detail
