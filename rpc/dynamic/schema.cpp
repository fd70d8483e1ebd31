// Loads a schema, and goes between its types and their names.
#include <errand/errand.capnp.h>
#include <errand/rpc/dynamic/loaded.h>
#include <errand/rpc/dynamic/schema_check.h>
#include <errand/transport/base/text.h>

#include <capnp/serialize.h>
#include <capnp/stream.capnp.h>

#include <algorithm>
#include <cstring>

namespace errand {

using namespace detail;

namespace {

/// By schema::Type::Which, up to Data.
constexpr std::string_view kBasicTypes[] = {"Void",    "Bool",    "Int8",   "Int16",  "Int32",
                                            "Int64",   "UInt8",   "UInt16", "UInt32", "UInt64",
                                            "Float32", "Float64", "Text",   "Data"};
/// By schema::Type::AnyPointer::Unconstrained::Which.
constexpr std::string_view kAnyTypes[] = {"AnyPointer", "AnyStruct", "AnyList", "Capability"};

/// Turns Cap'n Proto's complaints into Errand's.
template <class Load>
auto loading(Load load) {
  try {
    return load();
  } catch (const kj::Exception& exception) {
    raiseBadSchema(exception.getDescription().cStr());
  }
}

std::shared_ptr<LoadedSchema> loadNodes(capnp::List<capnp::schema::Node>::Reader given) {
  auto schema = std::make_shared<LoadedSchema>();
  // Errand relies on the layout of these two, so the given nodes cannot replace them.
  schema->loader.loadCompiledTypeAndDependencies<Bulk>();
  schema->loader.loadCompiledTypeAndDependencies<capnp::StreamResult>();
  for (const capnp::Schema own : schema->loader.getAllLoaded())
    schema->nodes.emplace(own.getProto().getId(), own.getProto());

  // Copying checks every pointer once, and the copy can be read without limit.
  auto copy = schema->copy.initRoot<capnp::schema::CodeGeneratorRequest>();
  copy.setNodes(given);
  for (const SchemaNode node : copy.asReader().getNodes()) {
    if (node.getId() == 0) raiseBadSchema("a node has no id");
    if (schema->nodes.emplace(node.getId(), node).second) schema->ordered.push_back(node);
  }
  for (const SchemaNode node : schema->ordered) checkNode(schema->nodes, node);
  for (const SchemaNode node : schema->ordered) schema->loader.load(node);
  return schema;
}

void appendType(const DynamicSchema& schema, std::string& to, capnp::Type type) {
  if (to.size() > 300) {
    to += "...";
  } else if (type.which() <= capnp::schema::Type::DATA) {
    to += kBasicTypes[type.which()];
  } else if (type.isAnyPointer()) {
    to += kAnyTypes[type.whichAnyPointerKind()];
  } else if (type.isList()) {
    appendType(schema, to += "List(", type.asList().getElementType());
    to += ")";
  } else if (type.isEnum() || isBulk(type)) {
    to += dottedName(schema, type.isEnum() ? type.asEnum().getProto() : type.asStruct().getProto());
  } else {
    const capnp::Schema named = type.isStruct() ? capnp::Schema(type.asStruct()) : type.asInterface();
    const char* separator = "";
    for (const SchemaNode scope : schema.scopes(named.getProto())) {
      to += concat(std::exchange(separator, "."), DynamicSchema::shortName(scope));
      if (!named.isBranded() || !named.getProto().getIsGeneric()) continue;
      const auto arguments = named.getBrandArgumentsAtScope(scope.getId());
      for (unsigned i = 0; i < arguments.size(); ++i)
        appendType(schema, to += i == 0 ? "(" : ", ", arguments[i]);
      if (arguments.size() > 0) to += ")";
    }
  }
}

/// Groups, and the structs of methods, have no name of their own.
bool isNamedType(SchemaNode node) {
  return node.isStruct() ? node.getScopeId() != 0 && !node.getStruct().getIsGroup()
                         : node.isEnum() || node.isInterface();
}

}  // namespace

std::string detail::dottedName(const DynamicSchema& schema, SchemaNode node) {
  std::string name = node.getId() == capnp::typeId<Bulk>() ? "Errand" : "";
  for (const SchemaNode scope : schema.scopes(node))
    name += concat(name.empty() ? "" : ".", DynamicSchema::shortName(scope));
  return name;
}

DynamicSchema::DynamicSchema(capnp::List<capnp::schema::Node>::Reader declarations)
    : loaded_(loading([&] { return loadNodes(declarations); })) {}

DynamicSchema::DynamicSchema(Bytes compiled) {
  // A message starts with a small count of segments, and no text does.
  if (compiled.empty() || compiled.size() % sizeof(capnp::word) != 0 || compiled[3] != std::byte{0})
    throw Exception(ErrorCode::InvalidArgument,
                    "expected a compiled schema, as from `capnp compile -o- FILE`");
  auto aligned = kj::heapArray<capnp::word>(compiled.size() / sizeof(capnp::word));
  std::memcpy(aligned.asBytes().begin(), compiled.data(), compiled.size());
  loaded_ = loading([&] {
    capnp::FlatArrayMessageReader message(aligned);
    return loadNodes(message.getRoot<capnp::schema::CodeGeneratorRequest>().getNodes());
  });
}

DynamicInterface DynamicSchema::interface(std::string_view name) const {
  const capnp::Type found = type(name);
  if (!found.isInterface())
    throw Exception(ErrorCode::InvalidArgument, concat(typeName(found), " is not an interface"));
  return interface(found.asInterface());
}

DynamicInterface DynamicSchema::interface(capnp::InterfaceSchema type) const {
  const std::lock_guard lock(loaded_->mutex);
  if (const auto found = loaded_->interfaces.find(type); found != loaded_->interfaces.end())
    return {*this, found->second};
  const uint64_t id = type.getProto().getId();
  if (!find(id) || loader().get(id) != type.getGeneric())
    throw Exception(ErrorCode::InvalidArgument, "the interface is not of this schema");
  return loading([&] {
    return DynamicInterface(*this,
                            loaded_->interfaces.try_emplace(type, *this, loaded_->nodes, type).first->second);
  });
}

DynamicInterface DynamicSchema::interface(uint64_t id, capnp::schema::Brand::Reader brand) const {
  return interface(loading([&] {
    checkInterfaceUse(loaded_->nodes, id, brand);
    return loader().get(id, brand).asInterface();
  }));
}

capnp::Type DynamicSchema::type(std::string_view name) const {
  name = trim(name);
  if (name.starts_with("List(") && name.ends_with(")") && name.size() < 255)
    return type(name.substr(5, name.size() - 6)).wrapInList();
  std::vector<std::string> known(std::begin(kBasicTypes), std::end(kBasicTypes));
  if (const auto basic = std::ranges::find(known, name); basic != known.end())
    return static_cast<capnp::schema::Type::Which>(basic - known.begin());

  std::optional<SchemaNode> match;
  for (const auto& [id, node] : loaded_->nodes) {
    if (!isNamedType(node)) continue;
    if (known.emplace_back(dottedName(*this, node)) != name && node.getDisplayName().cStr() != name) continue;
    if (match) {
      throw Exception(ErrorCode::InvalidArgument,
                      printable(concat(name, " is ambiguous; write ", match->getDisplayName().cStr(), " or ",
                                       node.getDisplayName().cStr())));
    }
    match = node;
  }
  if (!match) {
    throw Exception(ErrorCode::InvalidArgument,
                    concat("the schema has no type \"", printable(name), "\"", suggestName(name, known)));
  }
  const capnp::Schema found = loader().get(match->getId());
  if (match->isStruct()) return found.asStruct();
  return match->isEnum() ? capnp::Type(found.asEnum()) : found.asInterface();
}

std::string DynamicSchema::typeName(capnp::Type type) const {
  std::string name;
  appendType(*this, name, type);
  return name;
}

const std::vector<SchemaNode>& DynamicSchema::declarations() const { return loaded_->ordered; }

std::optional<SchemaNode> DynamicSchema::find(uint64_t id) const {
  const auto found = loaded_->nodes.find(id);
  if (found == loaded_->nodes.end()) return std::nullopt;
  return found->second;
}

std::vector<SchemaNode> DynamicSchema::scopes(SchemaNode declaration) const {
  std::vector<SchemaNode> chain;
  for (std::optional<SchemaNode> at = declaration; at && !at->isFile(); at = find(at->getScopeId())) {
    if (chain.size() > kMaxSchemaDepth) raiseBadSchema("a declaration is nested in itself");
    chain.insert(chain.begin(), *at);
  }
  return chain;
}

std::string DynamicSchema::shortName(SchemaNode declaration) {
  const std::string name = declaration.getDisplayName();
  return printable(name.substr(std::min<size_t>(declaration.getDisplayNamePrefixLength(), name.size())));
}

const capnp::SchemaLoader& DynamicSchema::loader() const { return loaded_->loader; }

bool isBulk(capnp::Type type) {
  return type.isStruct() && type.asStruct().getProto().getId() == capnp::typeId<Bulk>();
}

bool isPointer(capnp::Type type) { return type.which() >= capnp::schema::Type::TEXT && !type.isEnum(); }

}  // namespace errand
