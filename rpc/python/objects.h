// C++ values as Python objects, and the ways across the border in both directions.
#pragma once

#include <errand/transport/base/error.h>
#include <errand/transport/base/types.h>

#include <pybind11/pybind11.h>

#include <initializer_list>
#include <memory>
#include <new>
#include <string>
#include <string_view>

namespace errand::python {

namespace py = pybind11;

/// The base of whatever Python sees as an object. Python code cannot make one, or derive from its class.
struct Boxed {};

/// pybind11's own instances cost a hash table entry each, and a call makes several objects.
template <class T>
struct Box {
  PyObject head;
  vectorcallfunc call;
  T value;

  static inline PyTypeObject* type = nullptr;
};

template <class T>
T& unbox(py::handle object) {
  return reinterpret_cast<Box<T>*>(object.ptr())->value;
}

/// Null unless the object is a T.
template <class T>
T* tryUnbox(py::handle object) {
  return Py_TYPE(object.ptr()) == Box<T>::type ? &unbox<T>(object) : nullptr;
}

template <class T>
T& expect(py::handle object) {
  if (T* value = tryUnbox<T>(object)) return *value;
  throw py::type_error(std::string("expected ") + Box<T>::type->tp_name);
}

/// Runs no Python code, not even the collector.
template <class T, class... Args>
py::object box(Args&&... args) {
  std::unique_ptr<void, void (*)(void*)> memory(PyObject_Malloc(sizeof(Box<T>)), PyObject_Free);
  if (!memory) throw std::bad_alloc();
  auto* made = static_cast<Box<T>*>(memory.get());
  ::new (&made->value) T{{}, std::forward<Args>(args)...};
  if constexpr (requires { &T::call; }) made->call = &T::call;
  return py::reinterpret_steal<py::object>(
      PyObject_Init(static_cast<PyObject*>(memory.release()), Box<T>::type));
}

template <class Function>
PyType_Slot slot(int id, Function* function) {
  return {id, reinterpret_cast<void*>(function)};
}

/// The Python class of a Boxed type.
class Class {
 public:
  /// `name` is as in "errand.Struct".
  template <class T>
  static Class of(py::module_& module, const char* name, std::initializer_list<PyType_Slot> slots = {}) {
    const destructor destroy = [](PyObject* object) {
      unbox<T>(object).~T();
      PyObject_Free(object);
      Py_DECREF(Box<T>::type);
    };
    const Class made(
        module, name, sizeof(Box<T>), destroy, requires { &T::call; }, slots);
    Box<T>::type = reinterpret_cast<PyTypeObject*>(made.type_.ptr());
    return made;
  }

  template <class Function, class... Extra>
  Class& method(const char* name, Function function, const Extra&... extra) {
    py::setattr(type_, name, py::cpp_function(function, py::name(name), py::is_method(type_), extra...));
    return *this;
  }
  template <class Function>
  Class& property(const char* name, Function function) {
    return addProperty(name, py::cpp_function(function));
  }
  /// Lets `Name[T]` be written in annotations.
  Class& generic();

 private:
  Class(py::module_& module, const char* name, size_t sizeBytes, destructor destroy, bool callable,
        std::initializer_list<PyType_Slot> slots);
  Class& addProperty(const char* name, py::handle getter);

  py::handle type_;
};

/// Takes a new reference from the C API, where null means that an error is set.
py::object checked(PyObject* result);

// An interpreter that is exiting ends a daemon thread by unwinding it, which C++ frames that own Python
// objects do not survive. These stop such a thread for good instead.
py::object callPython(py::handle callable, PyObject* const* arguments, size_t count, PyObject* keywords);
PySendResult resumePython(py::handle coroutine, PyObject** result);
void checkSignals();
void restoreGil(PyThreadState* state);

template <class... Args>
py::object call(py::handle callable, const Args&... args) {
  PyObject* const arguments[] = {py::handle(args).ptr()..., nullptr};
  return callPython(callable, arguments, sizeof...(args), nullptr);
}

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() { restoreGil(state_); }

 private:
  PyThreadState* state_;
};

/// A contextvars.Context, for the length of a scope.
class EnteredContext {
 public:
  explicit EnteredContext(py::handle context) : context_(context) {
    if (PyContext_Enter(context.ptr()) < 0) throw py::error_already_set();
  }
  EnteredContext(const EnteredContext&) = delete;
  ~EnteredContext() { PyContext_Exit(context_.ptr()); }

 private:
  py::handle context_;
};

/// A name in errand._support, which is all the Python code that this module calls.
py::object support(const char* name);

/// Bytes that are not UTF-8 survive a round trip, as in file names.
py::object toStr(std::string_view text);
std::string fromStr(py::handle text);
std::string typeNameOf(py::handle object);
SaturatingDuration toDuration(py::handle seconds);

/// A mistake in the caller's own code. Its Python class is also the built-in one that suits it.
struct Mistake {
  enum class Kind : uint8_t { Type, Value, Field, Method };
  Kind kind;
  std::string message;
};

py::object toException(const Error& error);
/// From what errand._support.describe_failure gives.
Error toError(py::handle described);
/// Sets Python's error to the exception that is being handled.
void setPythonError();

/// For a slot, from which no C++ exception may escape.
template <class Code>
PyObject* guarded(Code code) {
  try {
    return code().release().ptr();
  } catch (...) {
    setPythonError();
    return nullptr;
  }
}

/// Something with Python objects in it, which Errand may let go of on any thread or in the middle of a frame.
/// It is destroyed by the next `releaseHeld`.
class Held {
 public:
  Held() = default;
  Held(const Held&) = delete;
  virtual ~Held() = default;

  template <class T, class... Args>
  static std::shared_ptr<T> make(Args&&... args) {
    return std::shared_ptr<T>(new T(std::forward<Args>(args)...), retire);
  }

 private:
  friend void releaseHeld();
  static void retire(Held* held);
  Held* next_ = nullptr;
};

/// Needs the GIL, and may run any Python code.
void releaseHeld();

struct ErrorObject : Boxed {
  Error error;
};

void bindObjects(py::module_& module);

}  // namespace errand::python

template <class T>
class pybind11::detail::type_caster<T, std::enable_if_t<std::is_base_of_v<errand::python::Boxed, T>>> {
 public:
  static constexpr auto name = const_name("object");
  template <class>
  using cast_op_type = T&;

  bool load(handle object, bool) { return (value_ = errand::python::tryUnbox<T>(object)) != nullptr; }
  operator T&() { return *value_; }

 private:
  T* value_ = nullptr;
};
