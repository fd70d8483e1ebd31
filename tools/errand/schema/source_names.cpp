#include "schema/source_names.h"

#include "text.h"

namespace errand::cli {
namespace {

struct StandardFile {
  uint64_t id;
  std::string_view alias;
  std::string_view path;
};

constexpr StandardFile kStandardFiles[] = {{0xe44a9d5c0b7f31a6, "Errand", "/errand/errand.capnp"},
                                           {0xbdf87d7bb8304e81, "Cxx", "/capnp/c++.capnp"},
                                           {0x8ef99297a43a5e34, "Json", "/capnp/compat/json.capnp"},
                                           {0xb8630836983feed7, "Persistence", "/capnp/persistent.capnp"},
                                           {0xa93fc509624c72d9, "Schema", "/capnp/schema.capnp"},
                                           {0x86c366a91393f3f8, "Streaming", "/capnp/stream.capnp"}};

const StandardFile* standardFileOf(SchemaNode outermost) {
  for (const StandardFile& file : kStandardFiles) {
    if (file.id == outermost.getScopeId()) return &file;
  }
  return nullptr;
}

std::string quotedLiteral(std::string_view text) {
  std::string escaped;
  for (const char c : text) (c == '"' || c == '\\' ? escaped += '\\' : escaped) += c;
  return concat("\"", printable(escaped, SIZE_MAX), "\"");
}

}  // namespace

SourceNames::SourceNames(const DynamicSchema& schema) : schema_(schema) {
  using Type = capnp::schema::Type;
  std::set<std::string> taken{"List", "AnyPointer", "AnyStruct", "AnyList", "Capability"};
  for (unsigned basic = Type::VOID; basic <= Type::DATA; ++basic)
    taken.insert(schema.typeName(static_cast<Type::Which>(basic)));
  for (const StandardFile& file : kStandardFiles) {
    if (schema.find(file.id)) taken.emplace(file.alias);
  }
  std::map<std::string, int> clashes;
  for (const SchemaNode node : schema.declarations()) {
    for (const auto parameter : node.getParameters()) inner_.insert(parameter.getName());
    if (node.isInterface()) {
      for (const auto method : node.getInterface().getMethods()) {
        for (const auto parameter : method.getImplicitParameters()) inner_.insert(parameter.getName());
      }
    }
    if (node.isFile() || (node.isStruct() && node.getScopeId() == 0) || isImported(node)) continue;
    const std::string original = DynamicSchema::shortName(node);
    if (schema.scopes(node).size() > 1) {
      inner_.insert(original);
      continue;
    }
    std::string name = original;
    while (!taken.insert(name).second) name = concat(original, ++clashes[original] + 1);
    topLevel_[node.getId()] = name;
  }
}

bool SourceNames::isImported(SchemaNode node) const {
  return standardFileOf(schema_.scopes(node)[0]) != nullptr;
}

std::string SourceNames::declared(SchemaNode node) const {
  const auto found = topLevel_.find(node.getId());
  return found != topLevel_.end() ? found->second : DynamicSchema::shortName(node);
}

std::string SourceNames::use(uint64_t id, capnp::schema::Brand::Reader brand) {
  const auto node = schema_.find(id);
  if (!node) return "AnyPointer";
  const auto scopes = schema_.scopes(*node);
  std::string text;
  if (const StandardFile* file = standardFileOf(scopes[0])) {
    imports_.insert(concat("using ", file->alias, " = import \"", file->path, "\";"));
    text = file->alias;
  }
  const bool hidden = inner_.contains(text.empty() ? declared(scopes[0]) : text);
  for (const SchemaNode scope : scopes)
    text += concat(text.empty() ? "" : ".", declared(scope), arguments(scope, brand));
  return hidden ? "." + text : text;
}

std::string SourceNames::arguments(SchemaNode scope, capnp::schema::Brand::Reader brand) {
  std::string text;
  for (const auto bound : brand.getScopes()) {
    if (bound.getScopeId() != scope.getId()) continue;
    if (bound.isInherit()) {
      for (const auto parameter : scope.getParameters()) text += concat(", ", parameter.getName().cStr());
    } else {
      for (const auto binding : bound.getBind())
        text += ", " + (binding.isType() ? type(binding.getType()) : "AnyPointer");
    }
    break;
  }
  return text.empty() ? "" : concat("(", text.substr(2), ")");
}

std::string SourceNames::type(capnp::schema::Type::Reader type) {
  if (type.isList()) return concat("List(", this->type(type.getList().getElementType()), ")");
  if (type.isEnum()) return use(type.getEnum().getTypeId(), type.getEnum().getBrand());
  if (type.isStruct()) return use(type.getStruct().getTypeId(), type.getStruct().getBrand());
  if (type.isInterface()) return use(type.getInterface().getTypeId(), type.getInterface().getBrand());
  if (!type.isAnyPointer()) return schema_.typeName(type.which());
  const auto any = type.getAnyPointer();
  if (any.isUnconstrained()) return schema_.typeName(any.getUnconstrained().which());
  const auto pick = [](auto parameters, unsigned index) -> std::string {
    return index < parameters.size() ? parameters[index].getName().cStr() : "AnyPointer";
  };
  if (!any.isParameter()) return pick(methodParameters, any.getImplicitMethodParameter().getParameterIndex());
  const auto scope = schema_.find(any.getParameter().getScopeId());
  return !scope ? "AnyPointer" : pick(scope->getParameters(), any.getParameter().getParameterIndex());
}

std::string SourceNames::value(capnp::schema::Value::Reader value, capnp::Type type) {
  const capnp::DynamicStruct::Reader all = value;
  std::string text;
  KJ_IF_MAYBE (field, all.which()) {
    if (!all.has(*field) || value.isInterface()) return text;
    const auto held = all.get(*field);
    if (held.getType() == capnp::DynamicValue::ANY_POINTER) {
      append(text, readAs(held.as<capnp::AnyPointer>(), type));
    } else if (value.isEnum() && type.isEnum()) {
      append(text, capnp::DynamicEnum(type.asEnum(), value.getEnum()));
    } else {
      append(text, held);
    }
  }
  return text;
}

// Cap'n Proto's own printing follows the defaults of null fields, which a peer can make endless.
void SourceNames::append(std::string& to, const capnp::DynamicValue::Reader& value) {
  if (valuesLeft_-- == 0) raiseBadSchema("its values are too large to print");
  const char* separator = "";
  switch (value.getType()) {
    case capnp::DynamicValue::TEXT:
    case capnp::DynamicValue::DATA: {
      const auto bytes = value.as<capnp::Data>().asChars();
      to += quotedLiteral({bytes.begin(), bytes.size()});
      return;
    }
    case capnp::DynamicValue::LIST:
      to += "[";
      for (const auto element : value.as<capnp::DynamicList>())
        append(to += std::exchange(separator, ", "), element);
      to += "]";
      return;
    case capnp::DynamicValue::STRUCT: {
      const auto fields = value.as<capnp::DynamicStruct>();
      to += "(";
      for (const auto field : fields.getSchema().getFields()) {
        const bool inUnion = field.getProto().getDiscriminantValue() != capnp::schema::Field::NO_DISCRIMINANT;
        if (!fields.has(field, inUnion ? capnp::HasMode::NON_NULL : capnp::HasMode::NON_DEFAULT)) continue;
        if (const auto type = field.getType(); type.isAnyPointer() || type.isInterface()) continue;
        to += concat(std::exchange(separator, ", "), field.getProto().getName().cStr(), " = ");
        append(to, fields.get(field));
      }
      to += ")";
      return;
    }
    case capnp::DynamicValue::CAPABILITY:
    case capnp::DynamicValue::ANY_POINTER:
      return;
    default:
      to += kj::str(value).cStr();
  }
}

}  // namespace errand::cli
