// errand.Struct, errand.List and errand.AnyPointer, which convert only what is asked for.
#include <errand/rpc/python/values.h>

#include <cstring>

namespace errand::python {
namespace {

using capnp::_::ListReader;
using capnp::_::PointerReader;
using capnp::_::StructReader;

/// What lies past the end of an older peer's struct reads as 0.
uint64_t bitsAt(const StructReader& reader, uint64_t offset, unsigned bits) {
  const auto data = reader.getDataSectionAsBlob();
  if (bits == 0 || (offset + 1) * bits > data.size() * 8) return 0;
  if (bits == 1) return (data[offset / 8] >> (offset % 8)) & 1;
  uint64_t value = 0;
  std::memcpy(&value, data.begin() + offset * (bits / 8), bits / 8);
  return value;
}

PointerReader pointerAt(const StructReader& reader, uint32_t offset) {
  return offset <= UINT16_MAX ? reader.getPointerField(offset) : PointerReader();
}

py::object readBulk(const ContentPtr& content, Type& type, const StructReader& reader) {
  if (!content->received) {
    const uint64_t slot = bitsAt(reader, 0, 32);
    return content->built && slot - 1 < content->built->bulks.size() ? content->built->bulks[slot - 1]
                                                                     : py::none();
  }
  Owned<Content::Received>& received = *content->received;
  const Core::Lock lock(*received.core());
  auto found = received->bulks.find(reader.getLocation());
  if (found == received->bulks.end()) {
    const auto field = capnp::AnyStruct::Reader(reader).as<capnp::DynamicStruct>(type.raw.asStruct());
    found = received->bulks
                .emplace(reader.getLocation(),
                         received->reply ? received->reply->bulk(field) : received->call->bulk(field))
                .first;
    received.flushAtEnd();
  }
  return box<BulkObject>(content, found->second, found->second.size());
}

py::object readStruct(const ContentPtr& content, Type& type, const StructReader& reader) {
  return type.bulk ? readBulk(content, type, reader) : box<StructObject>(content, type, reader);
}

py::object readReference(const ContentPtr& content, Type& type, PointerReader pointer) {
  // A schema's own values have no table.
  if (pointer.isNull() || pointer.getCapTable() == nullptr) return py::none();
  if (content->built) {
    const auto found = content->built->references.find(pointer.getCapability().get());
    return found != content->built->references.end() ? found->second : py::none();
  }
  if (!content->received) return py::none();
  const Core::Lock lock(*content->core());
  content->received->flushAtEnd();
  return makeRef(content->received->core(),
                 Ref<AnyInterface>(capnp::Capability::Client(pointer.getCapability())), type);
}

const Field* chosenField(const Declared& declared, const StructReader& reader) {
  for (const Field& field : declared.fields) {
    if (field.discriminant != Field::kNoUnion && isChosen(declared, field, reader)) return &field;
  }
  return nullptr;
}

py::object getField(StructObject& self, ptrdiff_t index) {
  self.content->requireReadable();
  const Declared& declared = self.type.declared();
  const Field& field = declared.fields[index];
  if (isChosen(declared, field, self.reader)) return readField(self.content, field, self.reader);
  const Field* chosen = chosenField(declared, self.reader);
  throw Mistake{Mistake::Kind::Field,
                self.type.name() + "." + field.name + " is not the member of its union that is set; " +
                    (chosen != nullptr ? chosen->name : "one that this schema lacks") + " is"};
}

ptrdiff_t requireField(StructObject& self, py::handle name) {
  const Names& names = self.type.declared().names;
  if (const ptrdiff_t index = names.find(name); index >= 0) return index;
  throw Mistake{Mistake::Kind::Field, "there is no field " + names.unknown(name, self.type.name() + ".")};
}

PyObject* structAttribute(PyObject* object, PyObject* name) {
  return guarded([&] {
    auto& self = unbox<StructObject>(object);
    if (const ptrdiff_t index = self.type.declared().names.find(name); index >= 0)
      return getField(self, index);
    // No name in a schema starts so.
    if (PyUnicode_GetLength(name) > 0 && PyUnicode_ReadChar(name, 0) == '_')
      return checked(PyObject_GenericGetAttr(object, name));
    return getField(self, requireField(self, name));
  });
}

PyObject* structItem(PyObject* object, PyObject* name) {
  auto& self = unbox<StructObject>(object);
  return guarded([&] { return getField(self, requireField(self, name)); });
}

Py_ssize_t listLength(PyObject* object) { return unbox<ListObject>(object).reader.size(); }

PyObject* listItem(PyObject* object, Py_ssize_t index) {
  if (index < 0 || index >= listLength(object)) {
    PyErr_SetString(PyExc_IndexError, "list index out of range");
    return nullptr;
  }
  return guarded([&] {
    auto& self = unbox<ListObject>(object);
    self.content->requireReadable();
    return readElement(self.content, self.type.element(), self.reader, index);
  });
}

PyObject* listSubscript(PyObject* object, PyObject* key) {
  const Py_ssize_t length = listLength(object);
  if (!PySlice_Check(key)) {
    const Py_ssize_t index = PyNumber_AsSsize_t(key, PyExc_IndexError);
    return index == -1 && PyErr_Occurred() ? nullptr : listItem(object, index < 0 ? index + length : index);
  }
  return guarded([&] {
    Py_ssize_t start = 0, stop = 0, step = 0;
    if (PySlice_Unpack(key, &start, &stop, &step) < 0) throw py::error_already_set();
    const Py_ssize_t count = PySlice_AdjustIndices(length, &start, &stop, step);
    py::list items;
    for (Py_ssize_t i = 0; i < count; ++i) items.append(checked(listItem(object, start + i * step)));
    return items;
  });
}

/// The view is of a copy, since a forked child could not read the message.
int listBuffer(PyObject* object, Py_buffer* view, int flags) {
  view->obj = nullptr;
  const auto copy = py::reinterpret_steal<py::object>(guarded([&] {
    auto& self = unbox<ListObject>(object);
    self.content->requireReadable();
    const Type& element = self.type.element();
    if (formatOf(element) == nullptr ||
        (self.reader.size() > 0 && self.reader.getElementSize() != elementSizeOf(element)))
      throw py::buffer_error(self.type.name() + " is not an array of numbers");
    const auto bytes = self.reader.asRawBytes().asChars();
    const py::memoryview plain(py::bytes(bytes.size() > 0 ? bytes.begin() : "", bytes.size()));
    return call(plain.attr("cast"), toStr(formatOf(element)));
  }));
  return copy ? PyObject_GetBuffer(copy.ptr(), view, flags) : -1;
}

/// The names of the fields that can be read. Null pointers are left out unless `withNull`.
py::list fieldNames(StructObject& self, bool withNull) {
  self.content->requireReadable();
  const Declared& declared = self.type.declared();
  py::list names;
  for (size_t i = 0; i < declared.fields.size(); ++i) {
    const Field& field = declared.fields[i];
    if (isChosen(declared, field, self.reader) && (withNull || !isNull(field, self.reader)))
      names.append(declared.names[i]);
  }
  return names;
}

py::object castPointer(AnyPointerObject& self, TypeObject& to) {
  self.content->requireReadable();
  if (!to.type->pointer) throw Mistake{Mistake::Kind::Type, "a pointer cannot hold " + to.type->name()};
  self.content->otherSchemas.insert(to.type->schema.shared_from_this());
  return readPointer(self.content, *to.type, self.reader);
}

}  // namespace

ContentPtr makeContent(Schema& schema, const std::shared_ptr<Core>& core, Content::Received received) {
  auto content = std::make_shared<Content>();
  content->schema = schema.shared_from_this();
  content->received.emplace(core, std::move(received));
  return content;
}

py::object readScalar(Type& type, uint64_t bits) {
  switch (type.which) {
    case Which::VOID:
      return py::none();
    case Which::BOOL:
      return py::bool_(bits != 0);
    case Which::INT8:
    case Which::INT16:
    case Which::INT32:
    case Which::INT64:
      return py::int_(static_cast<int64_t>(bits << (64 - type.bits)) >> (64 - type.bits));
    case Which::FLOAT32:
      return py::float_(std::bit_cast<float>(static_cast<uint32_t>(bits)));
    case Which::FLOAT64:
      return py::float_(std::bit_cast<double>(bits));
    case Which::ENUM:
      if (bits < type.declared().enumerants.size()) return type.declared().enumerants[bits];
      [[fallthrough]];
    default:
      return py::int_(bits);
  }
}

py::object readPointer(const ContentPtr& content, Type& type, PointerReader pointer) {
  switch (type.which) {
    case Which::TEXT: {
      const auto text = pointer.getBlob<capnp::Text>(nullptr, 0);
      return toStr({text.begin(), text.size()});
    }
    case Which::DATA: {
      const auto data = pointer.getBlob<capnp::Data>(nullptr, 0).asChars();
      return checked(PyBytes_FromStringAndSize(data.begin(), static_cast<Py_ssize_t>(data.size())));
    }
    case Which::LIST:
      return box<ListObject>(content, type, pointer.getList(elementSizeOf(type.element()), nullptr));
    case Which::STRUCT:
      return readStruct(content, type, pointer.getStruct(nullptr));
    case Which::INTERFACE:
      return readReference(content, type, pointer);
    default:
      return pointer.isNull() ? py::none() : box<AnyPointerObject>(content, pointer);
  }
}

bool isChosen(const Declared& declared, const Field& field, const StructReader& reader) {
  return field.discriminant == Field::kNoUnion ||
         field.discriminant == bitsAt(reader, *declared.discriminantOffset, 16);
}

bool isNull(const Field& field, const StructReader& reader) {
  return !field.group && field.type->pointer && pointerAt(reader, field.offset).isNull();
}

py::object readField(const ContentPtr& content, const Field& field, const StructReader& reader) {
  Type& type = *field.type;
  if (field.group) return box<StructObject>(content, type, reader);
  if (!type.pointer) return readScalar(type, bitsAt(reader, field.offset, type.bits) ^ field.defaultBits);
  const PointerReader pointer = pointerAt(reader, field.offset);
  return readPointer(content, type, pointer.isNull() ? field.defaultPointer : pointer);
}

py::object readElement(const ContentPtr& content, Type& element, const ListReader& list, uint32_t index) {
  if (element.which == Which::STRUCT) return readStruct(content, element, list.getStructElement(index));
  if (element.pointer) return readPointer(content, element, list.getPointerElement(index));
  switch (element.bits) {
    case 0:
      return py::none();
    case 1:
      return py::bool_(list.getDataElement<bool>(index));
    case 8:
      return readScalar(element, list.getDataElement<uint8_t>(index));
    case 16:
      return readScalar(element, list.getDataElement<uint16_t>(index));
    case 32:
      return readScalar(element, list.getDataElement<uint32_t>(index));
    default:
      return readScalar(element, list.getDataElement<uint64_t>(index));
  }
}

void bindReaders(py::module_& module) {
  Class::of<StructObject>(module, "errand.Struct",
                          {slot(Py_tp_getattro, structAttribute), slot(Py_mp_subscript, structItem)})
      .property("_type", [](StructObject& self) { return box<TypeObject>(self.type.share()); })
      .method("_names", fieldNames)
      .method("_which",
              [](StructObject& self) {
                self.content->requireReadable();
                const Field* chosen = chosenField(self.type.declared(), self.reader);
                return chosen != nullptr ? toStr(chosen->name) : py::none();
              })
      .method("_has", [](StructObject& self, py::handle name) {
        self.content->requireReadable();
        const Field& field = self.type.declared().fields[requireField(self, name)];
        return isChosen(self.type.declared(), field, self.reader) && !isNull(field, self.reader);
      });
  Class::of<ListObject>(
      module, "errand.List",
      {slot(Py_sq_length, listLength), slot(Py_sq_item, listItem), slot(Py_mp_subscript, listSubscript),
       slot(Py_tp_iter, PySeqIter_New), slot(Py_bf_getbuffer, listBuffer)})
      .generic();
  Class::of<AnyPointerObject>(module, "errand.AnyPointer")
      .property("_any_type",
                [](AnyPointerObject& self) {
                  return box<TypeObject>((*self.content->schema)[Which::VOID].share());
                })
      .method("_cast", castPointer);
}

}  // namespace errand::python
