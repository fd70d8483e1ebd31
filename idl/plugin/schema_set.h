#pragma once

#include <capnp/schema.capnp.h>

#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace errand::detail::idl {

using SchemaNode = capnp::schema::Node::Reader;
using Method = capnp::schema::Method::Reader;
using Annotations = capnp::List<capnp::schema::Annotation>::Reader;

/// The result type of a `-> stream` method.
inline constexpr uint64_t kStreamResultId = 0x995f9a3377c0b16e;

/// A fault in the user's schema.
class SchemaError : public std::runtime_error {
 public:
  SchemaError(const std::string& place, const std::string& problem)
      : std::runtime_error(place + ": " + problem) {}
};

/// The declarations of the files being compiled, and those of other files that they depend on.
class SchemaSet {
 public:
  explicit SchemaSet(capnp::schema::CodeGeneratorRequest::Reader request);

  SchemaNode operator[](uint64_t id) const;
  bool contains(uint64_t id) const { return nodes_.contains(id); }
  const std::map<uint64_t, SchemaNode>& nodes() const { return nodes_; }

  /// From the file to `node` itself.
  std::vector<SchemaNode> scopes(SchemaNode node) const;
  /// All that is nested in `scope`, at any depth. Only files being compiled are sure to be complete.
  std::vector<SchemaNode> declarationsIn(SchemaNode scope) const;

 private:
  std::map<uint64_t, SchemaNode> nodes_;
};

/// "Inner".
std::string shortName(SchemaNode node);
/// "Outer.Inner".
std::string dottedName(SchemaNode node);
/// For errors: "store.capnp: Outer.Inner", and ".member" if there is one.
std::string placeOf(SchemaNode node, const std::string& member = {});

}  // namespace errand::detail::idl
