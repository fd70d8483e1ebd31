#include <errand/rpc/dynamic/schema_check.h>

#include <errand/rpc/dynamic_schema.h>
#include <errand/transport/base/text.h>

#include <algorithm>
#include <cctype>
#include <set>

namespace errand::detail {
namespace {

namespace schema = capnp::schema;

class NodeCheck {
 public:
  NodeCheck(const SchemaNodes& nodes, SchemaNode node) : nodes_(nodes), node_(node) {}

  void run() const {
    require(node_.which() <= schema::Node::ANNOTATION, "its kind is unknown");
    // The structs of methods and groups go by the name of their method or field.
    const bool nameless = node_.isStruct() && (node_.getScopeId() == 0 || node_.getStruct().getIsGroup());
    if (!node_.isFile() && !nameless) checkName(DynamicSchema::shortName(node_));
    for (const auto parameter : node_.getParameters()) checkName(parameter.getName());
    checkScopes();
    check(node_.getAnnotations());
    if (node_.isStruct()) check(node_.getStruct());
    if (node_.isInterface()) check(node_.getInterface());
    if (node_.isConst()) check(node_.getConst().getType());
    if (node_.isAnnotation()) check(node_.getAnnotation().getType());
    if (!node_.isEnum()) return;
    for (const auto enumerant : node_.getEnum().getEnumerants()) {
      checkName(enumerant.getName());
      check(enumerant.getAnnotations());
    }
  }

  /// Cap'n Proto's tables can lack the types of a generic's arguments, which then read as AnyPointer.
  void checkUse(uint64_t id, schema::Node::Which kind, schema::Brand::Reader brand, bool isArgument) const {
    const auto found = nodes_.find(id);
    require(found == nodes_.end() ? isArgument : found->second.which() == kind && !isGroup(found->second),
            "a type that it uses is missing");
    check(brand);
  }

 private:
  void require(bool holds, std::string_view problem) const {
    if (!holds)
      raiseBadSchema(concat(node_.getDisplayName().cStr(), node_.hasDisplayName() ? ": " : "", problem));
  }

  void checkName(const std::string& name) const {
    const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
    require(!name.empty() && name.size() <= 255 && std::all_of(name.begin(), name.end(), allowed),
            "a name is no identifier");
  }

  void checkScopes() const {
    int depth = 0;
    for (auto at = nodes_.find(node_.getScopeId()); at != nodes_.end();
         at = nodes_.find(at->second.getScopeId())) {
      require(++depth < kMaxSchemaDepth, "it is nested in itself, or too deeply");
      require(!at->second.isStruct() || at->second.getScopeId() != 0 || isGroup(node_),
              "its scope has no name");
    }
  }

  static bool isGroup(SchemaNode node) { return node.isStruct() && node.getStruct().getIsGroup(); }

  void check(schema::Brand::Reader brand) const {
    for (const auto scope : brand.getScopes()) {
      require(scope.isBind() || scope.isInherit(), "a generic's arguments are of an unknown kind");
      if (!scope.isBind()) continue;
      for (const auto binding : scope.getBind()) {
        if (!binding.isType()) continue;
        check(binding.getType(), true);
        // The field's offset counts pointers, and as one into the data it could lie outside the struct.
        require(binding.getType().which() >= schema::Type::TEXT && !binding.getType().isEnum(),
                "a generic's argument is no pointer");
      }
    }
  }

  void check(schema::Type::Reader type, bool isArgument = false) const {
    require(type.which() <= schema::Type::ANY_POINTER, "a type is of an unknown kind");
    const auto use = [&](auto named, schema::Node::Which kind) {
      checkUse(named.getTypeId(), kind, named.getBrand(), isArgument);
    };
    if (type.isList()) check(type.getList().getElementType(), isArgument);
    if (type.isEnum()) use(type.getEnum(), schema::Node::ENUM);
    if (type.isStruct()) use(type.getStruct(), schema::Node::STRUCT);
    if (type.isInterface()) use(type.getInterface(), schema::Node::INTERFACE);
    if (!type.isAnyPointer()) return;
    const auto any = type.getAnyPointer();
    require(any.isUnconstrained()
                ? any.getUnconstrained().which() <= schema::Type::AnyPointer::Unconstrained::CAPABILITY
                : any.isParameter() || any.isImplicitMethodParameter(),
            "a pointer is of an unknown kind");
  }

  void check(capnp::List<schema::Annotation>::Reader annotations) const {
    for (const auto annotation : annotations) {
      checkUse(annotation.getId(), schema::Node::ANNOTATION, annotation.getBrand(), true);
    }
  }

  void check(schema::Node::Struct::Reader layout) const {
    require(layout.getFields().size() < UINT16_MAX, "it has too many fields");
    std::set<uint64_t> groups;
    uint32_t unionFields = 0;
    for (const auto field : layout.getFields()) {
      checkName(field.getName());
      check(field.getAnnotations());
      unionFields += field.getDiscriminantValue() != schema::Field::NO_DISCRIMINANT ? 1 : 0;
      if (field.isGroup()) {
        require(groups.insert(field.getGroup().getTypeId()).second, "a group is used twice");
        checkGroup(layout, field.getGroup().getTypeId());
      } else {
        require(field.isSlot(), "a field is of an unknown kind");
        checkSlot(layout, field.getSlot());
      }
    }
    require(unionFields == layout.getDiscriminantCount(), "its union is miscounted");
    require(unionFields == 0 || layout.getDiscriminantOffset() < layout.getDataWordCount() * 4U,
            "its union's tag lies outside it");
  }

  void checkGroup(schema::Node::Struct::Reader outer, uint64_t id) const {
    const auto found = nodes_.find(id);
    require(found != nodes_.end() && isGroup(found->second) && found->second.getScopeId() == node_.getId(),
            "a group is missing");
    const auto inner = found->second.getStruct();
    require(inner.getDataWordCount() == outer.getDataWordCount() &&
                inner.getPointerCount() == outer.getPointerCount(),
            "a group is of another size");
  }

  void checkSlot(schema::Node::Struct::Reader layout, schema::Field::Slot::Reader slot) const {
    // By schema::Type::Which, with 0 for Void and for pointers.
    constexpr uint64_t kBits[] = {0, 1, 8, 16, 32, 64, 8, 16, 32, 64, 32, 64, 0, 0, 0, 16, 0, 0, 0};
    check(slot.getType());
    if (slot.getType().isVoid()) return;
    const uint64_t bits = kBits[slot.getType().which()];
    require(bits == 0 ? slot.getOffset() < layout.getPointerCount()
                      : slot.getOffset() * bits < layout.getDataWordCount() * uint64_t{64},
            "a field lies outside it");
  }

  void check(schema::Node::Interface::Reader interface) const {
    require(interface.getMethods().size() <= UINT16_MAX, "it has too many methods");
    for (const auto superclass : interface.getSuperclasses())
      checkUse(superclass.getId(), schema::Node::INTERFACE, superclass.getBrand(), false);
    for (const auto method : interface.getMethods()) {
      checkName(method.getName());
      for (const auto parameter : method.getImplicitParameters()) checkName(parameter.getName());
      check(method.getAnnotations());
      checkUse(method.getParamStructType(), schema::Node::STRUCT, method.getParamBrand(), false);
      checkUse(method.getResultStructType(), schema::Node::STRUCT, method.getResultBrand(), false);
    }
  }

  const SchemaNodes& nodes_;
  const SchemaNode node_;
};

}  // namespace

void checkNode(const SchemaNodes& nodes, SchemaNode node) { NodeCheck(nodes, node).run(); }

void checkInterfaceUse(const SchemaNodes& nodes, uint64_t id, capnp::schema::Brand::Reader brand) {
  NodeCheck(nodes, {}).checkUse(id, schema::Node::INTERFACE, brand, false);
}

void raiseBadSchema(const std::string& problem) {
  throw Exception(ErrorCode::InvalidArgument, "the schema is malformed: " + printable(problem));
}

}  // namespace errand::detail
