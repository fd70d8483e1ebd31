#include <errand/rpc/dynamic/pack_schema.h>

#include <capnp/message.h>
#include <capnp/serialize-packed.h>

#include <set>
#include <vector>

namespace errand::detail {
namespace {

namespace schema = capnp::schema;

/// Finds nodes breadth first, so that a long chain of types needs no stack.
class Closure {
 public:
  Closure(const SchemaNodes& known, SchemaNode root) : known_(known) {
    add(root.getId());
    for (size_t done = 0; done < nodes_.size();) visit(nodes_[done++]);
  }

  const std::vector<SchemaNode>& nodes() const { return nodes_; }

 private:
  void add(uint64_t id) {
    if (known_.contains(id) && seen_.insert(id).second) nodes_.push_back(known_.at(id));
  }

  void add(uint64_t id, schema::Brand::Reader brand) {
    add(id);
    for (const auto scope : brand.getScopes()) {
      if (!scope.isBind()) continue;
      for (const auto binding : scope.getBind()) {
        if (binding.isType()) add(binding.getType());
      }
    }
  }

  void add(schema::Type::Reader type) {
    if (type.isList()) add(type.getList().getElementType());
    if (type.isEnum()) add(type.getEnum().getTypeId(), type.getEnum().getBrand());
    if (type.isStruct()) add(type.getStruct().getTypeId(), type.getStruct().getBrand());
    if (type.isInterface()) add(type.getInterface().getTypeId(), type.getInterface().getBrand());
  }

  void add(capnp::List<schema::Annotation>::Reader annotations) {
    for (const auto annotation : annotations) add(annotation.getId(), annotation.getBrand());
  }

  void visit(SchemaNode node) {
    add(node.getScopeId());
    add(node.getAnnotations());
    if (node.isAnnotation()) {
      add(node.getAnnotation().getType());
    } else if (node.isEnum()) {
      for (const auto enumerant : node.getEnum().getEnumerants()) add(enumerant.getAnnotations());
    } else if (node.isStruct()) {
      for (const auto field : node.getStruct().getFields()) {
        add(field.getAnnotations());
        if (field.isGroup()) add(field.getGroup().getTypeId());
        if (field.isSlot()) add(field.getSlot().getType());
      }
    } else if (node.isInterface()) {
      for (const auto superclass : node.getInterface().getSuperclasses())
        add(superclass.getId(), superclass.getBrand());
      for (const auto method : node.getInterface().getMethods()) {
        add(method.getAnnotations());
        add(method.getParamStructType(), method.getParamBrand());
        add(method.getResultStructType(), method.getResultBrand());
      }
    }
  }

  const SchemaNodes& known_;
  std::set<uint64_t> seen_;
  std::vector<SchemaNode> nodes_;
};

}  // namespace

std::string packSchema(const SchemaNodes& nodes, SchemaNode interface) {
  const Closure closure(nodes, interface);
  capnp::MallocMessageBuilder message;
  auto copies = message.initRoot<schema::CodeGeneratorRequest>().initNodes(closure.nodes().size());
  for (unsigned i = 0; i < copies.size(); ++i) {
    copies.setWithCaveats(i, closure.nodes()[i]);
    // These would name declarations that the interface has nothing to do with.
    copies[i].disownNestedNodes();
  }
  kj::VectorOutputStream packed;
  capnp::writePackedMessage(packed, message);
  return {packed.getArray().begin(), packed.getArray().end()};
}

}  // namespace errand::detail
