#include "header_writer.h"

#include <errand/rpc/dynamic/pack_schema.h>

#include <algorithm>
#include <cctype>
#include <set>
#include <sstream>

#include "annotations.h"
#include "cpp_names.h"

namespace errand::detail::idl {
namespace {

std::string hexId(SchemaNode node) { return kj::str(kj::hex(node.getId())).cStr(); }

std::string methodInfo(SchemaNode interface, size_t index) {
  return "::errand::detail::kMethods_" + hexId(interface) + "[" + std::to_string(index) + "]";
}

std::string templateLine(Strings parameters, const std::string& indent) {
  if (parameters.empty()) return "";
  for (std::string& parameter : parameters) parameter.insert(0, "class ").append(" = ::capnp::AnyPointer");
  return indent + "template " + angled(parameters) + "\n";
}

/// A C++ string literal, over several lines that each start with `indent`.
std::string stringLiteral(const std::string& bytes, const std::string& indent) {
  constexpr size_t kLineBytes = 48;
  std::string literal;
  for (size_t start = 0; start < bytes.size(); start += kLineBytes) {
    literal.append("\n").append(indent).append("\"");
    for (const unsigned char byte : bytes.substr(start, kLineBytes)) {
      if (std::isalnum(byte) != 0) {
        literal += static_cast<char>(byte);
        continue;
      }
      literal += '\\';
      for (const int shift : {6, 3, 0}) literal += static_cast<char>('0' + (byte >> shift & 7));
    }
    literal += '"';
  }
  return literal;
}

struct Declaration {
  Instance interface;
  Method method;
  size_t index;
};

class HeaderWriter {
 public:
  explicit HeaderWriter(const SchemaSet& schemas) : schemas_(schemas), names_(schemas) {}

  /// Superclasses come first, even from other files, which Errand may never compile. A guard around each
  /// interface lets several headers define it.
  void writeInterface(SchemaNode node) {
    if (written_.contains(node.getId())) return;
    if (!started_.insert(node.getId()).second)
      throw SchemaError(placeOf(node), "the interface extends itself");
    const Instance interface = names_.open(node);
    for (const Instance& superclass : names_.superclasses(interface)) writeInterface(superclass.node);
    written_.insert(node.getId());

    checkBulk(schemas_, node);
    const std::string guard = "ERRAND_INTERFACE_" + hexId(node);
    out_ << "\n// " << dottedName(node) << "\n#ifndef " << guard << "\n#define " << guard << "\n\n";
    out_ << "namespace errand::detail {\n";
    writeMethodTable(node);
    writeStubs(interface);
    out_ << "}  // namespace errand::detail\n\n";

    const std::string space = names_.namespaceOf(node);
    if (!space.empty()) out_ << "namespace " << space << " {\n";
    writeActor(interface);
    if (!space.empty()) out_ << "}  // namespace " << space << "\n";
    out_ << "#endif\n";
  }

  std::string text() const { return out_.str(); }

 private:
  /// `interface` and all that it extends, by C++ type.
  void collectLineage(const Instance& interface, std::map<std::string, Instance>& lineage) const {
    if (!lineage.emplace(names_.type(interface), interface).second) return;
    for (const Instance& superclass : names_.superclasses(interface)) collectLineage(superclass, lineage);
  }

  std::map<std::string, Instance> ancestorsOf(const Instance& interface) const {
    std::map<std::string, Instance> ancestors;
    for (const Instance& superclass : names_.superclasses(interface)) collectLineage(superclass, ancestors);
    return ancestors;
  }

  bool extends(const Instance& derived, const Instance& base) const {
    return ancestorsOf(derived).contains(names_.type(base));
  }

  /// What each method name means in `interface`. As in C++, a declaration hides those that it inherits.
  std::map<std::string, std::vector<Declaration>> visibleMethods(const Instance& interface) const {
    std::map<std::string, Instance> lineage;
    collectLineage(interface, lineage);
    std::map<std::string, std::vector<Declaration>> visible;
    for (const auto& entry : lineage) {
      const Instance& owner = entry.second;
      size_t index = 0;
      for (const Method method : owner.node.getInterface().getMethods()) {
        auto& rivals = visible[methodName(method)];
        std::erase_if(rivals, [&](const Declaration& rival) { return extends(owner, rival.interface); });
        const auto hides = [&](const Declaration& rival) { return extends(rival.interface, owner); };
        if (std::none_of(rivals.begin(), rivals.end(), hides)) rivals.push_back({owner, method, index});
        ++index;
      }
    }
    return visible;
  }

  /// Whether an inherited handler has the same name and types, as one with named structs can.
  bool overrides(const Instance& interface, Method method) const {
    const std::string signature = names_.signature(interface, method, {});
    for (const auto& [type, ancestor] : ancestorsOf(interface)) {
      for (const Method other : ancestor.node.getInterface().getMethods()) {
        if (methodName(other) == methodName(method) && names_.signature(ancestor, other, {}) == signature)
          return true;
      }
    }
    return false;
  }

  void writeMethodTable(SchemaNode node) {
    const auto policies = policiesOf(node);
    if (policies.empty()) return;
    out_ << "inline constexpr MethodInfo kMethods_" << hexId(node) << "[] = {\n";
    for (unsigned i = 0; i < policies.size(); ++i) {
      out_ << "    {0x" << hexId(node) << "u, " << i << ", \"" << dottedName(node) << "\", \""
           << node.getInterface().getMethods()[i].getName().cStr() << "\", "
           << (policies[i].reentrant ? "true" : "false") << ", Duration(" << policies[i].timeout.count()
           << "), " << (policies[i].idempotent ? "true" : "false") << ", "
           << (node.getInterface().getMethods()[i].getResultStructType() == kStreamResultId ? "true"
                                                                                            : "false")
           << "},\n";
    }
    out_ << "};\n\n";
  }

  void writeStubs(const Instance& interface) {
    out_ << "template <class Self>\nclass Stubs<0x" << hexId(interface.node)
         << "u, Self> : public ::errand::AnyRef {\n public:\n";
    for (const auto& [name, declarations] : visibleMethods(interface)) {
      if (declarations.size() == 1) {
        writeStub(declarations[0], interface.node.getIsGeneric());
        continue;
      }
      out_ << "  void " << name << "Request() const = delete;  // Ambiguous: convert to a Ref of";
      for (size_t i = 0; i < declarations.size(); ++i) {
        out_ << (i == 0 ? " " : " or ") << dottedName(declarations[i].interface.node);
      }
      out_ << ".\n";
    }
    out_ << "};\n";
  }

  void writeStub(const Declaration& declaration, bool selfIsGeneric) {
    const auto& [owner, method, index] = declaration;
    const std::string name = methodName(method) + "Request";
    const Strings implicit = parameterNames(method.getImplicitParameters());
    out_ << templateLine(implicit, "  ");
    std::string types;
    if (selfIsGeneric) {
      // The arguments of Outer<T>::Inner cannot be deduced from Self, but Cap'n Proto's client has applied
      // them.
      out_ << "  auto " << name
           << "() const {\n    using Native = decltype(::std::declval<typename Self::Client&>()."
           << (implicit.empty() ? "" : "template ") << name << angled(implicit) << "());\n";
      types = "typename Native::Builds, ";
      types += method.getResultStructType() == kStreamResultId
                   ? "::capnp::StreamResult"
                   : "typename decltype(::std::declval<Native&>().send())::Pipelines";
    } else {
      types = names_.signature(owner, method, implicit);
      out_ << "  ::errand::Request<" << types << "> " << name << "() const {\n";
    }
    out_ << "    return ::errand::detail::makeRequest<" << types << ">(*this, "
         << methodInfo(owner.node, index) << ");\n  }\n";
  }

  void writeActor(const Instance& interface) {
    const auto superclasses = names_.superclasses(interface);
    Strings bases;
    for (const Instance& superclass : superclasses) bases.push_back(names_.actorType(superclass));

    out_ << templateLine(names_.arguments(interface), "") << "class " << names_.actorName(interface.node)
         << " : public virtual " << (bases.empty() ? "::errand::Actor" : join(bases, ", public virtual "))
         << " {\n public:\n  using Implements = " << names_.type(interface) << ";\n\n";
    for (const Method method : interface.node.getInterface().getMethods()) {
      out_ << "  using " << callName(method) << " = ::errand::Call<"
           << names_.signature(interface, method, {}) << ">;\n  virtual ::errand::Task<> "
           << handlerName(method) << "(" << callName(method) << " call)"
           << (overrides(interface, method) ? " override" : "")
           << " { return ::errand::detail::unimplemented(call); }\n";
      for (const Instance& superclass : superclasses) {
        const auto inherited = visibleMethods(superclass)[methodName(method)];
        if (inherited.size() != 1) continue;
        out_ << "  using " << names_.actorType(superclass) << "::" << handlerName(method) << ";\n";
      }
      out_ << "\n";
    }
    writeDispatch(interface.node, bases);
    writeSchema(interface.node);
    out_ << "};\n";
  }

  void writeSchema(SchemaNode node) {
    const std::string packed = packSchema(schemas_.nodes(), node);
    out_ << "\n  ::errand::detail::ActorSchema errand_schema() const override {\n    return {0x"
         << hexId(node) << "u, "
         << (node.getIsGeneric() ? "&::capnp::_::rawBrandedSchema<Implements>()" : "nullptr") << ", {"
         << stringLiteral(packed, "        ") << ", " << packed.size() << "}};\n  }\n";
  }

  void writeDispatch(SchemaNode node, const Strings& bases) {
    out_
        << " protected:\n  ::errand::detail::BoundMethod errand_findMethod(\n"
           "      [[maybe_unused]] ::std::uint64_t errand_id, [[maybe_unused]] ::std::uint16_t errand_index) "
           "override {\n";
    if (const auto methods = node.getInterface().getMethods(); methods.size() != 0) {
      out_ << "    if (errand_id == 0x" << hexId(node) << "u) {\n      switch (errand_index) {\n";
      for (unsigned i = 0; i < methods.size(); ++i) {
        out_ << "        case " << i << ":\n          return {&" << methodInfo(node, i)
             << ", this, [](void* errand_self, ::errand::detail::IncomingCall& errand_call) {\n"
             << "            return static_cast<" << names_.actorName(node) << "*>(errand_self)->"
             << handlerName(methods[i]) << "(" << callName(methods[i]) << "(errand_call));\n          }};\n";
      }
      out_ << "        default:\n          return {};\n      }\n    }\n";
    }
    for (const std::string& base : bases) {
      out_ << "    if (auto errand_found = " << base
           << "::errand_findMethod(errand_id, errand_index); errand_found.info) return errand_found;\n";
    }
    out_ << "    return {};\n  }\n";
  }

  const SchemaSet& schemas_;
  CppNames names_;
  std::set<uint64_t> started_;
  std::set<uint64_t> written_;
  std::ostringstream out_;
};

}  // namespace

std::string writeHeader(const SchemaSet& schemas, SchemaNode file, const std::string& baseName) {
  HeaderWriter writer(schemas);
  const auto declarations = schemas.declarationsIn(file);
  // Interfaces go first, so that a fault in a parameter struct is reported with its method.
  for (const SchemaNode node : declarations) {
    if (node.isInterface()) writer.writeInterface(node);
  }
  for (const SchemaNode node : declarations) {
    if (!node.isInterface()) checkBulk(schemas, node);
  }
  return "// Generated by capnpc-errand from " + baseName +
         ". Do not edit.\n#pragma once\n\n#include <capnp/stream.capnp.h>\n#include <errand/rpc/errand.h>\n\n"
         "#include \"" +
         baseName + ".h\"\n" + writer.text();
}

}  // namespace errand::detail::idl
