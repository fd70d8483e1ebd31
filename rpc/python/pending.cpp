#include <errand/rpc/python/pending.h>

#include <algorithm>

namespace errand::python {
namespace {

using State = PendingObject::State;

[[noreturn]] void raise(const py::object& exception) {
  PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(exception.ptr())), exception.ptr());
  throw py::error_already_set();
}

/// Cancels an operation as it goes. The operation's memory stays lent until it has ended.
class Cancellation {
 public:
  explicit Cancellation(std::shared_ptr<Operation> operation) : operation_(std::move(operation)) {}
  Cancellation(Cancellation&&) = default;
  ~Cancellation() {
    if (operation_) operation_->cancel();
  }

 private:
  std::shared_ptr<Operation> operation_;
};

Core& coreInLoop(PendingObject& pending) {
  Core& core = *pending.operation.core();
  if (core.blocking())
    throw Mistake{Mistake::Kind::Type, "this is of a blocking connection, which has no loop; call result()"};
  core.requireOwnProcess();
  core.requireOwnThread();
  return core;
}

void runCallback(py::handle callback, py::handle context, py::handle pending, py::handle loop) {
  try {
    const EnteredContext entered(context);
    call(callback, pending);
  } catch (const py::error_already_set& error) {
    if (error.matches(PyExc_KeyboardInterrupt) || error.matches(PyExc_SystemExit)) throw;
    call(support("report"), loop, error.value());
  }
}

void scheduleCallback(py::handle callback, py::handle context, py::handle pending, py::handle loop) {
  call(support("call_soon"), loop, callback, pending, context);
}

PySendResult sendToPending(PyObject* self, PyObject*, PyObject** result) {
  PySendResult outcome = PYGEN_RETURN;
  *result = guarded([&] {
    auto& pending = unbox<PendingObject>(self);
    coreInLoop(pending);
    if (pending.state != State::Waiting) return pending.result();
    pending.yielded = true;
    outcome = PYGEN_NEXT;
    return py::reinterpret_borrow<py::object>(self);
  });
  return *result != nullptr ? outcome : PYGEN_ERROR;
}

PyObject* nextOfPending(PyObject* self) {
  PyObject* result = nullptr;
  if (sendToPending(self, nullptr, &result) != PYGEN_RETURN) return result;
  const auto value = py::reinterpret_steal<py::object>(result);
  if (const auto stop = py::reinterpret_steal<py::object>(PyObject_CallOneArg(PyExc_StopIteration, result)))
    PyErr_SetObject(PyExc_StopIteration, stop.ptr());
  return nullptr;
}

PyObject* addDoneCallback(PyObject* self, PyObject* const* arguments, Py_ssize_t count, PyObject* keywords) {
  return guarded([&] {
    if (count != 1 ||
        (keywords != nullptr && (PyTuple_GET_SIZE(keywords) != 1 ||
                                 PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(keywords, 0), "context"))))
      throw py::type_error("expected add_done_callback(callback, *, context=None)");
    auto& pending = unbox<PendingObject>(self);
    const Core& core = coreInLoop(pending);
    py::object context = keywords != nullptr && arguments[1] != Py_None
                             ? py::reinterpret_borrow<py::object>(arguments[1])
                             : checked(PyContext_CopyCurrent());
    if (pending.notified) {
      scheduleCallback(arguments[0], context, self, core.loop());
    } else {
      pending.callbacks.emplace_back(py::reinterpret_borrow<py::object>(arguments[0]), std::move(context));
    }
    return py::none();
  });
}

size_t removeDoneCallback(PendingObject& pending, py::handle callback) {
  // Comparing runs Python code, which may add more.
  auto all = pending.callbacks;
  std::erase_if(all, [&](const auto& entry) { return !entry.first.equal(callback); });
  return std::erase_if(pending.callbacks, [&](const auto& entry) {
    return std::ranges::any_of(all, [&](const auto& found) { return found.first.is(entry.first); });
  });
}

py::object exceptionOf(PendingObject& pending) {
  try {
    pending.result();
  } catch (const Exception& exception) {
    if (pending.state != State::Failed) throw;
    return toException(exception.error());
  }
  return py::none();
}

/// Only a task that is cancelled before it starts does this to one that is still waiting.
void throwIntoPending(PendingObject& pending, py::object exception, const py::args& rest) {
  pending.cancel();
  if (!rest.empty() && PyExceptionInstance_Check(rest[0].ptr())) exception = rest[0];
  if (PyExceptionClass_Check(exception.ptr())) exception = call(exception);
  if (!PyExceptionInstance_Check(exception.ptr())) throw py::type_error("expected an exception");
  raise(exception);
}

// asyncio uses these for each await, so they do without pybind11's dispatch.
PyMethodDef pendingMethods[] = {
    {"result",
     [](PyObject* self, PyObject*) { return guarded([&] { return unbox<PendingObject>(self).result(); }); },
     METH_NOARGS, "The result, or its error. On a blocking connection this waits."},
    {"get_loop",
     [](PyObject* self, PyObject*) {
       return unbox<PendingObject>(self).operation.core()->loop().inc_ref().ptr();
     },
     METH_NOARGS, nullptr},
    {"send", [](PyObject* self, PyObject*) { return nextOfPending(self); }, METH_O, nullptr},
    {"add_done_callback", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(addDoneCallback)),
     METH_FASTCALL | METH_KEYWORDS, nullptr},
    {}};

PyGetSetDef pendingProperties[] = {
    {"_asyncio_future_blocking",
     [](PyObject* self, void*) { return PyBool_FromLong(unbox<PendingObject>(self).yielded); },
     [](PyObject* self, PyObject* value, void*) {
       unbox<PendingObject>(self).yielded = value == Py_True;
       return 0;
     },
     nullptr, nullptr},
    {}};

}  // namespace

PendingObject::~PendingObject() {
  Core& core = *operation.core();
  if (core.inherited()) return;
  // One that has been pipelined counts as retrieved, and must go on.
  if (state == State::Waiting && core.blocking() && !retrieved) {
    std::optional<Cancellation> dropped(std::move(*operation));
    core.dispose(dropped);
    core.flush();
  } else if (state == State::Failed && !retrieved && !core.closed()) {
    const py::error_scope errorInFlight;
    Py_XDECREF(guarded([&] { return call(support("log_lost_error"), toStr(error->message())); }));
    PyErr_Clear();
  }
}

bool PendingObject::settle() {
  if (state != State::Waiting) return true;
  const Core::Lock lock(*operation.core());
  // Another thread may have done it while this one waited for the lock.
  if (!*operation || !(*operation)->ended) return state != State::Waiting;
  const std::shared_ptr<Operation> ended = std::move(*operation);
  try {
    if (!cancelWanted) value = ended->take(operation.core());
    state = cancelWanted ? State::Cancelled : State::Succeeded;
    return true;
  } catch (const Exception& exception) {
    error = exception.error();
  } catch (const std::exception& exception) {
    error.emplace(ErrorCode::Failed, exception.what(), Delivery::Unknown);
  }
  state = State::Failed;
  return true;
}

void PendingObject::notify(py::handle self) {
  settle();
  notified = true;
  // No task is running, so those that wait can go on at once, which saves a trip through the loop for each.
  const auto due = std::exchange(callbacks, {});
  const py::object& loop = operation.core()->loop();
  for (size_t i = 0; i < due.size(); ++i) {
    try {
      runCallback(due[i].first, due[i].second, self, loop);
    } catch (...) {
      while (++i < due.size()) scheduleCallback(due[i].first, due[i].second, self, loop);
      throw;
    }
  }
}

py::object PendingObject::result() {
  Core& core = *operation.core();
  if (state == State::Waiting && core.blocking()) {
    Owned<std::shared_ptr<Operation>> awaited(operation.core(), *operation);
    try {
      if (*awaited) core.wait(**awaited);
    } catch (const py::error_already_set&) {
      // The caller's memory must be its own again before it hears of the interruption. A second one does not
      // wait.
      if (cancel()) core.wait(**awaited);
      throw;
    }
    settle();
  }
  if (state == State::Waiting) raise(call(support("InvalidStateError"), toStr("the result is not here yet")));
  retrieved = true;
  if (state == State::Failed) throw Exception(*error);
  if (state == State::Succeeded) return value;
  if (core.blocking()) throw Exception(Error(ErrorCode::Cancelled, "it was cancelled", Delivery::Unknown));
  raise(cancelledError());
}

bool PendingObject::cancel() {
  if (state != State::Waiting) return false;
  Core& core = *operation.core();
  core.requireOwnThread();
  {
    const Core::Lock lock(core);
    if (!*operation) return false;
    cancelWanted = true;
    (*operation)->cancel();
  }
  core.flush();
  return true;
}

py::object PendingObject::cancelledError() const {
  return cancelMessage.is_none() ? call(support("CancelledError"))
                                 : call(support("CancelledError"), cancelMessage);
}

py::object makePending(const std::shared_ptr<Core>& core, std::shared_ptr<Operation> operation) {
  Operation& started = *operation;
  py::object made = box<PendingObject>(Owned(core, std::move(operation)));
  if (started.ended) {
    unbox<PendingObject>(made).notified = unbox<PendingObject>(made).settle();
  } else if (!core->blocking()) {
    started.listener = made;
  }
  return made;
}

py::object watch(const std::shared_ptr<Core>& core, Pending<void> pending,
                 std::vector<std::shared_ptr<Held>> lent) {
  return watch(
      core, std::move(pending), [](const std::shared_ptr<Core>&) -> py::object { return py::none(); },
      std::move(lent));
}

py::object resultIfBlocking(py::object pending) {
  auto& made = unbox<PendingObject>(pending);
  Core& core = *made.operation.core();
  if (!core.blocking()) return pending;
  if (made.state != State::Waiting) core.flush();
  return made.result();
}

Class bindPending(py::module_& module) {
  return Class::of<PendingObject>(module, "errand.Pending",
                                  {slot(Py_am_await, PyObject_SelfIter),
                                   slot(Py_am_send, sendToPending),
                                   slot(Py_tp_iter, PyObject_SelfIter),
                                   slot(Py_tp_iternext, nextOfPending),
                                   {Py_tp_methods, pendingMethods},
                                   {Py_tp_getset, pendingProperties}})
      .generic()
      .method("done",
              [](PendingObject& self) {
                Core& core = *self.operation.core();
                if (!core.blocking()) return self.state != State::Waiting;
                core.flush();
                return self.settle();
              })
      .method("cancelled", [](PendingObject& self) { return self.state == State::Cancelled; })
      .method(
          "cancel",
          [](PendingObject& self, py::object message) {
            if (self.state == State::Waiting) self.cancelMessage = std::move(message);
            return self.cancel();
          },
          py::arg("msg") = py::none())
      .method("exception", exceptionOf)
      .method("remove_done_callback", removeDoneCallback)
      .method("throw", throwIntoPending)
      .method("close", [](PendingObject&) {})
      .method("_make_cancelled_error", [](PendingObject& self) { return self.cancelledError(); })
      .property("_cancel_message", [](PendingObject& self) { return self.cancelMessage; });
}

}  // namespace errand::python
