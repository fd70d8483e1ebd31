#include "cpp_names.h"

#include <cctype>

namespace errand::detail::idl {
namespace {

// As in capnp/c++.capnp.
constexpr uint64_t kNamespaceId = 0xb9c6f99ebf805f2c;
constexpr uint64_t kNameId = 0xf264a779fef191ce;

constexpr const char* kAnyPointer = "::capnp::AnyPointer";

// Names with an underscore are not here, since a schema cannot declare them.
constexpr std::string_view kReserved =
    // Keywords.
    " alignas alignof and asm auto bitand bitor bool break case catch char class compl concept const "
    "consteval"
    " constexpr constinit continue decltype default delete do double else enum explicit export extern false"
    " float for friend goto if inline int long mutable namespace new noexcept not nullptr operator or private"
    " protected public register requires return short signed sizeof static struct switch template this throw"
    " true try typedef typeid typename typeof union unsigned using virtual void volatile while xor"
    // Macros of the compiler and the C library.
    " alloca assert be16toh be32toh be64toh clrbit errno howmany htobe16 htobe32 htobe64 htole16 htole32 "
    "htole64"
    " htonl htons i386 isclr isset le16toh le32toh le64toh linux major makedev minor ntohl ntohs offsetof"
    " powerof2 roundup setbit setjmp sigmask sigsetjmp stderr stdin stdout strdupa strndupa timeradd "
    "timerclear"
    " timercmp timerisset timersub unix"
    // What Node::spawn looks for in an actor's class.
    " kReentrant ";

std::string annotatedText(Annotations annotations, uint64_t id, const std::string& otherwise) {
  for (const auto annotation : annotations) {
    if (annotation.getId() == id) return annotation.getValue().getText();
  }
  return otherwise;
}

std::string cppName(SchemaNode node) {
  return annotatedText(node.getAnnotations(), kNameId, shortName(node));
}

std::string titleCase(std::string name) {
  name[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(name[0])));
  return name;
}

std::string argumentAt(const Strings& arguments, size_t index) {
  return index < arguments.size() ? arguments[index] : kAnyPointer;
}

/// As many as `scope` has parameters.
Strings argumentsFor(SchemaNode scope, const Instance& instance) {
  const auto found = instance.arguments.find(scope.getId());
  Strings arguments = found == instance.arguments.end() ? Strings() : found->second;
  arguments.resize(scope.getParameters().size(), kAnyPointer);
  return arguments;
}

/// Adds `::name<arguments>` to a type, with the keywords that a dependent name needs.
std::string nestedType(std::string outer, const std::string& name, const Strings& arguments) {
  const bool dependent = outer.find('<') != std::string::npos;
  if (dependent && !outer.starts_with("typename ")) outer.insert(0, "typename ");
  return outer + (dependent && !arguments.empty() ? "::template " : "::") + name + angled(arguments);
}

}  // namespace

Instance CppNames::open(SchemaNode node) const {
  Instance instance{node, {}};
  for (const SchemaNode scope : schemas_.scopes(node)) {
    instance.arguments[scope.getId()] = parameterNames(scope.getParameters());
  }
  return instance;
}

Instance CppNames::bind(uint64_t id, capnp::schema::Brand::Reader brand, const Instance& user,
                        const Strings& implicit) const {
  Instance instance{schemas_[id], {}};
  for (const auto scope : brand.getScopes()) {
    Strings& arguments = instance.arguments[scope.getScopeId()];
    if (scope.isInherit()) {
      arguments = argumentsFor(schemas_[scope.getScopeId()], user);
      continue;
    }
    for (const auto binding : scope.getBind()) {
      arguments.push_back(binding.isType() ? type(binding.getType(), user, implicit) : kAnyPointer);
    }
  }
  return instance;
}

std::vector<Instance> CppNames::superclasses(const Instance& interface) const {
  std::vector<Instance> all;
  for (const auto superclass : interface.node.getInterface().getSuperclasses()) {
    all.push_back(bind(superclass.getId(), superclass.getBrand(), interface, {}));
  }
  return all;
}

Strings CppNames::arguments(const Instance& instance) const {
  Strings all;
  for (const SchemaNode scope : schemas_.scopes(instance.node)) {
    const Strings own = argumentsFor(scope, instance);
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

std::string CppNames::type(const Instance& instance) const {
  std::string name = qualifier(instance.node);
  for (const SchemaNode scope : schemas_.scopes(instance.node)) {
    if (!scope.isFile()) name = nestedType(name, cppName(scope), argumentsFor(scope, instance));
  }
  return name;
}

std::string CppNames::type(capnp::schema::Type::Reader type, const Instance& user,
                           const Strings& implicit) const {
  using Type = capnp::schema::Type;
  const auto named = [&](auto reference) {
    return this->type(bind(reference.getTypeId(), reference.getBrand(), user, implicit));
  };
  // clang-format off
  switch (type.which()) {
    case Type::VOID: return "::capnp::Void";
    case Type::BOOL: return "bool";
    case Type::INT8: return "::std::int8_t";
    case Type::INT16: return "::std::int16_t";
    case Type::INT32: return "::std::int32_t";
    case Type::INT64: return "::std::int64_t";
    case Type::UINT8: return "::std::uint8_t";
    case Type::UINT16: return "::std::uint16_t";
    case Type::UINT32: return "::std::uint32_t";
    case Type::UINT64: return "::std::uint64_t";
    case Type::FLOAT32: return "float";
    case Type::FLOAT64: return "double";
    case Type::TEXT: return "::capnp::Text";
    case Type::DATA: return "::capnp::Data";
    case Type::LIST: return "::capnp::List<" + this->type(type.getList().getElementType(), user, implicit) + ">";
    case Type::ENUM: return named(type.getEnum());
    case Type::STRUCT: return named(type.getStruct());
    case Type::INTERFACE: return named(type.getInterface());
    case Type::ANY_POINTER: break;
  }
  // clang-format on
  const auto pointer = type.getAnyPointer();
  if (pointer.isParameter()) {
    const auto parameter = pointer.getParameter();
    return argumentAt(argumentsFor(schemas_[parameter.getScopeId()], user), parameter.getParameterIndex());
  }
  if (pointer.isImplicitMethodParameter()) {
    return argumentAt(implicit, pointer.getImplicitMethodParameter().getParameterIndex());
  }
  const auto kind = pointer.getUnconstrained();
  if (kind.isStruct()) return "::capnp::AnyStruct";
  if (kind.isList()) return "::capnp::AnyList";
  return kind.isCapability() ? "::capnp::Capability" : kAnyPointer;
}

std::string CppNames::signature(const Instance& interface, Method method, const Strings& implicit) const {
  const auto side = [&](uint64_t id, capnp::schema::Brand::Reader brand, const char* suffix) {
    if (schemas_[id].getScopeId() != 0) return type(bind(id, brand, interface, implicit));
    // A parameter list, which capnpc-c++ nests in the interface.
    Strings arguments = implicit;
    arguments.resize(method.getImplicitParameters().size(), kAnyPointer);
    return nestedType(type(interface), titleCase(methodName(method)) + suffix, arguments);
  };
  return side(method.getParamStructType(), method.getParamBrand(), "Params") + ", " +
         side(method.getResultStructType(), method.getResultBrand(), "Results");
}

std::string CppNames::namespaceOf(SchemaNode node) const {
  const std::string name = annotatedText(schemas_.scopes(node).front().getAnnotations(), kNamespaceId, "");
  return name.starts_with("::") ? name.substr(2) : name;
}

std::string CppNames::qualifier(SchemaNode node) const {
  const std::string name = namespaceOf(node);
  return name.empty() ? "" : "::" + name;
}

std::string CppNames::actorName(SchemaNode interface) const {
  // Of an imported file, only the names in the enclosing scopes are known, so nothing else may decide this.
  const auto scopes = schemas_.scopes(interface);
  Strings parts{"Actor"};
  bool clashes = false;
  for (size_t depth = scopes.size() - 1; depth > 0; --depth) {
    parts.insert(parts.begin(), cppName(scopes[depth]));
    const std::string whole = join(parts, "");
    const std::string stem = whole.substr(0, whole.size() - parts.back().size());
    for (const auto sibling : scopes[depth - 1].getNestedNodes()) {
      if (sibling.getId() == scopes[depth].getId()) continue;
      const std::string name = sibling.getName();
      clashes |= (depth == 1 && name == whole) || (name.size() > parts[0].size() && stem.starts_with(name));
    }
  }
  return join(parts, clashes ? "_" : "");
}

std::string CppNames::actorType(const Instance& interface) const {
  return qualifier(interface.node) + "::" + actorName(interface.node) + angled(arguments(interface));
}

std::string methodName(Method method) {
  return annotatedText(method.getAnnotations(), kNameId, method.getName());
}

std::string handlerName(Method method) {
  const std::string name = methodName(method);
  return kReserved.find(" " + name + " ") == std::string_view::npos ? name : name + "_";
}

std::string callName(Method method) { return titleCase(methodName(method)) + "Call"; }

Strings parameterNames(capnp::List<capnp::schema::Node::Parameter>::Reader parameters) {
  Strings names;
  // The underscore keeps them apart from `Self`, `Implements` and every `BarCall`.
  for (const auto parameter : parameters) names.push_back(std::string(parameter.getName()) + "_");
  return names;
}

std::string join(const Strings& parts, const std::string& separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) text += (i == 0 ? "" : separator) + parts[i];
  return text;
}

std::string angled(const Strings& arguments) {
  return arguments.empty() ? "" : "<" + join(arguments, ", ") + ">";
}

}  // namespace errand::detail::idl
