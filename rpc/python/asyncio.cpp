// A node in an asyncio loop.
#include <errand/rpc/python/core.h>
#include <errand/rpc/python/pending.h>

namespace errand::python {

PyObject* Service::call(PyObject* self, PyObject* const*, size_t, PyObject*) {
  return guarded([&] {
    const Service service = unbox<Service>(self);
    service.core->service(service.asked);
    return py::none();
  });
}

void Core::service(bool asked) {
  if (inherited()) return;
  if (asked) serviceAsked_ = false;
  try {
    // What the tasks send as they wake leaves in the second turn, without a trip through the loop.
    for (int turns = 0; turns < 2; ++turns) {
      runLoop([](Node& node) { node.progress(); });
      leaveTask();
      if (!dispatch()) break;
    }
    if (serviceAsked_ || closed_) return;
    if (const Lock lock(*this); closed_ || node_->arm()) return;
  } catch (...) {
    askForService();
    throw;
  }
  askForService();
}

void Core::askForService() {
  if (serviceAsked_) return;
  static const py::handle callSoon = py::str("call_soon").release();
  call(loop_.attr(callSoon), box<Service>(shared_from_this(), true));
  serviceAsked_ = true;
}

void Core::post(py::object callable, py::object argument) {
  posted_.emplace_back(std::move(callable), std::move(argument));
}

bool Core::dispatch() {
  if (interruption_) std::rethrow_exception(std::exchange(interruption_, nullptr));
  passOnLogs();
  const bool any = !posted_.empty() || !ended_.empty();
  while (!posted_.empty() || !ended_.empty()) {
    if (!posted_.empty()) {
      const auto [callable, argument] = std::move(posted_.front());
      posted_.pop_front();
      call(callable, argument);
    } else {
      const py::object pending = std::move(ended_.front());
      ended_.pop_front();
      unbox<PendingObject>(pending).notify(pending);
    }
  }
  return any;
}

py::object Core::enterTask() {
  if (!runner_) {
    runner_ = call(support("Runner"), loop_, tasks_);
    task_ = runner_.attr("task");
    taskReferences_ = Py_REFCNT(task_.ptr());
  }
  return runner_;
}

void Core::reviewTask() {
  if (!runner_) return;
  static const py::handle cancelling = checked(PyUnicode_InternFromString("cancelling")).release();
  if (Py_REFCNT(task_.ptr()) != taskReferences_ ||
      PyObject_IsTrue(checked(PyObject_CallMethodNoArgs(task_.ptr(), cancelling.ptr())).ptr()) != 0)
    leaveTask();
}

void Core::leaveTask() {
  if (!runner_) return;
  const py::object runner = std::move(runner_);
  task_ = {};
  call(runner.attr("leave"));
}

}  // namespace errand::python
