// Schemas that are loaded at run time. The classes are cheap handles, and any thread may use them.
#pragma once

#include <errand/transport/base/error.h>
#include <errand/transport/base/types.h>

#include <capnp/schema-loader.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace errand {

class DynamicInterface;

namespace detail {
struct DynamicAccess;
struct LoadedInterface;
struct LoadedMethod;
struct LoadedSchema;
}  // namespace detail

/// A set of declarations that has been checked, so it is safe to use even if a peer sent it. Cap'n Proto's
/// types and readers that come from it are valid while it, or any handle made from it, exists. Its functions
/// throw InvalidArgument if the schema is malformed or a name is unknown.
class DynamicSchema {
 public:
  using Declaration = capnp::schema::Node::Reader;

  /// From the output of `capnp compile -o- FILE`. The bytes are copied.
  explicit DynamicSchema(Bytes compiled);
  /// From declarations, with all that they depend on. They are copied.
  explicit DynamicSchema(capnp::List<capnp::schema::Node>::Reader declarations);

  /// "Store" or "Outer.Inner". If two files declare the name, write "store.capnp:Store".
  DynamicInterface interface(std::string_view name) const;
  /// For a type from this schema, such as that of a field.
  DynamicInterface interface(capnp::InterfaceSchema type) const;
  /// `brand` has the arguments of a generic interface.
  DynamicInterface interface(uint64_t id, capnp::schema::Brand::Reader brand) const;

  /// "Text", "List(Item)", or a name as for `interface`.
  capnp::Type type(std::string_view name) const;
  /// For people: "List(Box(Text))". A very long name is cut short.
  std::string typeName(capnp::Type type) const;

  /// In the order given. Every name in them is an identifier, and so is safe to print.
  const std::vector<Declaration>& declarations() const;
  std::optional<Declaration> find(uint64_t id) const;
  /// From the outermost known declaration that encloses it to the declaration itself, without the file.
  std::vector<Declaration> scopes(Declaration declaration) const;
  /// "Inner", for Outer.Inner.
  static std::string shortName(Declaration declaration);
  const capnp::SchemaLoader& loader() const;

 private:
  std::shared_ptr<detail::LoadedSchema> loaded_;
};

/// A method of a DynamicInterface.
class DynamicMethod {
 public:
  const DynamicSchema& schema() const { return schema_; }
  /// Cap'n Proto's description, with the types of its parameters and results.
  capnp::InterfaceSchema::Method type() const;
  /// "get", or "Store.get" if "get" alone would be ambiguous or would mean another method.
  const std::string& name() const;
  /// "Store.get".
  const std::string& fullName() const;

  // From the Errand annotations on it, or on the interface that declares it.
  /// Zero if it has none.
  Duration timeout() const;
  bool reentrant() const;
  bool idempotent() const;

 private:
  friend class DynamicInterface;
  friend struct detail::DynamicAccess;
  DynamicMethod(DynamicSchema schema, const detail::LoadedMethod& loaded)
      : schema_(std::move(schema)), loaded_(&loaded) {}

  DynamicSchema schema_;
  const detail::LoadedMethod* loaded_;
};

/// An interface of a DynamicSchema.
class DynamicInterface {
 public:
  const DynamicSchema& schema() const { return schema_; }
  /// With its arguments, if it is generic.
  capnp::InterfaceSchema type() const;
  /// "Store", or "Cell(Text)".
  std::string name() const { return schema_.typeName(type()); }

  /// The inherited ones come first.
  std::vector<DynamicMethod> methods() const;
  /// By its name or its full name. Throws Unimplemented with the nearest match, or InvalidArgument if the
  /// name is ambiguous.
  DynamicMethod method(std::string_view name) const;

 private:
  friend class DynamicSchema;
  friend struct detail::DynamicAccess;
  DynamicInterface(DynamicSchema schema, const detail::LoadedInterface& loaded)
      : schema_(std::move(schema)), loaded_(&loaded) {}

  DynamicSchema schema_;
  const detail::LoadedInterface* loaded_;
};

/// Whether it is `Errand.Bulk`.
bool isBulk(capnp::Type type);
/// Whether a value of this type lies behind a pointer, and so can be null.
bool isPointer(capnp::Type type);

/// These two throw InvalidArgument with the nearest match. `path` leads to the struct or the enum, and is
/// only for that message.
capnp::StructSchema::Field findField(capnp::StructSchema type, std::string_view name,
                                     std::string_view path = {});
capnp::EnumSchema::Enumerant findEnumerant(capnp::EnumSchema type, std::string_view name,
                                           std::string_view path = {});

}  // namespace errand
