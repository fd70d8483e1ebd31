#include "schema/source.h"

#include <capnp/stream.capnp.h>

#include <algorithm>

#include "schema/source_names.h"
#include "text.h"

namespace errand::cli {
namespace {

namespace schema = capnp::schema;
/// Each with its index, as they stood in the source.
template <class Members>
auto inCodeOrder(Members members) {
  std::vector<std::pair<unsigned, decltype(members[0])>> ordered;
  for (unsigned i = 0; i < members.size(); ++i) ordered.emplace_back(i, members[i]);
  std::sort(ordered.begin(), ordered.end(),
            [](const auto& a, const auto& b) { return a.second.getCodeOrder() < b.second.getCodeOrder(); });
  return ordered;
}

std::string nameList(capnp::List<schema::Node::Parameter>::Reader parameters, const char* open,
                     const char* close) {
  std::string text;
  for (const auto parameter : parameters)
    text += concat(text.empty() ? open : ", ", parameter.getName().cStr());
  return text.empty() ? text : text + close;
}

class SourceWriter {
 public:
  explicit SourceWriter(const DynamicInterface& interface)
      : interface_(interface), schema_(interface.schema()), names_(schema_) {
    for (const SchemaNode node : schema_.declarations()) {
      const bool nameless = node.isStruct() && (node.getScopeId() == 0 || node.getStruct().getIsGroup());
      if (node.isFile() || node.isConst() || nameless || names_.isImported(node)) continue;
      nested_[schema_.scopes(node).size() > 1 ? node.getScopeId() : 0].push_back(node);
    }
  }

  std::string write() {
    const uint64_t fileId = schema_.scopes(interface_.type().getProto())[0].getScopeId();
    if (const auto file = schema_.find(fileId)) {
      for (const auto annotation : file->getAnnotations()) {
        if (const std::string text = applied(annotation); !text.empty()) line(text + ";");
      }
    }
    for (const SchemaNode node : nested_[0]) {
      line("");
      writeDeclaration(node);
    }
    std::string head = concat("# The actor implements ", interface_.name(), ".\n@", formatId(fileId), ";\n");
    if (!names_.imports().empty()) head += "\n";
    for (const std::string& import : names_.imports()) head += import + "\n";
    return head + body_;
  }

 private:
  void line(const std::string& text) {
    if (body_.size() > (64U << 20)) raiseBadSchema("it is too large to print");
    body_.append(text.empty() ? 0 : 2 * depth_, ' ').append(text).append("\n");
  }

  template <class Body>
  void block(const std::string& head, Body body) {
    line(head + " {");
    ++depth_;
    body();
    --depth_;
    line("}");
  }

  std::string applied(schema::Annotation::Reader annotation) {
    const auto declaration = schema_.find(annotation.getId());
    if (!declaration) return "";
    const auto scope = schema_.loader().get(annotation.getId(), annotation.getBrand());
    const capnp::Type type = schema_.loader().getType(declaration->getAnnotation().getType(), scope);
    const std::string value = type.isVoid() ? "" : names_.value(annotation.getValue(), type);
    if (value.empty() && !type.isVoid()) return "";
    return concat("$", names_.use(annotation.getId(), annotation.getBrand()),
                  value.empty() ? "" : "(" + value + ")");
  }

  std::string applied(capnp::List<schema::Annotation>::Reader annotations) {
    std::string all;
    for (const auto annotation : annotations) {
      if (const std::string text = applied(annotation); !text.empty()) all += " " + text;
    }
    return all;
  }

  void writeDeclaration(SchemaNode node) {
    std::string head = concat(names_.declared(node), " @", formatId(node.getId()),
                              nameList(node.getParameters(), " (", ")"));
    if (node.isAnnotation()) {
      return line(concat("annotation ", head, " (", targets(node.getAnnotation()), ") :",
                         names_.type(node.getAnnotation().getType()), applied(node.getAnnotations()), ";"));
    }
    if (node.isInterface()) head += superclasses(node.getInterface());
    const char* keyword = node.isStruct() ? "struct " : node.isEnum() ? "enum " : "interface ";
    block(concat(keyword, head, applied(node.getAnnotations())), [&] {
      if (node.isStruct()) writeFields(node.getStruct());
      if (node.isInterface()) writeMethods(node.getInterface());
      if (node.isEnum()) writeEnumerants(node.getEnum());
      for (const SchemaNode inner : nested_[node.getId()]) {
        if (!body_.ends_with("{\n")) line("");
        writeDeclaration(inner);
      }
    });
  }

  static std::string targets(const capnp::DynamicStruct::Reader& annotation) {
    constexpr std::string_view kPrefix = "targets";
    std::string text;
    for (const auto field : annotation.getSchema().getFields()) {
      const std::string name = field.getProto().getName();
      if (name.starts_with(kPrefix) && annotation.get(field).as<bool>())
        text += concat(text.empty() ? "" : ", ", lowerCase(name.substr(kPrefix.size())));
    }
    return text;
  }

  std::string superclasses(schema::Node::Interface::Reader interface) {
    std::string text;
    for (const auto superclass : interface.getSuperclasses())
      text +=
          concat(text.empty() ? " extends(" : ", ", names_.use(superclass.getId(), superclass.getBrand()));
    return text.empty() ? text : text + ")";
  }

  void writeEnumerants(schema::Node::Enum::Reader declaration) {
    for (const auto& [index, enumerant] : inCodeOrder(declaration.getEnumerants()))
      line(concat(enumerant.getName().cStr(), " @", index, applied(enumerant.getAnnotations()), ";"));
  }

  void writeMethods(schema::Node::Interface::Reader interface) {
    for (const auto& [index, method] : inCodeOrder(interface.getMethods())) {
      names_.methodParameters = method.getImplicitParameters();
      line(concat(method.getName().cStr(), " @", index, nameList(method.getImplicitParameters(), " [", "]"),
                  " ", parameters(method.getParamStructType(), method.getParamBrand()), " -> ",
                  parameters(method.getResultStructType(), method.getResultBrand()),
                  applied(method.getAnnotations()), ";"));
    }
  }

  std::string parameters(uint64_t id, schema::Brand::Reader brand) {
    if (id == capnp::typeId<capnp::StreamResult>()) return "stream";
    const SchemaNode node = *schema_.find(id);
    if (node.getScopeId() != 0) return names_.use(id, brand);
    std::string text;
    for (const auto field : node.getStruct().getFields()) {
      if (!field.isSlot()) raiseBadSchema("a parameter is a group");
      text += concat(text.empty() ? "" : ", ", field.getName().cStr(), typeAndDefault(field));
    }
    return "(" + text + ")";
  }

  std::string typeAndDefault(schema::Field::Reader field) {
    const auto slot = field.getSlot();
    const std::string value =
        slot.getHadExplicitDefault()
            ? names_.value(slot.getDefaultValue(), schema_.loader().getType(slot.getType()))
            : "";
    return concat(" :", names_.type(slot.getType()), value.empty() ? "" : " = " + value,
                  applied(field.getAnnotations()));
  }

  static bool inUnion(schema::Field::Reader field) {
    return field.getDiscriminantValue() != schema::Field::NO_DISCRIMINANT;
  }

  void writeFields(schema::Node::Struct::Reader layout) {
    bool wroteUnion = false;
    for (const auto& [index, field] : inCodeOrder(layout.getFields())) {
      if (!inUnion(field)) {
        writeField(field);
      } else if (!std::exchange(wroteUnion, true)) {
        block("union", [&] { writeUnionFields(layout); });
      }
    }
  }

  void writeUnionFields(schema::Node::Struct::Reader layout) {
    for (const auto& [index, field] : inCodeOrder(layout.getFields())) {
      if (inUnion(field)) writeField(field);
    }
  }

  void writeField(schema::Field::Reader field) {
    const std::string name = field.getName();
    const bool numbered = field.getOrdinal().isExplicit();
    const std::string number = numbered ? concat(" @", field.getOrdinal().getExplicit()) : "";
    if (field.isSlot()) return line(concat(name, number, typeAndDefault(field), ";"));
    const auto layout = schema_.find(field.getGroup().getTypeId())->getStruct();
    // A named union and a group with nothing but a union differ only in the annotations that they take.
    bool isUnion = layout.getDiscriminantCount() == layout.getFields().size();
    for (const auto annotation : field.getAnnotations()) {
      const auto declaration = schema_.find(annotation.getId());
      isUnion = isUnion && (!declaration || declaration->getAnnotation().getTargetsUnion());
    }
    block(concat(name, number, numbered ? "!" : "", isUnion ? " :union" : " :group",
                 applied(field.getAnnotations())),
          [&] { isUnion ? writeUnionFields(layout) : writeFields(layout); });
  }

  const DynamicInterface& interface_;
  const DynamicSchema& schema_;
  SourceNames names_;
  /// By the id of their scope, which is 0 for the file.
  std::map<uint64_t, std::vector<SchemaNode>> nested_;
  std::string body_;
  size_t depth_ = 0;
};

}  // namespace

std::string toSource(const DynamicInterface& interface) {
  try {
    return SourceWriter(interface).write();
  } catch (const kj::Exception& exception) {
    raiseBadSchema(exception.getDescription().cStr());
  }
}

}  // namespace errand::cli
