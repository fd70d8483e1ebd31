#pragma once

#include "schema_set.h"

namespace errand::detail::idl {

using Strings = std::vector<std::string>;

/// A declaration with C++ types for the generic parameters of its scopes. Those left out are AnyPointer.
struct Instance {
  SchemaNode node;
  std::map<uint64_t, Strings> arguments;
};

/// Spells what capnpc-c++ generates, and names what this plugin does. Types are fully qualified.
class CppNames {
 public:
  explicit CppNames(const SchemaSet& schemas) : schemas_(schemas) {}

  /// `node` as its own template sees it: each parameter stands for itself.
  Instance open(SchemaNode node) const;
  std::vector<Instance> superclasses(const Instance& interface) const;
  /// For every generic scope, outermost first.
  Strings arguments(const Instance& instance) const;

  std::string type(const Instance& instance) const;
  /// "Params, Results". `implicit` gives the method's own generic parameters, or is empty for AnyPointer.
  std::string signature(const Instance& interface, Method method, const Strings& implicit) const;

  /// "a::b", or empty.
  std::string namespaceOf(SchemaNode node) const;
  /// Unqualified. It is the same whichever file is being compiled.
  std::string actorName(SchemaNode interface) const;
  std::string actorType(const Instance& interface) const;

 private:
  Instance bind(uint64_t id, capnp::schema::Brand::Reader brand, const Instance& user,
                const Strings& implicit) const;
  std::string type(capnp::schema::Type::Reader type, const Instance& user, const Strings& implicit) const;
  std::string qualifier(SchemaNode node) const;

  const SchemaSet& schemas_;
};

/// "bar", after `$Cxx.name`.
std::string methodName(Method method);
/// "bar", or "delete_" for a keyword or a macro.
std::string handlerName(Method method);
/// "BarCall".
std::string callName(Method method);
/// The template parameters that stand for these generic ones.
Strings parameterNames(capnp::List<capnp::schema::Node::Parameter>::Reader parameters);

std::string join(const Strings& parts, const std::string& separator);
/// "<a, b>", or nothing for none.
std::string angled(const Strings& arguments);

}  // namespace errand::detail::idl
