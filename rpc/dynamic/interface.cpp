// Finds an interface's methods, their names and their annotations.
#include <errand/rpc/dynamic/loaded.h>
#include <errand/rpc/dynamic/method_table.h>
#include <errand/rpc/dynamic/schema_check.h>
#include <errand/transport/base/text.h>

#include <algorithm>

namespace errand {
namespace detail {
namespace {

// As in errand.capnp.
constexpr uint64_t kReentrantId = 0xe44a9d5c0b7f31c2;
constexpr uint64_t kTimeoutId = 0xe44a9d5c0b7f31d3;
constexpr uint64_t kIdempotentId = 0xe44a9d5c0b7f31e4;

using Lineage = std::vector<capnp::InterfaceSchema>;

/// Adds all that `interface` extends, and then itself.
void addLineage(capnp::InterfaceSchema interface, Lineage& lineage, int depth = 0) {
  constexpr size_t kMaxInterfaces = 256;
  if (std::ranges::count(lineage, interface) != 0) return;
  if (depth > kMaxSchemaDepth || lineage.size() > kMaxInterfaces)
    raiseBadSchema("an interface extends itself, or too many others");
  for (const auto superclass : interface.getSuperclasses()) addLineage(superclass, lineage, depth + 1);
  lineage.push_back(interface);
}

void applyAnnotations(capnp::List<capnp::schema::Annotation>::Reader annotations, LoadedMethod& method) {
  for (const auto annotation : annotations) {
    method.description.reentrant |= annotation.getId() == kReentrantId;
    method.description.idempotent |= annotation.getId() == kIdempotentId;
    if (annotation.getId() != kTimeoutId) continue;
    const auto timeout =
        parseDuration(annotation.getValue().isText() ? annotation.getValue().getText().cStr() : "");
    if (!timeout || *timeout <= Duration(0))
      raiseBadSchema(concat(method.fullName, ": $Errand.timeout needs a positive time or \"forever\""));
    method.description.timeout = *timeout;
  }
}

void describeMethod(const DynamicSchema& schema, capnp::InterfaceSchema::Method type, LoadedMethod& method) {
  const capnp::InterfaceSchema owner = type.getContainingInterface();
  method.type = type;
  method.name = method.fullName = concat(schema.typeName(owner), ".", type.getProto().getName().cStr());
  method.interfaceName = dottedName(schema, owner.getProto());
  method.description.interfaceId = owner.getProto().getId();
  method.description.index = type.getOrdinal();
  method.description.streaming = type.isStreaming();
  method.description.interfaceName = method.interfaceName;
  method.description.name = type.getProto().getName().cStr();
  // The method's own come last, and so override.
  applyAnnotations(owner.getProto().getAnnotations(), method);
  applyAnnotations(type.getProto().getAnnotations(), method);
  if (method.description.reentrant && type.isStreaming())
    raiseBadSchema(concat(method.fullName, ": $Errand.reentrant cannot apply to a stream"));
}

}  // namespace

LoadedInterface::LoadedInterface(const DynamicSchema& schema, const SchemaNodes& nodes,
                                 capnp::InterfaceSchema loaded)
    : type(loaded), packedNodes(packSchema(nodes, loaded.getProto())) {
  constexpr size_t kMaxMethods = 65'536;
  Lineage lineage;
  addLineage(type, lineage);
  // As in C++, a declaration hides those that it inherits.
  std::map<std::string_view, std::vector<size_t>> visible;
  for (const capnp::InterfaceSchema& owner : lineage) {
    Lineage ancestors;
    addLineage(owner, ancestors);
    for (const auto declared : owner.getMethods()) {
      const size_t index = methods.size();
      if (index == kMaxMethods) raiseBadSchema("an interface has too many methods");
      LoadedMethod& method = methods.emplace_back();
      describeMethod(schema, declared, method);
      byName.emplace(method.fullName, index);
      byNumber.emplace(std::pair(method.description.interfaceId, method.description.index), index);
      std::vector<size_t>& rivals = visible[method.description.name];
      std::erase_if(rivals, [&](size_t rival) {
        return std::ranges::count(ancestors, methods[rival].type.getContainingInterface()) != 0;
      });
      rivals.push_back(index);
    }
  }
  for (const auto& [name, rivals] : visible) {
    if (rivals.size() != 1) continue;
    methods[rivals[0]].name = name;
    byName.emplace(name, rivals[0]);
  }
}

const MethodInfo& LoadedMethod::info() const {
  if (interned == nullptr) interned = &internMethod(description);
  return *interned;
}

}  // namespace detail

capnp::InterfaceSchema::Method DynamicMethod::type() const { return loaded_->type; }
const std::string& DynamicMethod::name() const { return loaded_->name; }
const std::string& DynamicMethod::fullName() const { return loaded_->fullName; }
Duration DynamicMethod::timeout() const { return loaded_->description.timeout; }
bool DynamicMethod::reentrant() const { return loaded_->description.reentrant; }
bool DynamicMethod::idempotent() const { return loaded_->description.idempotent; }

capnp::InterfaceSchema DynamicInterface::type() const { return loaded_->type; }

std::vector<DynamicMethod> DynamicInterface::methods() const {
  std::vector<DynamicMethod> all;
  all.reserve(loaded_->methods.size());
  for (const detail::LoadedMethod& method : loaded_->methods) all.push_back({schema_, method});
  return all;
}

DynamicMethod DynamicInterface::method(std::string_view name) const {
  using detail::concat;
  if (const auto found = loaded_->byName.find(name); found != loaded_->byName.end())
    return {schema_, loaded_->methods[found->second]};
  std::vector<std::string> known;
  std::string rivals;
  for (const detail::LoadedMethod& method : loaded_->methods) {
    known.push_back(name.find('.') == name.npos ? method.name : method.fullName);
    if (method.description.name == name) rivals += concat(rivals.empty() ? "" : " or ", method.fullName);
  }
  if (!rivals.empty())
    throw Exception(ErrorCode::InvalidArgument, concat(name, " is ambiguous; write ", rivals));
  throw Exception(ErrorCode::Unimplemented,
                  concat(this->name(), " has no method \"", printable(name), "\"", suggestName(name, known)));
}

}  // namespace errand
