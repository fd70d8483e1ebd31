#include <errand/rpc/python/writer.h>
#include <errand/transport/base/printable.h>

#include <cmath>
#include <cstring>

namespace errand::python {
namespace {

using capnp::_::PointerBuilder;
using capnp::_::StructBuilder;
using Kind = Mistake::Kind;

// As deep as a peer reads by default. It also ends a dict that contains itself.
constexpr int kMaxDepth = 1024;

/// Whether the items of a buffer are those of a list.
bool hasFormat(View& view, const Type& element) {
  std::string_view format = view->format != nullptr ? view->format : "B";
  if (format.find_first_of("@=<") == 0) format.remove_prefix(1);
  if (format.size() != 1 || view->ndim != 1 || view->itemsize * 8 != element.bits) return false;
  for (const std::string_view family : {"bhilq", "BHILQ", "fd"}) {
    if (family.find(format[0]) != family.npos) return family.find(*formatOf(element)) != family.npos;
  }
  return false;
}

class BuiltWriter final : public Writer {
 public:
  BuiltWriter(Content::Built& built, std::string_view subject) : Writer(noCore, subject), built_(built) {}

 private:
  capnp::DynamicStruct::Reader attach(std::shared_ptr<Memory>, IncomingBulk*) override { return {}; }
  void writeBulk(StructBuilder builder, py::handle value) override {
    built_.bulks.push_back(py::reinterpret_borrow<py::object>(value));
    builder.setDataField<uint32_t>(0, built_.bulks.size());
  }
  void writeReference(PointerBuilder pointer, py::handle value) override {
    auto standIn = capnp::newBrokenCap("a reference that Python holds");
    built_.references[standIn.get()] = py::reinterpret_borrow<py::object>(value);
    pointer.setCapability(kj::mv(standIn));
  }

  static inline const std::shared_ptr<Core> noCore;
  Content::Built& built_;
};

}  // namespace

class Writer::Step {
 public:
  /// Into a field, or else to an index.
  Step(Writer& writer, const Field* field, uint32_t index)
      : outer(writer.step_),
        field(field),
        index(index),
        writer_(writer),
        depth_(outer != nullptr ? outer->depth_ + 1 : 0) {
    if (depth_ > kMaxDepth)
      throw Mistake{Kind::Value,
                    std::string(writer.subject_) + ": the value contains itself, or is nested too deeply"};
    writer.step_ = this;
  }
  Step(const Step&) = delete;
  ~Step() { writer_.step_ = outer; }

  const Step* const outer;
  const Field* const field;
  const uint32_t index;

 private:
  Writer& writer_;
  const int depth_;
};

std::string Writer::path() const {
  std::string text;
  for (const Step* step = step_; step != nullptr; step = step->outer)
    text.insert(0, (step->field != nullptr ? step->field->name : std::to_string(step->index)) +
                       (text.empty() ? "" : "."));
  return text;
}

void Writer::refuse(Kind kind, const std::string& problem) const {
  throw Mistake{kind, std::string(subject_) + ": " + (step_ != nullptr ? path() + ": " : "") + problem};
}

void Writer::refuseType(const Type& wanted, py::handle value) const {
  std::string given = typeNameOf(value);
  if (const auto* object = tryUnbox<StructObject>(value)) given = object->type.name();
  if (const auto* object = tryUnbox<RefObject>(value)) given = "a reference to " + object->type->name();
  refuse(Kind::Type, "expected " + wanted.name() + ", got " + given);
}

size_t Writer::Fields::set(py::handle name, py::handle value) {
  const ptrdiff_t index = declared_.names.find(name);
  if (index < 0) {
    const std::string prefix = writer_.step_ != nullptr ? writer_.path() + "." : "";
    throw Mistake{Kind::Type, std::string(writer_.subject_) + ": there is no field " +
                                  declared_.names.unknown(name, prefix)};
  }
  set(index, value);
  return index;
}

void Writer::Fields::set(size_t index, py::handle value) {
  const Field& field = declared_.fields[index];
  if (field.discriminant != Field::kNoUnion) {
    if (const Field* other = std::exchange(chosen_, &field))
      writer_.refuse(Kind::Value,
                     other->name + " and " + field.name + " are in one union, so only one can be given");
    setBits(*declared_.discriminantOffset, 16, field.discriminant);
  }
  const Step step(writer_, &field, 0);
  Type& type = *field.type;
  if (field.group) {
    if (!value.is_none()) writer_.writeStruct(type, builder_, value);
  } else if (!type.pointer) {
    setBits(field.offset, type.bits, writer_.toBits(type, value) ^ field.defaultBits);
  } else if (field.offset < builder_.getPointerSectionSize()) {
    writer_.writePointer(type, builder_.getPointerField(field.offset), value);
  } else {
    writer_.refuse(Kind::Value, "the schema puts the field outside its struct");
  }
}

void Writer::Fields::setBits(uint64_t offset, unsigned bits, uint64_t value) {
  if (bits == 0) return;
  const auto data = builder_.getDataSectionAsBlob();
  if ((offset + 1) * bits > data.size() * 8)
    writer_.refuse(Kind::Value, "the schema puts the field outside its struct");
  if (bits == 1) return builder_.setDataField<bool>(offset, value != 0);
  std::memcpy(const_cast<capnp::byte*>(data.begin()) + offset * (bits / 8), &value, bits / 8);
}

uint64_t Writer::toInteger(const Type& type, py::handle value) const {
  const auto number =
      py::reinterpret_steal<py::object>(PyIndex_Check(value.ptr()) ? PyNumber_Index(value.ptr()) : nullptr);
  if (!number) {
    PyErr_Clear();
    refuseType(type, value);
  }
  const bool isSigned = type.which >= Which::INT8 && type.which <= Which::INT64;
  const uint64_t bits = isSigned ? PyLong_AsLongLong(number.ptr()) : PyLong_AsUnsignedLongLong(number.ptr());
  const bool overflowed = bits == UINT64_MAX && PyErr_Occurred();
  const int spare = 64 - type.bits;
  const uint64_t kept = isSigned ? static_cast<int64_t>(bits << spare) >> spare : bits << spare >> spare;
  if (!overflowed && kept == bits) return bits << spare >> spare;
  PyErr_Clear();
  // Python refuses to print a very long number.
  const bool huge = call(number.attr("bit_length")).cast<uint64_t>() > 256;
  refuse(Kind::Value,
         "expected " + type.name() + ", got " + (huge ? "a far larger number" : fromStr(py::str(number))));
}

uint64_t Writer::toBits(Type& type, py::handle value) const {
  switch (type.which) {
    case Which::VOID:
      if (!value.is_none()) refuseType(type, value);
      return 0;
    case Which::BOOL:
      if (!PyBool_Check(value.ptr()) && !typeNameOf(value).starts_with("numpy.bool")) refuseType(type, value);
      return PyObject_IsTrue(value.ptr()) == 1;
    case Which::FLOAT32:
    case Which::FLOAT64: {
      const double number = PyFloat_AsDouble(value.ptr());
      if (number == -1 && PyErr_Occurred()) {
        PyErr_Clear();
        refuseType(type, value);
      }
      if (type.which == Which::FLOAT64) return std::bit_cast<uint64_t>(number);
      const auto narrow = static_cast<float>(number);
      if (std::isinf(narrow) && !std::isinf(number))
        refuse(Kind::Value, "expected Float32, got " + fromStr(py::str(value)));
      return std::bit_cast<uint32_t>(narrow);
    }
    case Which::ENUM:
      if (PyUnicode_Check(value.ptr())) {
        const Names& names = type.declared().names;
        const ptrdiff_t index = names.find(value);
        if (index < 0) refuse(Kind::Value, "there is no enumerant " + names.unknown(value));
        return index;
      }
      [[fallthrough]];
    default:
      return toInteger(type, value);
  }
}

template <class Object>
bool Writer::isCopiable(Type& type, const Object& value) const {
  value.content->requireReadable();
  if (!type.isPlain()) return false;
  // Behind an AnyPointer there may still be references, which only their own node may copy.
  if ((!core_ || value.content->core() != core_.get()) && value.reader.totalSize().capCount > 0)
    refuse(
        Kind::Value,
        "it holds a reference in an AnyPointer, which only the node that received it can copy; use a dict");
  return true;
}

void Writer::writePointer(Type& type, PointerBuilder pointer, py::handle value) {
  if (value.is_none()) return;
  switch (type.which) {
    case Which::TEXT:
      if (!PyUnicode_Check(value.ptr())) refuseType(type, value);
      return writeText(pointer, value);
    case Which::DATA:
      return writeData(type, pointer, value);
    case Which::LIST:
      return writeList(type, pointer, value);
    case Which::STRUCT:
      if (auto* read = tryUnbox<StructObject>(value);
          read && type.accepts(read->type) && isCopiable(type, *read))
        return pointer.setStruct(read->reader);
      return writeStruct(type, pointer.initStruct(type.declared().size), value);
    case Which::INTERFACE: {
      auto* ref = tryUnbox<RefObject>(value);
      Type* given = ref != nullptr ? ref->type.get() : interfaceOfActor(value);
      if (given == nullptr || !type.accepts(*given)) refuseType(type, value);
      return writeReference(pointer, value);
    }
    default:
      return writeAny(type, pointer, value);
  }
}

uint32_t Writer::checkedSize(size_t size) const {
  if (size >= (1 << 29) - 1)
    refuse(Kind::Value,
           std::to_string(size) + " is more than a Cap'n Proto list can hold; use an Errand.Bulk field");
  return size;
}

void Writer::writeText(PointerBuilder pointer, py::handle value) const {
  Py_ssize_t size = 0;
  std::string escaped;
  const char* text = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (text == nullptr) {
    PyErr_Clear();
    try {
      escaped = fromStr(value);
    } catch (const py::error_already_set&) {
      refuse(Kind::Value, "the text has a lone surrogate, which UTF-8 cannot hold");
    }
    text = escaped.data();
    size = std::ssize(escaped);
  }
  std::memcpy(pointer.initBlob<capnp::Text>(checkedSize(size)).begin(), text, size);
}

void Writer::writeData(Type& type, PointerBuilder pointer, py::handle value) const {
  View view(value);
  if (!view || holdsObjects(view->format)) refuseType(type, value);
  view.copyTo(pointer.initBlob<capnp::Data>(checkedSize(view->len)).begin());
}

bool Writer::writeArray(Type& element, PointerBuilder pointer, py::handle value) const {
  if (formatOf(element) == nullptr) return false;
  View view(value);
  if (!view || !hasFormat(view, element)) return false;
  view.copyTo(
      pointer.initList(elementSizeOf(element), checkedSize(view->len / view->itemsize)).getLocation());
  return true;
}

void Writer::writeList(Type& type, PointerBuilder pointer, py::handle value) {
  if (auto* read = tryUnbox<ListObject>(value); read && type.accepts(read->type) && isCopiable(type, *read))
    return pointer.setList(read->reader);
  Type& element = type.element();
  if (writeArray(element, pointer, value)) return;
  PyObject* given = value.ptr();
  if (PyUnicode_Check(given) || PyBytes_Check(given) || PyByteArray_Check(given) || PyDict_Check(given) ||
      (Py_TYPE(given)->tp_iter == nullptr && !PySequence_Check(given)))
    refuseType(type, value);
  const py::tuple items = checked(PySequence_Tuple(given));
  const uint32_t size = checkedSize(items.size());
  auto list = element.which == Which::STRUCT ? pointer.initStructList(size, element.declared().size)
                                             : pointer.initList(elementSizeOf(element), size);
  for (uint32_t i = 0; i < size; ++i) writeElement(element, list, i, PyTuple_GET_ITEM(items.ptr(), i));
}

void Writer::writeElement(Type& element, capnp::_::ListBuilder& list, uint32_t index, py::handle value) {
  const Step step(*this, nullptr, index);
  if (element.which == Which::STRUCT) return writeStruct(element, list.getStructElement(index), value);
  if (element.pointer) return writePointer(element, list.getPointerElement(index), value);
  const uint64_t bits = toBits(element, value);
  if (element.bits == 1) return list.setDataElement<bool>(index, bits != 0);
  const size_t sizeBytes = element.bits / 8;
  if (sizeBytes > 0)
    std::memcpy(reinterpret_cast<std::byte*>(list.getLocation()) + index * sizeBytes, &bits, sizeBytes);
}

void Writer::writeStruct(Type& type, StructBuilder builder, py::handle value) {
  if (type.bulk) return value.is_none() ? void() : writeBulk(builder, value);
  Fields fields(*this, type, builder);
  if (auto* read = tryUnbox<StructObject>(value)) {
    if (!type.accepts(read->type)) refuseType(type, value);
    if (!type.raw.asStruct().getProto().getStruct().getIsGroup() && isCopiable(type, *read))
      return builder.copyContentFrom(read->reader);
    read->content->requireReadable();
    const Declared& declared = type.declared();
    for (size_t i = 0; i < declared.fields.size(); ++i) {
      const Field& field = declared.fields[i];
      if (!isChosen(declared, field, read->reader)) continue;
      fields.set(i, isNull(field, read->reader) ? py::none() : readField(read->content, field, read->reader));
    }
    return;
  }
  const py::object named = PyDict_CheckExact(value.ptr()) ? py::reinterpret_borrow<py::object>(value)
                                                          : call(support("as_dict"), value);
  if (!PyDict_Check(named.ptr())) refuseType(type, value);
  PyObject *name = nullptr, *item = nullptr;
  // Converting an item may take it out of the dict.
  for (Py_ssize_t at = 0; PyDict_Next(named.ptr(), &at, &name, &item) != 0;)
    fields.set(py::reinterpret_borrow<py::object>(name), py::reinterpret_borrow<py::object>(item));
}

// The value itself says what type it is of.
void Writer::writeAny(Type& type, PointerBuilder pointer, py::handle value) {
  using Any = capnp::schema::Type::AnyPointer::Unconstrained;
  if (auto* any = tryUnbox<AnyPointerObject>(value)) {
    any->content->requireReadable();
    if (any->content->built && any->reader.getPointerType() == capnp::PointerType::CAPABILITY)
      return writeReference(pointer, any->content->built->references.at(any->reader.getCapability().get()));
    if ((!core_ || any->content->core() != core_.get()) && any->reader.targetSize().capCount > 0)
      refuse(Kind::Value, "it holds a reference, which only the node that received it can copy");
    return pointer.copyFrom(any->reader);
  }
  Type* given = nullptr;
  if (auto* read = tryUnbox<StructObject>(value)) {
    given = &read->type;
  } else if (auto* list = tryUnbox<ListObject>(value)) {
    given = &list->type;
  } else if (auto* ref = tryUnbox<RefObject>(value)) {
    given = ref->type.get();
  } else if (PyUnicode_Check(value.ptr()) || PyObject_CheckBuffer(value.ptr())) {
    given = &type.schema[PyUnicode_Check(value.ptr()) ? Which::TEXT : Which::DATA];
  } else if ((given = interfaceOfActor(value)) == nullptr) {
    refuse(Kind::Type, "expected " + type.name() + ", got " + typeNameOf(value) +
                           ", which does not say what type it is of; make it with a class of the schema");
  }
  const auto kind =
      given->raw.isStruct() ? Any::STRUCT : (given->raw.isInterface() ? Any::CAPABILITY : Any::LIST);
  if (type.raw.whichAnyPointerKind() != Any::ANY_KIND && type.raw.whichAnyPointerKind() != kind)
    refuseType(type, value);
  writePointer(*given, pointer, value);
}

void Writer::writeBulk(StructBuilder builder, py::handle value) {
  std::shared_ptr<Memory> memory;
  auto* incoming = tryUnbox<BulkObject>(value);
  if (incoming != nullptr && incoming->content->core() != core_.get())
    refuse(Kind::Value, "only the node that a bulk field came to can pass it on; read it first");
  try {
    if (incoming == nullptr) memory = Memory::pin(value, Memory::Use::Read);
  } catch (const Mistake& mistake) {
    refuse(mistake.kind, mistake.message);
  }
  const auto field = attach(std::move(memory), incoming != nullptr ? &incoming->bulk : nullptr);
  builder.copyContentFrom(field.as<capnp::AnyStruct>().as<RawStruct>());
}

void Writer::writeReference(PointerBuilder pointer, py::handle value) {
  auto* given = tryUnbox<RefObject>(value);
  if (given != nullptr && given->ref.core() != core_)
    refuse(Kind::Value,
           "the reference belongs to another node; connect this one to errand.to_string(reference)");
  if (given == nullptr && core_->blocking())
    refuse(Kind::Value, "a blocking connection cannot serve an actor; use an errand.Node");
  const AnyRef ref = given != nullptr ? *given->ref : referenceToActor(core_, value);
  capnp::Capability::Client client = ref.as<AnyInterface>();
  pointer.setCapability(capnp::ClientHook::from(kj::mv(client)));
}

py::object buildStruct(Type& type, py::handle fields) {
  const std::string name = type.name();
  if (type.which != Which::STRUCT || type.bulk)
    throw Mistake{Kind::Type, name + " is not a struct that can be built"};
  auto content = std::make_shared<Content>();
  content->schema = type.schema.shared_from_this();
  content->built = std::make_unique<Content::Built>();
  const capnp::_::StructSize size = type.declared().size;
  auto root = content->built->message.getRoot<capnp::AnyPointer>()
                  .initAsAnyStruct(size.data, size.pointers)
                  .as<RawStruct>();
  BuiltWriter(*content->built, name).writeStruct(type, root, fields);
  return box<StructObject>(std::move(content), type, root.asReader());
}

}  // namespace errand::python
