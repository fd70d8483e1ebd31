#include <errand/rpc/python/types.h>
#include <errand/transport/base/printable.h>

#include <algorithm>
#include <set>

namespace errand::python {
namespace {

struct Scalar {
  uint8_t bits;
  const char* format;
};
/// By Which, up to Float64.
constexpr Scalar kScalars[] = {{0, nullptr}, {1, nullptr}, {8, "b"},  {16, "h"}, {32, "i"}, {64, "q"},
                               {8, "B"},     {16, "H"},    {32, "I"}, {64, "Q"}, {32, "f"}, {64, "d"}};

// Schemas from peers are named without running Python code, so the list is here.
constexpr std::string_view kKeywords[] = {
    "False", "None",     "True",  "and",    "as",   "assert", "async",  "await",    "break",
    "class", "continue", "def",   "del",    "elif", "else",   "except", "finally",  "for",
    "from",  "global",   "if",    "import", "in",   "is",     "lambda", "nonlocal", "not",
    "or",    "pass",     "raise", "return", "self", "try",    "while",  "with",     "yield"};

py::object intern(const std::string& name) { return checked(PyUnicode_InternFromString(name.c_str())); }

void declareStruct(Schema& schema, capnp::StructSchema type, Declared& declared) {
  const auto layout = type.getProto().getStruct();
  declared.size = {layout.getDataWordCount(), layout.getPointerCount()};
  if (layout.getDiscriminantCount() > 0) declared.discriminantOffset = layout.getDiscriminantOffset();
  for (const auto member : type.getFields()) {
    const auto proto = member.getProto();
    Field field{proto.getName(), &schema[member.getType()], proto.getDiscriminantValue(), proto.isGroup()};
    if (!declared.discriminantOffset) field.discriminant = Field::kNoUnion;
    if (proto.isSlot()) {
      const auto given = proto.getSlot().getDefaultValue();
      field.offset = proto.getSlot().getOffset();
      field.type->pointer ? void(field.defaultPointer = pointerOf(given))
                          : void(field.defaultBits = bitsOf(given));
    }
    declared.names.add(field.name);
    declared.fields.push_back(std::move(field));
  }
}

void addLineage(capnp::InterfaceSchema type, std::vector<uint64_t>& lineage) {
  if (std::ranges::count(lineage, type.getProto().getId()) != 0) return;
  lineage.push_back(type.getProto().getId());
  for (const auto superclass : type.getSuperclasses()) addLineage(superclass, lineage);
}

void declareInterface(Schema& schema, capnp::InterfaceSchema type, Declared& declared) {
  declared.interface = schema.dynamic.interface(type);
  addLineage(type, declared.lineage);
  for (const DynamicMethod& method : declared.interface->methods()) {
    declared.names.add(method.name());
    declared.methods.push_back({method, &schema[method.type().getParamType()],
                                &schema[method.type().getResultType()], method.type().isStreaming()});
  }
}

}  // namespace

void Names::add(std::string_view name) {
  const py::int_ index(spelt_.size());
  const bool keyword = std::ranges::count(kKeywords, name) != 0;
  spelt_.push_back(intern(std::string(name) + (keyword ? "_" : "")));
  indexes_[spelt_.back()] = index;
  if (keyword) indexes_[intern(std::string(name))] = index;
}

ptrdiff_t Names::find(py::handle name) const {
  PyObject* index = PyDict_GetItem(indexes_.ptr(), name.ptr());
  return index != nullptr ? PyLong_AsSsize_t(index) : -1;
}

std::string Names::unknown(py::handle name, std::string_view prefix) const {
  std::vector<std::string> known(spelt_.size());
  std::ranges::transform(spelt_, known.begin(), fromStr);
  const std::string wanted = fromStr(py::str(name));
  return "\"" + printable(std::string(prefix) + wanted) + "\"" + suggestName(wanted, known);
}

Type::Type(Schema& owner, capnp::Type type)
    : schema(owner),
      raw(type),
      which(type.which()),
      bulk(isBulk(type)),
      pointer(isPointer(type)),
      bits(pointer ? 0 : (type.isEnum() ? 16 : kScalars[static_cast<int>(which)].bits)) {}

std::shared_ptr<Type> Type::share() { return {schema.shared_from_this(), this}; }

std::string Type::name() const { return schema.dynamic.typeName(raw); }

uint64_t Type::id() const {
  if (raw.isStruct()) return raw.asStruct().getProto().getId();
  if (raw.isInterface()) return raw.asInterface().getProto().getId();
  return raw.isEnum() ? raw.asEnum().getProto().getId() : 0;
}

const Declared& Type::declare() {
  auto declared = std::make_unique<Declared>();
  if (raw.isStruct()) declareStruct(schema, raw.asStruct(), *declared);
  if (raw.isInterface()) declareInterface(schema, raw.asInterface(), *declared);
  if (raw.isEnum()) {
    for (const auto enumerant : raw.asEnum().getEnumerants()) {
      declared->names.add(enumerant.getProto().getName().cStr());
      declared->enumerants.push_back(intern(enumerant.getProto().getName()));
    }
  }
  // The collector may have let another thread get here first.
  if (!declared_) declared_ = std::move(declared);
  return *declared_;
}

Type& Type::element() {
  if (element_ == nullptr) element_ = &schema[raw.asList().getElementType()];
  return *element_;
}

bool Type::isPlain() {
  // Generics can lead to new types without end.
  constexpr size_t kMaxTypes = 10'000;
  if (plain_) return *plain_;
  std::set<Type*> seen;
  for (std::vector<Type*> due{this}; !due.empty();) {
    Type& type = *due.back();
    due.pop_back();
    if (!seen.insert(&type).second) continue;
    if (type.bulk || type.which == Which::INTERFACE || seen.size() > kMaxTypes) return *(plain_ = false);
    if (type.which == Which::LIST) due.push_back(&type.element());
    if (type.which != Which::STRUCT) continue;
    for (const Field& field : type.declared().fields) due.push_back(field.type);
  }
  return *(plain_ = true);
}

bool Type::accepts(Type& other) {
  if (&other == this) return true;
  if (other.which != which) return false;
  if (which == Which::LIST) return element().accepts(other.element());
  if (which == Which::INTERFACE) return std::ranges::count(other.declared().lineage, id()) != 0;
  if (other.id() != id()) return false;
  // A generic struct that has no arguments goes with any.
  return which != Which::STRUCT || !raw.asStruct().isBranded() || !other.raw.asStruct().isBranded() ||
         name() == other.name();
}

uint64_t bitsOf(capnp::schema::Value::Reader value) {
  using Value = capnp::schema::Value;
  switch (value.which()) {
    case Value::BOOL:
      return value.getBool();
    case Value::INT8:
      return static_cast<uint8_t>(value.getInt8());
    case Value::INT16:
      return static_cast<uint16_t>(value.getInt16());
    case Value::INT32:
      return static_cast<uint32_t>(value.getInt32());
    case Value::INT64:
      return value.getInt64();
    case Value::UINT8:
      return value.getUint8();
    case Value::UINT16:
      return value.getUint16();
    case Value::UINT32:
      return value.getUint32();
    case Value::UINT64:
      return value.getUint64();
    case Value::FLOAT32:
      return std::bit_cast<uint32_t>(value.getFloat32());
    case Value::FLOAT64:
      return std::bit_cast<uint64_t>(value.getFloat64());
    case Value::ENUM:
      return value.getEnum();
    default:
      return 0;
  }
}

capnp::_::PointerReader pointerOf(capnp::schema::Value::Reader value) {
  // The members of its union that are pointers all share the first.
  return capnp::AnyStruct::Reader(value).as<RawStruct>().getPointerField(0);
}

capnp::ElementSize elementSizeOf(const Type& type) {
  using Size = capnp::ElementSize;
  if (type.pointer) return type.which == Which::STRUCT ? Size::INLINE_COMPOSITE : Size::POINTER;
  if (type.bits <= 1) return type.bits == 0 ? Size::VOID : Size::BIT;
  return static_cast<Size>(static_cast<int>(Size::BYTE) + std::countr_zero(type.bits / 8U));
}

const char* formatOf(const Type& type) {
  return type.which <= Which::FLOAT64 ? kScalars[static_cast<int>(type.which)].format : nullptr;
}

}  // namespace errand::python
