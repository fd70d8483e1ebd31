// errand.Ref, its methods, and the calls that they make.
#include <errand/rpc/python/pending.h>
#include <errand/rpc/python/writer.h>
#include <errand/transport/base/printable.h>

#include <algorithm>

namespace errand::python {
namespace {

enum class Sending : uint8_t { AndWait, WithoutWaiting, OneWay };

class RequestWriter final : public Writer {
 public:
  /// `awaited` says that the caller will hear when the memory is its own again.
  RequestWriter(const std::shared_ptr<Core>& core, const Method& method, DynamicRequest& request,
                bool awaited)
      : Writer(core, method.dynamic.fullName()), request_(request), awaited_(awaited) {}

  void setOption(py::handle name, py::handle value);

  std::vector<std::shared_ptr<Held>> lent;

 private:
  capnp::DynamicStruct::Reader attach(std::shared_ptr<Memory> memory, IncomingBulk* forwarded) override {
    if (forwarded != nullptr) return request_.attach(forwarded->forward());
    const Source source = memory->source();
    // Other calls copy memory that is only lent, which is needless for bytes and cannot be done for a GPU's.
    if (memory->immutable() || (!awaited_ && memory->onDevice()))
      return request_.attach(BulkSource(source, std::move(memory)));
    lent.push_back(std::move(memory));
    return request_.attach(BulkSource(source));
  }
  void receiveInto(py::handle path, py::handle destination);

  DynamicRequest& request_;
  const bool awaited_;
};

py::dict toDict(py::handle mapping) {
  py::dict copy;
  if (PyDict_Update(copy.ptr(), mapping.ptr()) == 0) return copy;
  PyErr_Clear();
  throw Mistake{Mistake::Kind::Type, "expected a dict, got " + typeNameOf(mapping)};
}

void RequestWriter::receiveInto(py::handle path, py::handle destination) {
  if (!awaited_) throw Mistake{Mistake::Kind::Type, "this call has no results"};
  const std::string field = fromStr(path);
  try {
    auto memory = Memory::pin(destination, Memory::Use::Write);
    request_.receiveInto(field, BulkDestination(memory->destination()));
    lent.push_back(std::move(memory));
  } catch (Mistake& mistake) {
    mistake.message.insert(0, field + ": ");
    throw;
  } catch (const Exception& exception) {
    throw Mistake{Mistake::Kind::Value, exception.what()};
  }
}

void RequestWriter::setOption(py::handle name, py::handle value) {
  const char* text = PyUnicode_AsUTF8(name.ptr());
  if (text == nullptr) throw py::error_already_set();
  const std::string_view option = text;
  static const std::vector<std::string> known{"_timeout", "_deadline", "_metadata",
                                              "_into",    "_key",      "_independent"};
  if (std::ranges::count(known, option) == 0)
    refuse(Mistake::Kind::Type,
           "there is no option \"" + printable(option) + "\"" + suggestName(option, known));
  if (value.is_none()) return;
  try {
    if (option == "_timeout") {
      request_.timeout(toDuration(value));
    } else if (option == "_deadline") {
      request_.deadline(TimePoint(toDuration(value)));
    } else if (option == "_metadata") {
      for (const auto [key, item] : toDict(value)) request_.metadata(fromStr(key), fromStr(item));
    } else if (option == "_into") {
      for (const auto [path, destination] : toDict(value)) receiveInto(path, destination);
    } else if (option == "_key") {
      request_.balanceKey(fromStr(value));
    } else if (py::bool_(py::reinterpret_borrow<py::object>(value))) {
      request_.independent();
    }
  } catch (const Mistake& mistake) {
    refuse(mistake.kind, std::string(option) + ": " + mistake.message);
  }
}

/// A method of one reference.
struct MethodObject : Boxed {
  static PyObject* call(PyObject* self, PyObject* const* arguments, size_t countAndFlag, PyObject* keywords);

  py::object ref;
  const Method& method;
  Sending sending;
};

void writeArguments(RequestWriter& writer, Type& type, capnp::_::StructBuilder params,
                    PyObject* const* arguments, size_t count, PyObject* keywords) {
  const Names& names = type.declared().names;
  if (count > names.size()) {
    writer.refuse(Mistake::Kind::Type, "it takes " + std::to_string(names.size()) +
                                           " arguments, and was given " + std::to_string(count));
  }
  Writer::Fields fields(writer, type, params);
  for (size_t i = 0; i < count; ++i) fields.set(i, arguments[i]);
  for (Py_ssize_t i = 0; keywords != nullptr && i < PyTuple_GET_SIZE(keywords); ++i) {
    const py::handle name = PyTuple_GET_ITEM(keywords, i);
    if (PyUnicode_GET_LENGTH(name.ptr()) > 0 && PyUnicode_READ_CHAR(name.ptr(), 0) == '_') {
      writer.setOption(name, arguments[count + i]);
    } else if (fields.set(name, arguments[count + i]) < count) {
      writer.refuse(Mistake::Kind::Type, fromStr(name) + " was given twice");
    }
  }
}

py::object sendCall(const std::shared_ptr<Core>& core, DynamicRequest& request, Type& type,
                    std::vector<std::shared_ptr<Held>> lent) {
  const auto toStruct = [type = &type](const std::shared_ptr<Core>& owner, DynamicReply reply) {
    const capnp::_::StructReader reader = reply.as<capnp::AnyStruct>().as<RawStruct>();
    return box<StructObject>(makeContent(type->schema, owner, {.reply = std::move(reply)}), *type, reader);
  };
  py::object pending = watch(core, request.send(), toStruct, std::move(lent));
  unbox<PendingObject>(pending).results = type.share();
  return pending;
}

PyObject* MethodObject::call(PyObject* object, PyObject* const* arguments, size_t countAndFlag,
                             PyObject* keywords) {
  return guarded([&] {
    const auto& self = unbox<MethodObject>(object);
    const Method& method = self.method;
    Owned<AnyRef>& ref = unbox<RefObject>(self.ref).ref;
    const std::shared_ptr<Core>& core = ref.core();
    py::object pending = start(core, [&](Node&) {
      DynamicRequest request(*ref, method.dynamic);
      RequestWriter writer(core, method, request, self.sending != Sending::OneWay && !method.streaming);
      writeArguments(writer, *method.params, request.as<capnp::AnyStruct>().as<RawStruct>(), arguments,
                     PyVectorcall_NARGS(countAndFlag), keywords);
      if (self.sending == Sending::OneWay) return watch(core, Pending<void>(request.sendOneWay()));
      if (method.streaming) return watch(core, request.stream());
      return sendCall(core, request, *method.results, std::move(writer.lent));
    });
    if (self.sending != Sending::WithoutWaiting) return resultIfBlocking(std::move(pending));
    core->flush();
    return pending;
  });
}

PyObject* refAttribute(PyObject* object, PyObject* name) {
  return guarded([&] {
    Type& type = *unbox<RefObject>(object).type;
    const Declared& declared = type.declared();
    if (const ptrdiff_t index = declared.names.find(name); index >= 0)
      return box<MethodObject>(py::reinterpret_borrow<py::object>(object), declared.methods[index],
                               Sending::AndWait);
    const std::string wanted = fromStr(name);
    if (wanted.starts_with('_')) return checked(PyObject_GenericGetAttr(object, name));
    try {
      // A full name, such as "Store.get".
      const std::string found = declared.interface->method(wanted).name();
      return checked(refAttribute(object, toStr(found).ptr()));
    } catch (const Exception& exception) {
      throw Mistake{Mistake::Kind::Method, exception.what()};
    }
  });
}

/// The interface at a path in a call's results.
Type& interfaceAt(Type& results, const std::string& path) {
  Type* type = &results;
  for (size_t at = 0; at <= path.size();) {
    const std::string step = path.substr(at, path.find('.', at) - at);
    const Declared& declared = type->declared();
    const ptrdiff_t index = declared.fields.empty() ? -1 : declared.names.find(toStr(step));
    if (index < 0)
      throw Mistake{Mistake::Kind::Value,
                    "there is no field " + declared.names.unknown(toStr(step), path.substr(0, at))};
    type = declared.fields[index].type;
    at += step.size() + 1;
  }
  if (type->which != Which::INTERFACE)
    throw Mistake{Mistake::Kind::Value, path + ": expected an interface, but it is of type " + type->name()};
  return *type;
}

py::object pipeline(PendingObject& pending, const std::string& path) {
  if (!pending.results) throw Mistake{Mistake::Kind::Type, "only a call that has results can be pipelined"};
  Type& type = interfaceAt(*pending.results, path);
  const std::shared_ptr<Core>& core = pending.operation.core();
  return start(core, [&](Node&) {
    // Its error reaches the calls on the reference.
    pending.retrieved = true;
    if (!pending.settle()) return makeRef(core, (*pending.operation)->pipeline(path), type);
    const py::object reply = pending.result();
    return makeRef(core, (*unbox<StructObject>(reply).content->received)->reply->getRef(path.c_str()), type);
  });
}

py::object replyMetadata(StructObject& reply) {
  auto& received = reply.content->received;
  if (!received || !(*received)->reply)
    throw Mistake{Mistake::Kind::Type, "only the results of a call have metadata"};
  const Core::Lock lock(*received->core());
  return toPython((*received)->reply->metadata());
}

py::object monitor(RefObject& self) {
  const auto toEnd = [](const std::shared_ptr<Core>&, const ActorEnd& end) {
    constexpr const char* kKinds[] = {"stopped", "crashed", "node_lost"};
    return call(support("ActorEnd"), toStr(kKinds[static_cast<int>(end.kind)]), toStr(end.reason));
  };
  return perform(self.ref.core(), [&](Node&) { return watch(self.ref.core(), self.ref->monitor(), toEnd); });
}

}  // namespace

py::dict toPython(const Metadata& metadata) {
  py::dict pairs;
  // A copy, since making an object can run Python code.
  for (const auto& [key, value] : Metadata(metadata)) pairs[toStr(key)] = toStr(value);
  return pairs;
}

py::object toPython(const ConnectionInfo& info) {
  return call(support("Connection"), toStr(info.peer), toStr(info.transport), toStr(info.reason),
              toPython(info.identity));
}

py::object makeRef(const std::shared_ptr<Core>& core, AnyRef ref, Type& type) {
  if (!ref) return py::none();
  if (type.which != Which::INTERFACE)
    throw Mistake{Mistake::Kind::Type, type.name() + " is not an interface"};
  py::object made = box<RefObject>(Owned(core, std::move(ref)), type.share());
  unbox<RefObject>(made).ref.flushAtEnd();
  return made;
}

void bindRefs(py::module_& module) {
  bindPending(module).method("pipeline", pipeline, py::arg("path"));
  module.def("reply_metadata", replyMetadata);
  Class::of<MethodObject>(module, "errand.Method")
      .property("send",
                [](MethodObject& self) {
                  return box<MethodObject>(self.ref, self.method, Sending::WithoutWaiting);
                })
      .property("one_way",
                [](MethodObject& self) { return box<MethodObject>(self.ref, self.method, Sending::OneWay); })
      .method("__repr__",
              [](MethodObject& self) { return "<method " + self.method.dynamic.fullName() + ">"; });
  Class::of<RefObject>(module, "errand.Ref", {slot(Py_tp_getattro, refAttribute)})
      .property("_type", [](RefObject& self) { return box<TypeObject>(self.type); })
      .property("_core", [](RefObject& self) { return box<CoreObject>(self.ref.core()); })
      .method("_cast",
              [](RefObject& self, TypeObject& to) {
                const Core::Lock lock(*self.ref.core());
                return makeRef(self.ref.core(), *self.ref, *to.type);
              })
      .method("_to_string",
              [](RefObject& self) {
                return start(self.ref.core(), [&](Node&) { return toStr(self.ref->toString()); });
              })
      .method("_connection",
              [](RefObject& self) {
                const Core::Lock lock(*self.ref.core());
                const auto info = self.ref.core()->closed() ? std::nullopt : self.ref->connection();
                return info ? toPython(*info) : py::none();
              })
      .method("_flush",
              [](RefObject& self) {
                return perform(self.ref.core(),
                               [&](Node&) { return watch(self.ref.core(), self.ref->flush()); });
              })
      .method("_monitor", monitor);
}

}  // namespace errand::python
