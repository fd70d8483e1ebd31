#include "schema/peer_schema.h"

#include <errand/errand.capnp.h>
#include <errand/transport/base/text.h>

#include <capnp/stream.capnp.h>

#include <algorithm>

#include "nearest.h"

namespace errand::cli {

using detail::concat;

Duration PeerMethod::timeout() const {
  constexpr uint64_t kTimeoutId = 0xe44a9d5c0b7f31d3;
  for (const auto annotations :
       {schema.getProto().getAnnotations(), schema.getContainingInterface().getProto().getAnnotations()}) {
    for (const auto annotation : annotations) {
      if (annotation.getId() != kTimeoutId || !annotation.getValue().isText()) continue;
      const auto timeout = parseDuration(annotation.getValue().getText().cStr());
      if (!timeout) raiseBadSchema(concat(fullName, ": ", timeout.error().message()));
      return *timeout;
    }
  }
  return {};
}

PeerSchema::PeerSchema(builtin::Reflection::DescribeResults::Reader description) {
  try {
    // Copying checks every pointer once, and the copy can be read without limit.
    copy_.setRoot(description);
    load(copy_.getRoot<builtin::Reflection::DescribeResults>().asReader());
    std::vector<capnp::InterfaceSchema> lineage;
    addLineage(interface_, 0, lineage);
    nameMethods(lineage);
  } catch (const kj::Exception& exception) {
    raiseBadSchema(exception.getDescription().cStr());
  }
}

void PeerSchema::load(builtin::Reflection::DescribeResults::Reader description) {
  // The command relies on the layout of these, so the peer has no say in it.
  loader_.loadCompiledTypeAndDependencies<Bulk>();
  loader_.loadCompiledTypeAndDependencies<capnp::StreamResult>();
  for (const capnp::Schema own : loader_.getAllLoaded())
    nodes_.emplace(own.getProto().getId(), own.getProto());
  for (const SchemaNode node : description.getNodes()) {
    if (node.getId() == 0) raiseBadSchema("a node has no id");
    if (nodes_.emplace(node.getId(), node).second) ordered_.push_back(node);
  }
  for (const SchemaNode node : ordered_) checkNode(nodes_, node);

  // The actor's arguments get the same checks as any others, by way of an interface that extends it.
  capnp::MallocMessageBuilder scratch;
  auto actor = scratch.initRoot<capnp::schema::Node>();
  actor.setDisplayName("actor");
  auto implemented = actor.initInterface().initSuperclasses(1)[0];
  implemented.setId(description.getInterfaceId());
  implemented.setBrand(description.getBrand());
  checkNode(nodes_, actor);

  for (const SchemaNode node : ordered_) loader_.load(node);
  interface_ = loader_.load(actor).asInterface().getSuperclasses()[0];
}

void PeerSchema::addLineage(capnp::InterfaceSchema interface, int depth,
                            std::vector<capnp::InterfaceSchema>& lineage) const {
  constexpr size_t kMaxInterfaces = 256;
  if (std::find(lineage.begin(), lineage.end(), interface) != lineage.end()) return;
  if (depth > kMaxDepth || lineage.size() > kMaxInterfaces)
    raiseBadSchema("an interface extends itself, or too many others");
  for (const auto superclass : interface.getSuperclasses()) addLineage(superclass, depth + 1, lineage);
  lineage.push_back(interface);
}

// As in C++, a declaration hides those that it inherits.
void PeerSchema::nameMethods(const std::vector<capnp::InterfaceSchema>& lineage) {
  std::map<std::string, std::vector<size_t>> visible;
  for (const capnp::InterfaceSchema& interface : lineage) {
    std::vector<capnp::InterfaceSchema> ancestors;
    addLineage(interface, 0, ancestors);
    const auto hidden = [&](size_t rival) {
      const auto owner = methods_[rival].schema.getContainingInterface();
      return std::find(ancestors.begin(), ancestors.end(), owner) != ancestors.end();
    };
    const std::string owner = typeName(interface);
    for (const auto method : interface.getMethods()) {
      const std::string name = method.getProto().getName();
      std::erase_if(visible[name], hidden);
      visible[name].push_back(methods_.size());
      methods_.push_back({method, concat(owner, ".", name), concat(owner, ".", name)});
    }
  }
  for (const auto& [name, rivals] : visible) {
    if (rivals.size() == 1) methods_[rivals[0]].name = name;
  }
}

const PeerMethod& PeerSchema::findMethod(const std::string& name) const {
  std::vector<std::string> known;
  std::string rivals;
  for (const PeerMethod& method : methods_) {
    if (method.name == name || method.fullName == name) return method;
    known.push_back(name.find('.') == name.npos ? method.name : method.fullName);
    if (method.fullName.ends_with("." + name))
      rivals += concat(rivals.empty() ? "" : " or ", method.fullName);
  }
  if (!rivals.empty())
    throw Exception(ErrorCode::InvalidArgument, concat(name, " is ambiguous; write ", rivals));
  throw Exception(ErrorCode::Unimplemented, concat(typeName(interface_), " has no method \"",
                                                   detail::printable(name), "\"", suggest(name, known)));
}

capnp::Type PeerSchema::parseType(std::string_view text) const {
  text = detail::trim(text);
  if (text.starts_with("List(") && text.ends_with(")") && text.size() < 255)
    return parseType(text.substr(5, text.size() - 6)).wrapInList();
  std::vector<std::string> known(std::begin(kBasicTypes), std::end(kBasicTypes));
  if (const auto basic = std::find(known.begin(), known.end(), text); basic != known.end())
    return static_cast<capnp::schema::Type::Which>(basic - known.begin());
  for (const auto& [id, node] : nodes_) {
    const bool named = node.isStruct() && node.getScopeId() != 0 && !node.getStruct().getIsGroup();
    if (!named && !node.isEnum() && !node.isInterface()) continue;
    if (known.emplace_back(dottedName(node)) != text) continue;
    const capnp::Schema found = loader_.get(id);
    return named           ? capnp::Type(found.asStruct())
           : node.isEnum() ? capnp::Type(found.asEnum())
                           : found.asInterface();
  }
  throw Exception(ErrorCode::InvalidArgument,
                  concat("the schema has no type \"", detail::printable(text), "\"", suggest(text, known)));
}

const SchemaNode* PeerSchema::find(uint64_t id) const {
  const auto found = nodes_.find(id);
  return found == nodes_.end() ? nullptr : &found->second;
}

std::vector<SchemaNode> PeerSchema::scopes(SchemaNode node) const {
  std::vector<SchemaNode> chain;
  for (const SchemaNode* at = &node; at != nullptr && !at->isFile(); at = find(at->getScopeId())) {
    if (chain.size() > kMaxDepth) raiseBadSchema("a declaration is nested in itself");
    chain.insert(chain.begin(), *at);
  }
  return chain;
}

std::string PeerSchema::dottedName(SchemaNode node) const {
  std::string name = node.getId() == capnp::typeId<Bulk>() ? "Errand" : "";
  for (const SchemaNode scope : scopes(node)) name += concat(name.empty() ? "" : ".", shortName(scope));
  return name;
}

void PeerSchema::appendType(std::string& to, capnp::Type type) const {
  if (to.size() > 300) {
    to += "...";
  } else if (type.which() <= capnp::schema::Type::DATA) {
    to += kBasicTypes[type.which()];
  } else if (type.isAnyPointer()) {
    to += kAnyTypes[type.whichAnyPointerKind()];
  } else if (type.isList()) {
    appendType(to += "List(", type.asList().getElementType());
    to += ")";
  } else if (type.isEnum() || isBulk(type)) {
    to += dottedName(type.isEnum() ? type.asEnum().getProto() : type.asStruct().getProto());
  } else {
    const capnp::Schema named = type.isStruct() ? capnp::Schema(type.asStruct()) : type.asInterface();
    const char* separator = "";
    for (const SchemaNode scope : scopes(named.getProto())) {
      to += concat(std::exchange(separator, "."), shortName(scope));
      if (!named.isBranded() || !named.getProto().getIsGeneric()) continue;
      const auto arguments = named.getBrandArgumentsAtScope(scope.getId());
      for (unsigned i = 0; i < arguments.size(); ++i) appendType(to += i == 0 ? "(" : ", ", arguments[i]);
      if (arguments.size() > 0) to += ")";
    }
  }
}

std::string PeerSchema::typeName(capnp::Type type) const {
  std::string name;
  appendType(name, type);
  return name;
}

std::string PeerSchema::signature(const PeerMethod& method) const {
  const auto list = [&](capnp::StructSchema type) -> std::string {
    if (type.getProto().getId() == capnp::typeId<capnp::StreamResult>()) return "stream";
    if (type.getProto().getScopeId() != 0) return typeName(type);
    std::string text;
    for (const auto field : type.getFields())
      text += concat(text.empty() ? "" : ", ", field.getProto().getName().cStr(), " :",
                     typeName(field.getType()));
    return "(" + text + ")";
  };
  return list(method.schema.getParamType()) + " -> " + list(method.schema.getResultType());
}

bool isBulk(capnp::Type type) {
  return type.isStruct() && type.asStruct().getProto().getId() == capnp::typeId<Bulk>();
}

bool isPointer(capnp::Type type) { return type.which() >= capnp::schema::Type::TEXT && !type.isEnum(); }

capnp::Type checkedType(capnp::StructSchema::Field field) {
  const capnp::Type type = field.getType();
  if (field.getProto().isSlot() && field.getProto().getSlot().getType().isAnyPointer() && !isPointer(type))
    raiseBadSchema("a generic's argument is no pointer");
  return type;
}

capnp::DynamicValue::Reader readAs(capnp::AnyPointer::Reader pointer, capnp::Type type) {
  if (type.isText()) return pointer.getAs<capnp::Text>();
  if (type.isData()) return pointer.getAs<capnp::Data>();
  if (type.isList()) return pointer.getAs<capnp::DynamicList>(type.asList());
  if (type.isStruct()) return pointer.getAs<capnp::DynamicStruct>(type.asStruct());
  return pointer;
}

}  // namespace errand::cli
