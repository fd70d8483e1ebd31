// What errand._schema and the writer of stubs ask of a schema.
#include <errand/rpc/python/writer.h>

#include <capnp/serialize.h>

#include <cstring>

namespace errand::python {
namespace {

py::object toPython(Type& type) { return box<TypeObject>(type.share()); }

/// Gives Void, through which the schema's other types are found, and the id of the file that was compiled.
py::tuple loadSchema(const py::bytes& compiled) {
  releaseHeld();
  const std::string bytes = compiled;
  const auto schema = Held::make<Schema>(DynamicSchema(std::as_bytes(std::span(bytes))));
  auto words = kj::heapArray<capnp::word>(bytes.size() / sizeof(capnp::word));
  std::memcpy(words.asBytes().begin(), bytes.data(), bytes.size());
  capnp::FlatArrayMessageReader message(words);
  const auto files = message.getRoot<capnp::schema::CodeGeneratorRequest>().getRequestedFiles();
  return py::make_tuple(toPython((*schema)[Which::VOID]), files.size() > 0 ? files[0].getId() : 0);
}

py::object constantOf(Schema& schema, capnp::Schema constant) {
  Type& type = schema[constant.asConst().getType()];
  const auto value = constant.getProto().getConst().getValue();
  if (!type.pointer) return readScalar(type, bitsOf(value));
  const auto content = std::make_shared<Content>();
  content->schema = schema.shared_from_this();
  return readPointer(content, type, pointerOf(value));
}

/// Each name within a file or a type, with its Type or, for a constant, its Type and its value.
py::dict nestedIn(TypeObject& any, uint64_t id) {
  Schema& schema = any.type->schema;
  py::dict nested;
  const auto scope = schema.dynamic.find(id);
  if (!scope) return nested;
  for (const auto entry : scope->getNestedNodes()) {
    const auto node = schema.dynamic.find(entry.getId());
    if (!node || node->isAnnotation() || node->isFile()) continue;
    const capnp::Schema found = schema.dynamic.loader().get(entry.getId());
    const py::object name = toStr(entry.getName().cStr());
    if (node->isConst()) {
      nested[name] = py::make_tuple(toPython(schema[found.asConst().getType()]), constantOf(schema, found));
    } else if (node->isStruct()) {
      nested[name] = toPython(schema[found.asStruct()]);
    } else {
      nested[name] = toPython(schema[node->isEnum() ? capnp::Type(found.asEnum()) : found.asInterface()]);
    }
  }
  return nested;
}

void describeType(capnp::Type type, capnp::schema::Type::Builder to);

void describeBrand(capnp::Schema type, capnp::schema::Brand::Builder to) {
  const auto arguments = type.getProto().getIsGeneric() && type.isBranded()
                             ? std::optional(type.getBrandArgumentsAtScope(type.getProto().getId()))
                             : std::nullopt;
  if (!arguments) return;
  auto scope = to.initScopes(1)[0];
  scope.setScopeId(type.getProto().getId());
  auto bindings = scope.initBind(arguments->size());
  for (unsigned i = 0; i < bindings.size(); ++i) describeType((*arguments)[i], bindings[i].initType());
}

void describeType(capnp::Type type, capnp::schema::Type::Builder to) {
  const auto named = [](auto part, capnp::Schema schema) {
    part.setTypeId(schema.getProto().getId());
    describeBrand(schema, part.initBrand());
  };
  if (type.isList()) return describeType(type.asList().getElementType(), to.initList().initElementType());
  if (type.isStruct()) return named(to.initStruct(), type.asStruct());
  if (type.isInterface()) return named(to.initInterface(), type.asInterface());
  if (type.isEnum()) return named(to.initEnum(), type.asEnum());
  if (type.isAnyPointer()) return to.initAnyPointer().initUnconstrained().setAnyKind();
  // The rest are members of its union that hold nothing.
  capnp::AnyStruct::Builder(kj::mv(to))
      .as<RawStruct>()
      .setDataField<uint16_t>(0, static_cast<uint16_t>(type.which()));
}

py::object withArguments(TypeObject& generic, const py::list& arguments) {
  Type& type = *generic.type;
  const auto node = type.schema.dynamic.find(type.id());
  const size_t wanted = node ? node->getParameters().size() : 0;
  if (wanted == 0 || wanted != arguments.size())
    throw Mistake{Mistake::Kind::Type, type.name() + " takes " + std::to_string(wanted) + " type arguments"};
  capnp::MallocMessageBuilder message;
  auto brand = message.initRoot<capnp::schema::Brand>();
  auto scope = brand.initScopes(1)[0];
  scope.setScopeId(type.id());
  auto bindings = scope.initBind(wanted);
  for (unsigned i = 0; i < wanted; ++i) {
    Type& argument = *expect<TypeObject>(arguments[i]).type;
    if (!argument.pointer || &argument.schema != &type.schema)
      throw Mistake{Mistake::Kind::Type, "a type argument is a pointer type of the same schema, and " +
                                             argument.name() + " is not"};
    describeType(argument.raw, bindings[i].initType());
  }
  const capnp::Schema found = type.schema.dynamic.loader().get(type.id(), brand.asReader());
  return toPython(type.schema[type.raw.isStruct() ? capnp::Type(found.asStruct()) : found.asInterface()]);
}

/// The fields as (name, type, in a union), the methods as (name, parameters, results or None), or the
/// enumerants.
py::list membersOf(TypeObject& self) {
  const Declared& declared = self.type->declared();
  py::list members;
  for (const py::object& enumerant : declared.enumerants) members.append(enumerant);
  for (const Field& field : declared.fields) {
    members.append(py::make_tuple(declared.names[members.size()], toPython(*field.type),
                                  field.discriminant != Field::kNoUnion));
  }
  for (const Method& method : declared.methods) {
    members.append(py::make_tuple(declared.names[members.size()], toPython(*method.params),
                                  method.streaming ? py::none() : toPython(*method.results)));
  }
  return members;
}

const char* kindOf(TypeObject& self) {
  constexpr const char* kKinds[] = {"void", "bool", "int",    "int",       "int",   "int",  "int",
                                    "int",  "int",  "int",    "float",     "float", "text", "data",
                                    "list", "enum", "struct", "interface", "any"};
  return self.type->bulk ? "bulk" : kKinds[static_cast<int>(self.type->which)];
}

}  // namespace

void bindSchemas(py::module_& module) {
  module.def("load_schema", loadSchema);
  Class::of<TypeObject>(module, "errand._core.Type")
      .property("kind", kindOf)
      .property("name", [](TypeObject& self) { return self.type->name(); })
      .property("id", [](TypeObject& self) { return self.type->id(); })
      .property("element", [](TypeObject& self) { return toPython(self.type->element()); })
      .method("members", membersOf)
      .method("nested_in", nestedIn)
      .method("find",
              [](TypeObject& self, const std::string& name) {
                return toPython(self.type->schema[self.type->schema.dynamic.type(name)]);
              })
      .method("with_arguments", withArguments)
      .method("accepts", [](TypeObject& self, TypeObject& other) { return self.type->accepts(*other.type); })
      .method("build", [](TypeObject& self, py::handle fields) { return buildStruct(*self.type, fields); });
}

}  // namespace errand::python
