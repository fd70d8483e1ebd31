#include <errand/builtin.errand.h>
#include <errand/rpc/builtin/builtins.h>

#include <capnp/dynamic.h>
#include <capnp/serialize-packed.h>

#include <set>

namespace errand::detail {
namespace {

using RawBrand = capnp::_::RawBrandedSchema;

/// The nodes that describe an actor. Only C++ knows the arguments of a generic one, and they may be from any
/// file, so theirs come from Cap'n Proto's own tables.
class ActorNodes {
 public:
  explicit ActorNodes(const ActorSchema& schema)
      : packed_(kj::arrayPtr(schema.packedNodes.data(), schema.packedNodes.size()).asBytes()),
        message_(packed_) {
    for (const auto node : message_.getRoot<capnp::schema::CodeGeneratorRequest>().getNodes()) {
      ids_.insert(node.getId());
      nodes_.push_back(node);
    }
    if (schema.brand != nullptr) add(*schema.brand);
  }

  const std::vector<capnp::schema::Node::Reader>& all() const { return nodes_; }

 private:
  void add(const capnp::_::RawSchema& raw) {
    if (!ids_.insert(raw.id).second) return;
    nodes_.push_back(capnp::readMessageUnchecked<capnp::schema::Node>(raw.encodedNode));
    for (const auto* dependency : std::span(raw.dependencies, raw.dependencyCount)) add(*dependency);
    add(raw.defaultBrand);
  }

  void add(const RawBrand& brand) {
    if (!brands_.insert(&brand).second) return;
    add(*brand.generic);
    for (const auto& dependency : std::span(brand.dependencies, brand.dependencyCount))
      add(*dependency.schema);
    for (const auto& scope : std::span(brand.scopes, brand.scopeCount)) {
      for (const auto& binding : std::span(scope.bindings, scope.bindingCount)) {
        if (binding.which != capnp::schema::Type::ANY_POINTER && binding.schema != nullptr)
          add(*binding.schema);
      }
    }
  }

  kj::ArrayInputStream packed_;
  capnp::PackedMessageReader message_;
  std::vector<capnp::schema::Node::Reader> nodes_;
  std::set<uint64_t> ids_;
  std::set<const RawBrand*> brands_;
};

void writeBrand(const RawBrand& brand, capnp::schema::Brand::Builder to);

void writeArgument(const RawBrand::Binding& binding, capnp::schema::Type::Builder to) {
  using capnp::schema::Type;
  for (unsigned depth = 0; depth < binding.listDepth; ++depth) to = to.initList().initElementType();
  const auto name = [&](auto declared) {
    declared.setTypeId(binding.schema->generic->id);
    writeBrand(*binding.schema, declared.initBrand());
  };
  if (binding.which == Type::STRUCT) return name(to.initStruct());
  if (binding.which == Type::INTERFACE) return name(to.initInterface());
  // Cap'n Proto may not record which enum it is.
  if (binding.which == Type::ENUM) return binding.schema != nullptr ? name(to.initEnum()) : to.setUint16();
  if (binding.which == Type::ANY_POINTER) return to.initAnyPointer().initUnconstrained().setAnyKind();
  capnp::toDynamic(to).set(capnp::Schema::from<Type>().getUnionFields()[binding.which], capnp::VOID);
}

void writeBrand(const RawBrand& brand, capnp::schema::Brand::Builder to) {
  auto scopes = to.initScopes(brand.scopeCount);
  for (unsigned i = 0; i < brand.scopeCount; ++i) {
    const RawBrand::Scope& scope = brand.scopes[i];
    scopes[i].setScopeId(scope.typeId);
    auto bindings = scopes[i].initBind(scope.bindingCount);
    for (unsigned j = 0; j < scope.bindingCount; ++j)
      writeArgument(scope.bindings[j], bindings[j].initType());
  }
}

class ReflectionService final : public builtin::ReflectionActor {
 public:
  explicit ReflectionService(Directory& directory) : directory_(directory) {}

 private:
  static constexpr unsigned kNamesPerPage = 256;

  Task<> list(ListCall call) override {
    const auto& names = directory_.published();
    auto next = names.upper_bound(call.params().getAfter().cStr());
    unsigned count = 0;
    for (auto at = next; at != names.end() && count < kNamesPerPage; ++at) ++count;
    for (auto actor : call.results().initActors(count)) {
      const auto& [name, cell] = *next++;
      actor.setName(name);
      actor.setInterfaceId(cell->schema().interfaceId);
    }
    call.results().setMore(next != names.end());
    return {};
  }

  Task<> describe(DescribeCall call) override {
    const ActorSchema schema = find(call.params()).schema();
    if (schema.interfaceId == 0)
      throw Exception(ErrorCode::Overloaded, "the actor is waiting to be restarted");
    const ActorNodes nodes(schema);
    auto results = call.results();
    results.setInterfaceId(schema.interfaceId);
    if (schema.brand != nullptr) writeBrand(*schema.brand, results.initBrand());
    auto copies = results.initNodes(nodes.all().size());
    for (unsigned i = 0; i < copies.size(); ++i) {
      copies.setWithCaveats(i, nodes.all()[i]);
      copies[i].disownNestedNodes();
    }
    return {};
  }

  ActorCell& find(builtin::Reflection::DescribeParams::Reader params) const {
    const Target target = params.hasReference() ? Target::parse(params.getReference().cStr()).value()
                                                : Target{.name = params.getName()};
    ActorCell* cell =
        target.name.empty() ? directory_.findOwn(target) : directory_.findOrBuiltin(target.name);
    if (cell == nullptr) throw Exception(noActor(target.name));
    return *cell;
  }

  const Directory& directory_;
};

}  // namespace

std::unique_ptr<Actor> makeReflectionService(Builtins& host) {
  return std::make_unique<ReflectionService>(host.directory());
}

}  // namespace errand::detail
