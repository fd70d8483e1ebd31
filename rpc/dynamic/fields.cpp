// Reads and writes fields by path, with errors that name the path.
#include <errand/rpc/dynamic/fields.h>

#include <errand/transport/base/text.h>

#include <algorithm>
#include <charconv>

namespace errand {
namespace detail {
namespace {

template <class Members>
std::vector<std::string> namesOf(Members members) {
  std::vector<std::string> names;
  for (const auto member : members) names.emplace_back(member.getProto().getName().cStr());
  return names;
}

bool isInUnion(capnp::StructSchema::Field field) {
  return field.getProto().getDiscriminantValue() != capnp::schema::Field::NO_DISCRIMINANT;
}

/// False if another member of its union is set.
bool isChosen(const capnp::DynamicStruct::Reader& parent, capnp::StructSchema::Field field) {
  if (!isInUnion(field)) return true;
  KJ_IF_MAYBE (chosen, parent.which()) return *chosen == field;
  return false;
}

std::string describeValue(const DynamicSchema& schema, const capnp::DynamicValue::Reader& value,
                          capnp::Type wanted) {
  const auto ofType = [&](capnp::Type type) {
    const std::string name = schema.typeName(type);
    return concat(name, name == schema.typeName(wanted) ? " of another DynamicSchema" : "");
  };
  switch (value.getType()) {
    case capnp::DynamicValue::STRUCT:
      return ofType(value.as<capnp::DynamicStruct>().getSchema());
    case capnp::DynamicValue::LIST:
      return ofType(value.as<capnp::DynamicList>().getSchema());
    case capnp::DynamicValue::ENUM:
      return ofType(value.as<capnp::DynamicEnum>().getSchema());
    case capnp::DynamicValue::TEXT:
      return "Text";
    case capnp::DynamicValue::DATA:
      return "Data";
    default:
      return kj::str(value).cStr();
  }
}

}  // namespace

DynamicPath::DynamicPath(DynamicSchema schema, capnp::StructSchema root, std::string_view text)
    : schema_(std::move(schema)), text_(text), type_(root) {
  if (root == capnp::StructSchema()) raiseMisuse("the request has been sent already");
  for (size_t start = 0; start <= text.size();) {
    const std::string_view walked = text.substr(0, std::max<size_t>(start, 1) - 1);
    const std::string_view name = text.substr(start, text.find('.', start) - start);
    start += name.size() + 1;
    Step& step = steps_.emplace_back();
    const auto [end, problem] = std::from_chars(name.data(), name.data() + name.size(), step.index);
    if (type_.isList() && problem == std::errc() && end == name.data() + name.size()) {
      type_ = type_.asList().getElementType();
    } else if (type_.isStruct() && !isBulk(type_)) {
      step.field = findField(type_.asStruct(), name, walked);
      type_ = step.field->getType();
    } else {
      throw Exception(ErrorCode::InvalidArgument,
                      concat(walked, " is of type ", schema_.typeName(type_), ", and has no ",
                             type_.isList() ? "index" : "field", " \"", printable(name), "\""));
    }
  }
}

void DynamicPath::refuse(std::string_view problem) const {
  throw Exception(ErrorCode::InvalidArgument, concat(text_, ": ", problem));
}

void DynamicPath::requireType(bool holds, std::string_view wanted) const {
  if (!holds) refuse(concat("expected ", wanted, ", but it is of type ", schema_.typeName(type_)));
}

void DynamicPath::requireIndex(const Step& step, uint32_t listSize) const {
  if (step.index >= listSize) refuse(concat("there is no index ", step.index, " in a list of ", listSize));
}

capnp::DynamicValue::Reader DynamicPath::read(const capnp::DynamicStruct::Reader& root) const {
  capnp::DynamicValue::Reader value = root;
  for (const Step& step : steps_) {
    if (step.field) {
      const auto fields = value.as<capnp::DynamicStruct>();
      if (!isChosen(fields, *step.field))
        refuse(
            concat(step.field->getProto().getName().cStr(), " is not the member of its union that is set"));
      value = fields.get(*step.field);
    } else {
      const auto list = value.as<capnp::DynamicList>();
      requireIndex(step, list.size());
      value = list[step.index];
    }
  }
  return value;
}

capnp::DynamicValue::Builder DynamicPath::parent(capnp::DynamicStruct::Builder root) const {
  capnp::DynamicValue::Builder value = root;
  for (const Step& step : steps_) {
    if (!step.field) requireIndex(step, value.as<capnp::DynamicList>().size());
    if (&step == &steps_.back()) break;
    if (!step.field) {
      value = value.as<capnp::DynamicList>()[step.index];
    } else if (auto fields = value.as<capnp::DynamicStruct>(); isChosen(fields.asReader(), *step.field)) {
      value = fields.get(*step.field);
    } else if (step.field->getType().isStruct()) {
      value = fields.init(*step.field);
    } else {
      refuse(concat("the list ", step.field->getProto().getName().cStr(), " has not been made"));
    }
  }
  return value;
}

void DynamicPath::write(capnp::DynamicStruct::Builder root, const capnp::DynamicValue::Reader& value) const {
  if (type_.isEnum() && value.getType() == capnp::DynamicValue::TEXT)
    return write(root,
                 capnp::DynamicEnum(findEnumerant(type_.asEnum(), value.as<capnp::Text>().cStr(), text_)));
  capnp::DynamicValue::Builder to = parent(root);
  const Step& last = steps_.back();
  try {
    last.field ? to.as<capnp::DynamicStruct>().set(*last.field, value)
               : to.as<capnp::DynamicList>().set(last.index, value);
  } catch (const kj::Exception&) {
    refuse(concat("expected ", schema_.typeName(type_), ", got ", describeValue(schema_, value, type_)));
  }
}

capnp::DynamicValue::Builder DynamicPath::init(capnp::DynamicStruct::Builder root, unsigned size) const {
  requireType(type_.isList() || type_.isText() || type_.isData(), "a list, Text or Data");
  capnp::DynamicValue::Builder to = parent(root);
  const Step& last = steps_.back();
  return last.field ? to.as<capnp::DynamicStruct>().init(*last.field, size)
                    : to.as<capnp::DynamicList>().init(last.index, size);
}

capnp::AnyPointer::Pipeline DynamicPath::follow(capnp::AnyPointer::Pipeline root) const {
  for (const Step& step : steps_) {
    if (!step.field || isInUnion(*step.field)) refuse("a pipeline cannot go through a list or a union");
    if (const auto field = step.field->getProto(); field.isSlot())
      root = root.getPointerField(static_cast<uint16_t>(field.getSlot().getOffset()));
  }
  return root;
}

}  // namespace detail

using namespace detail;

capnp::StructSchema::Field findField(capnp::StructSchema type, std::string_view name, std::string_view path) {
  KJ_IF_MAYBE (field, type.findFieldByName(kj::heapString(name.data(), name.size()))) return *field;
  throw Exception(ErrorCode::InvalidArgument,
                  concat("there is no field \"", printable(concat(path, path.empty() ? "" : ".", name)), "\"",
                         suggestName(name, namesOf(type.getFields()))));
}

capnp::EnumSchema::Enumerant findEnumerant(capnp::EnumSchema type, std::string_view name,
                                           std::string_view path) {
  KJ_IF_MAYBE (found, type.findEnumerantByName(kj::heapString(name.data(), name.size()))) return *found;
  throw Exception(ErrorCode::InvalidArgument,
                  concat(path, path.empty() ? "" : ": ", "there is no enumerant \"", printable(name), "\"",
                         suggestName(name, namesOf(type.getEnumerants()))));
}

capnp::DynamicValue::Reader DynamicReader::get(kj::StringPtr path) const {
  return DynamicPath(schema_, getSchema(), path.cStr()).read(*this);
}

DynamicRef DynamicReader::getRef(kj::StringPtr path) const {
  const DynamicPath field(schema_, getSchema(), path.cStr());
  field.requireType(field.type().isInterface(), "an interface");
  capnp::Capability::Client client = field.read(*this).as<capnp::DynamicCapability>();
  return {Ref<AnyInterface>(kj::mv(client)), schema_.interface(field.type().asInterface())};
}

void DynamicBuilder::set(kj::StringPtr path, const capnp::DynamicValue::Reader& value) {
  DynamicPath(schema_, getSchema(), path.cStr()).write(*this, value);
}

void DynamicBuilder::setRef(kj::StringPtr path, const AnyRef& ref) {
  const DynamicPath field(schema_, getSchema(), path.cStr());
  field.requireType(field.type().isInterface(), "an interface");
  capnp::Capability::Client client = ref.as<AnyInterface>();
  field.write(*this, client.castAs<capnp::DynamicCapability>(field.type().asInterface()));
}

capnp::DynamicValue::Builder DynamicBuilder::init(kj::StringPtr path, unsigned size) {
  return DynamicPath(schema_, getSchema(), path.cStr()).init(*this, size);
}

}  // namespace errand
