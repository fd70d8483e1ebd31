#include <errand/rpc/python/objects.h>

#include <kj/exception.h>
#include <structmember.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <cstring>
#include <vector>

namespace errand::python {
namespace {

py::handle supportModule;
// No lock, which a forked child could find taken.
constinit std::atomic<Held*> retired = nullptr;

[[noreturn]] void stopThread() {
  for (;;) pause();
}

/// `code` is of the C API, so only the end of the thread unwinds it.
template <class Code>
[[gnu::noinline]] auto stopIfUnwound(Code code) {
  struct Guard {
    bool returned = false;
    ~Guard() {
      if (!returned) stopThread();
    }
  } guard;
  const auto result = code();
  guard.returned = true;
  return result;
}

void setError(const py::object& exception) {
  PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(exception.ptr())), exception.ptr());
}

}  // namespace

Class::Class(py::module_& module, const char* name, size_t sizeBytes, destructor destroy, bool callable,
             std::initializer_list<PyType_Slot> slots) {
  static PyMemberDef members[] = {{"__vectorcalloffset__", T_PYSSIZET, sizeof(PyObject), READONLY, nullptr},
                                  {}};
  std::vector<PyType_Slot> all(slots);
  all.push_back(slot(Py_tp_dealloc, destroy));
  unsigned flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION;
  if (callable) {
    all.push_back(slot(Py_tp_call, PyVectorcall_Call));
    all.push_back({Py_tp_members, members});
    flags |= Py_TPFLAGS_HAVE_VECTORCALL;
  }
  all.push_back({});
  PyType_Spec spec{name, static_cast<int>(sizeBytes), 0, flags, all.data()};
  type_ = checked(PyType_FromSpec(&spec)).release();
  py::setattr(module, std::strrchr(name, '.') + 1, type_);
}

Class& Class::addProperty(const char* name, py::handle getter) {
  py::setattr(type_, name, call(reinterpret_cast<PyObject*>(&PyProperty_Type), getter));
  return *this;
}

Class& Class::generic() {
  py::setattr(type_, "__class_getitem__",
              checked(PyClassMethod_New(reinterpret_cast<PyObject*>(&Py_GenericAliasType))));
  return *this;
}

py::object checked(PyObject* result) {
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

py::object callPython(py::handle callable, PyObject* const* arguments, size_t count, PyObject* keywords) {
  return checked(
      stopIfUnwound([&] { return PyObject_Vectorcall(callable.ptr(), arguments, count, keywords); }));
}

PySendResult resumePython(py::handle coroutine, PyObject** result) {
  return stopIfUnwound([&] { return PyIter_Send(coroutine.ptr(), Py_None, result); });
}

void checkSignals() {
  if (stopIfUnwound([] { return PyErr_CheckSignals(); }) < 0) throw py::error_already_set();
}

void restoreGil(PyThreadState* state) {
  stopIfUnwound([&] { return PyEval_RestoreThread(state), true; });
}

py::object support(const char* name) { return checked(PyObject_GetAttrString(supportModule.ptr(), name)); }

py::object toStr(std::string_view text) {
  return checked(PyUnicode_DecodeUTF8(text.empty() ? "" : text.data(), std::ssize(text), "surrogateescape"));
}

std::string fromStr(py::handle text) {
  if (PyBytes_Check(text.ptr())) return py::reinterpret_borrow<py::bytes>(text);
  if (!PyUnicode_Check(text.ptr()))
    throw Mistake{Mistake::Kind::Type, "expected str, got " + typeNameOf(text)};
  return fromStr(checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape")));
}

std::string typeNameOf(py::handle object) {
  return object.is_none() ? "None" : Py_TYPE(object.ptr())->tp_name;
}

SaturatingDuration toDuration(py::handle seconds) {
  const double value = PyFloat_AsDouble(seconds.ptr());
  if (value == -1 && PyErr_Occurred()) {
    PyErr_Clear();
    throw Mistake{Mistake::Kind::Type, "expected a number of seconds, got " + typeNameOf(seconds)};
  }
  if (std::isnan(value)) throw Mistake{Mistake::Kind::Value, "expected a number of seconds, got nan"};
  return std::chrono::duration<double>(value);
}

py::object toException(const Error& error) {
  return call(support("make_error"), py::int_(static_cast<int>(error.code())), toStr(error.message()),
              py::int_(static_cast<int>(error.delivery())), py::int_(error.applicationCode()),
              py::bytes(error.details()), py::int_(error.sizeBytes()), box<ErrorObject>(error));
}

Error toError(py::handle described) {
  if (const auto* native = tryUnbox<ErrorObject>(described)) return native->error;
  const auto parts = described.cast<py::tuple>();
  return Error(static_cast<ErrorCode>(parts[0].cast<uint8_t>()), fromStr(parts[1]))
      .withApplicationCode(parts[2].cast<uint32_t>(), fromStr(parts[3]));
}

void setPythonError() {
  try {
    try {
      throw;
    } catch (const Exception& exception) {
      setError(toException(exception.error()));
    } catch (const Mistake& mistake) {
      setError(
          call(support("make_mistake"), py::int_(static_cast<int>(mistake.kind)), toStr(mistake.message)));
    } catch (const kj::Exception& exception) {
      setError(toException(Error(ErrorCode::Protocol,
                                 std::string("bad message: ") + exception.getDescription().cStr(),
                                 Delivery::Delivered)));
    }
  } catch (const py::error_already_set& error) {
    // Unlike `restore`, this may be done again if the exception is thrown on.
    PyErr_Restore(error.type().inc_ref().ptr(), error.value().inc_ref().ptr(), error.trace().inc_ref().ptr());
  } catch (const py::builtin_exception& error) {
    error.set_error();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

void Held::retire(Held* held) {
  held->next_ = retired.load();
  while (!retired.compare_exchange_weak(held->next_, held)) {
  }
}

void releaseHeld() {
  while (retired.load(std::memory_order_relaxed) != nullptr) {
    const py::error_scope errorInFlight;
    for (Held* held = retired.exchange(nullptr); held != nullptr;) delete std::exchange(held, held->next_);
  }
}

void bindObjects(py::module_& module) {
  supportModule = py::module_::import("errand._support").release();
  Class::of<ErrorObject>(module, "errand._core.NativeError");
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(thrown);
    } catch (...) {
      setPythonError();
    }
  });
}

}  // namespace errand::python
