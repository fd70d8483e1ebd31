#pragma once

#include <errand/builtin.capnp.h>
#include <errand/transport/base/types.h>

#include <capnp/dynamic.h>
#include <capnp/schema-loader.h>

#include <vector>

#include "schema/check.h"

namespace errand::cli {

struct PeerMethod {
  capnp::InterfaceSchema::Method schema;
  /// "get", or "Store.get" if "get" alone would be ambiguous or would mean another.
  std::string name;
  /// "Store.get".
  std::string fullName;

  /// From `$Errand.timeout`, or else zero.
  Duration timeout() const;
};

/// The interface of another node's actor, checked and loaded. Throws if it is malformed.
class PeerSchema {
 public:
  explicit PeerSchema(builtin::Reflection::DescribeResults::Reader description);

  /// With its arguments, if it is generic.
  capnp::InterfaceSchema interface() const { return interface_; }
  /// The inherited ones first.
  const std::vector<PeerMethod>& methods() const { return methods_; }
  /// These two throw with the nearest match.
  const PeerMethod& findMethod(const std::string& name) const;
  capnp::Type parseType(std::string_view text) const;

  /// For people: "List(Box(Text))". A very long one is cut short.
  std::string typeName(capnp::Type type) const;
  /// "(key :Text) -> (value :Data)".
  std::string signature(const PeerMethod& method) const;

  /// In the peer's order.
  const std::vector<SchemaNode>& nodes() const { return ordered_; }
  /// Null if the peer did not send it.
  const SchemaNode* find(uint64_t id) const;
  /// From the outermost declaration that is known to `node` itself, without the file.
  std::vector<SchemaNode> scopes(SchemaNode node) const;
  const capnp::SchemaLoader& loader() const { return loader_; }

 private:
  void load(builtin::Reflection::DescribeResults::Reader description);
  void addLineage(capnp::InterfaceSchema interface, int depth,
                  std::vector<capnp::InterfaceSchema>& lineage) const;
  void nameMethods(const std::vector<capnp::InterfaceSchema>& lineage);
  void appendType(std::string& to, capnp::Type type) const;
  std::string dottedName(SchemaNode node) const;

  capnp::MallocMessageBuilder copy_;
  capnp::SchemaLoader loader_;
  SchemaNodes nodes_;
  std::vector<SchemaNode> ordered_;
  capnp::InterfaceSchema interface_;
  std::vector<PeerMethod> methods_;
};

/// By schema::Type::Which, up to Data.
inline constexpr std::string_view kBasicTypes[] = {"Void",    "Bool",    "Int8",   "Int16",  "Int32",
                                                   "Int64",   "UInt8",   "UInt16", "UInt32", "UInt64",
                                                   "Float32", "Float64", "Text",   "Data"};
/// By schema::Type::AnyPointer::Unconstrained::Which.
inline constexpr std::string_view kAnyTypes[] = {"AnyPointer", "AnyStruct", "AnyList", "Capability"};

bool isBulk(capnp::Type type);
bool isPointer(capnp::Type type);
/// The field's type. Throws if a generic's argument would take it outside the struct.
capnp::Type checkedType(capnp::StructSchema::Field field);
/// Reads an untyped pointer as a Text, Data, list or struct. For any other type it stays as it is.
capnp::DynamicValue::Reader readAs(capnp::AnyPointer::Reader pointer, capnp::Type type);

}  // namespace errand::cli
