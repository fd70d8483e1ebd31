#include <errand/rpc/python/actors.h>
#include <errand/rpc/python/pending.h>
#include <errand/rpc/python/writer.h>

namespace errand::python {

struct PythonActor::Setup : Held {
  struct Handler {
    const Method* method;
    /// None if the class lacks it.
    py::object callable;
    /// The parameters that it takes, by name and by index.
    py::tuple names;
    std::vector<size_t> fields;
  };

  py::object object;
  std::shared_ptr<Type> type;
  py::object context;
  /// By the address of the method's full name, which its every handle shares.
  std::unordered_map<const std::string*, Handler> handlers;
};

/// errand.Call.
struct CallObject : Boxed {
  /// With what the Python handler returned or raised.
  void finish(py::handle value);
  void fail(py::handle exception);
  void end();
  DynamicCall& incoming() const { return *(*params->received)->call; }

  ContentPtr params;
  const PythonActor::Setup::Handler* handler;
  std::shared_ptr<PythonActor::Setup> setup;
  /// Whether the Python handler has ended, and whether the C++ one has.
  bool finished = false;
  bool ended = false;
  std::optional<Error> failure{};
  // Only while it waits.
  Promise<>* promise = nullptr;
  py::object task{};
};

/// Waits even though the handler has been cancelled, until its actor stops.
struct Uncancelled {
  bool await_ready() const { return false; }
  void await_suspend(std::coroutine_handle<> handler) const {
    promise.pending().then([handler](const Status&) { handler.resume(); });
  }
  void await_resume() const {}

  Promise<>& promise;
};

namespace {

py::handle currentCallVariable;
py::handle cancelTask;

struct ReentrantActor final : PythonActor {
  static constexpr bool kReentrant = true;
  using PythonActor::PythonActor;
};

class ResultsWriter final : public Writer {
 public:
  ResultsWriter(const std::shared_ptr<Core>& core, const DynamicCall& call)
      : Writer(core, call.method().fullName()), call_(call) {}

  void write(Type& type, py::handle value);

 private:
  capnp::DynamicStruct::Reader attach(std::shared_ptr<Memory> memory, IncomingBulk* forwarded) override {
    if (forwarded != nullptr) return call_.attach(forwarded->forward());
    const Source source = memory->source();
    return call_.attach(BulkSource(source, std::move(memory)));
  }

  const DynamicCall& call_;
};

/// Whether a handler has returned its results as a whole, as against the value of the only one.
bool isWhole(Type& type, py::handle value) {
  if (auto* read = tryUnbox<StructObject>(value)) return read->type.id() == type.id();
  if (!PyDict_Check(value.ptr())) return false;
  const Declared& declared = type.declared();
  const Type& only = *declared.fields[0].type;
  if (only.which != Which::STRUCT || only.bulk) return true;
  return PyDict_GET_SIZE(value.ptr()) == 1 && PyDict_GetItem(value.ptr(), declared.names[0].ptr()) != nullptr;
}

void ResultsWriter::write(Type& type, py::handle value) {
  const size_t count = type.declared().fields.size();
  const auto results = call_.results().as<capnp::AnyStruct>().as<RawStruct>();
  Fields fields(*this, type, results);
  if (count == 1 && !isWhole(type, value)) return fields.set(size_t{0}, value);
  if (count == 0 && !PyDict_Check(value.ptr()) && tryUnbox<StructObject>(value) == nullptr)
    refuse(Mistake::Kind::Type, "it has no results, but its handler returned " + typeNameOf(value));
  if (!PyTuple_Check(value.ptr()) || py::hasattr(value, "_fields")) return writeStruct(type, results, value);
  const size_t given = PyTuple_GET_SIZE(value.ptr());
  if (given != count)
    refuse(Mistake::Kind::Type, "it has " + std::to_string(count) + " results, not " + std::to_string(given));
  for (size_t i = 0; i < count; ++i) fields.set(i, PyTuple_GET_ITEM(value.ptr(), i));
}

/// The exception that is being handled, as Python would see it.
py::object currentException() {
  setPythonError();
  const py::error_already_set error;
  if (error.trace()) PyException_SetTraceback(error.value().ptr(), error.trace().ptr());
  return error.value();
}

py::object callHandler(const CallObject& served, const capnp::_::StructReader& params) {
  const auto& handler = *served.handler;
  const Declared& declared = handler.method->params->declared();
  std::vector<py::object> values;
  values.reserve(handler.fields.size());
  for (const size_t index : handler.fields) {
    const Field& field = declared.fields[index];
    values.push_back(isChosen(declared, field, params) ? readField(served.params, field, params)
                                                       : py::none());
  }
  static_assert(sizeof(py::object) == sizeof(PyObject*));
  return callPython(handler.callable, reinterpret_cast<PyObject* const*>(values.data()), 0,
                    values.empty() ? nullptr : handler.names.ptr());
}

std::shared_ptr<PythonActor::Setup> prepare(py::handle object, bool& reentrant) {
  const py::tuple found = call(support("prepare"), object);
  auto setup = Held::make<PythonActor::Setup>();
  setup->object = py::reinterpret_borrow<py::object>(object);
  setup->type = expect<TypeObject>(found[0]).type;
  reentrant = found[1].cast<bool>();
  setup->context = found[2];
  const py::list handlers = found[3];
  for (const Method& method : setup->type->declared().methods) {
    const py::tuple entry = handlers[setup->handlers.size()];
    auto& handler = setup->handlers[&method.dynamic.fullName()] = {&method, entry[0], entry[1], {}};
    for (const py::handle name : handler.names)
      handler.fields.push_back(method.params->declared().names.find(name));
  }
  return setup;
}

/// Calls `get(call)` under the lock.
template <class Get>
auto underLock(Get get) {
  return [get](CallObject& self) -> py::object {
    const Core::Lock lock(*self.params->core());
    return get(self.incoming());
  };
}

}  // namespace

void CallObject::finish(py::handle value) {
  const std::shared_ptr<Core>& core = params->received->core();
  try {
    const Core::Lock lock(*core);
    if (!ended && !finished && !value.is_none()) {
      // A node that closes within a turn still sends that turn's replies, and this one would be empty.
      if (core->closed()) throw Exception(ErrorCode::Cancelled, "the node is closed");
      ResultsWriter(core, incoming()).write(*handler->method->results, value);
    }
  } catch (...) {
    return fail(currentException());
  }
  end();
}

void CallObject::fail(py::handle exception) {
  // Whatever happens to the description, the call must end.
  failure.emplace(ErrorCode::Failed, "the handler failed");
  struct Ending {
    CallObject& served;
    ~Ending() {
      if (!served.params->core()->inherited()) served.end();
    }
  } const ending{*this};
  failure = toError(call(support("describe_failure"), exception, toStr(handler->method->dynamic.fullName())));
}

void CallObject::end() {
  const py::object running = std::move(task);
  const Core::Lock lock(*params->core());
  finished = true;
  // Python may keep the parameters for long, and their sender must have its memory back.
  for (auto& [place, bulk] : (*params->received)->bulks) bulk.decline();
  if (promise != nullptr) promise->fulfil();
}

PythonActor& PythonActor::of(const std::shared_ptr<Core>& core, py::handle object, bool owned,
                             AnyLocal& local, SaturatingDuration lease) {
  if (const auto found = core->actors.find(object.ptr()); found != core->actors.end()) {
    if (auto alive = found->second->local()) {
      local = *std::move(alive);
      if (!owned) found->second->kept_ = local;
      return *found->second;
    }
  }
  bool reentrant = false;
  const auto setup = prepare(object, reentrant);
  Node& node = core->node();
  const auto spawn = [&]<class T>() -> PythonActor& {
    const Local<T> made =
        owned ? node.spawnOwned<T>(Lease{lease}, *core, setup) : node.spawn<T>(*core, setup);
    local = made;
    return *made.operator->();
  };
  return reentrant ? spawn.operator()<ReentrantActor>() : spawn.operator()<PythonActor>();
}

PythonActor::PythonActor(Core& core, std::shared_ptr<Setup> setup)
    : DynamicActor(*setup->type->declared().interface), core_(core), setup_(std::move(setup)) {
  core.actors[setup_->object.ptr()] = this;
}

PythonActor::~PythonActor() {
  // The object may have been given a new actor since this one was stopped.
  if (const auto found = core_.actors.find(setup_->object.ptr());
      found != core_.actors.end() && found->second == this)
    core_.actors.erase(found);
}

Type& PythonActor::type() const { return *setup_->type; }

Task<> PythonActor::handle(DynamicCall call) {
  core_.takeGil();
  const py::object keeper = begin(std::move(call));
  CallObject& served = unbox<CallObject>(keeper);
  if (!served.finished) {
    Promise<> promise(node());
    served.promise = &promise;
    Pending<> finishing = promise.pending();
    const Status outcome = co_await finishing;
    core_.takeGil();
    if (!outcome && !served.finished) {
      if (served.task) core_.post(py::reinterpret_borrow<py::object>(cancelTask), served.task);
      // A serial actor starts no other handler until this one has unwound.
      promise = Promise<>(node());
      Uncancelled unwinding{promise};
      co_await unwinding;
      core_.takeGil();
    }
    served.promise = nullptr;
  }
  served.ended = true;
  // A call that was cut short ends with the reason for that, such as its deadline.
  if (served.failure && !served.incoming().cancelled()) throw Exception(*served.failure);
}

py::object PythonActor::begin(DynamicCall call) {
  const Setup::Handler& handler = setup_->handlers.at(&call.method().fullName());
  if (handler.callable.is_none())
    throw Exception(ErrorCode::Unimplemented, "the actor does not implement this method");
  if (core_.closed()) throw Exception(ErrorCode::Cancelled, "the node is closed");
  const capnp::_::StructReader params = call.params().as<capnp::AnyStruct>().as<RawStruct>();
  py::object served =
      box<CallObject>(makeContent(setup_->type->schema, core_.shared_from_this(), {.call = std::move(call)}),
                      &handler, setup_);
  const Core::Unlock unlock(core_);
  try {
    try {
      run(served, params);
    } catch (...) {
      const py::object exception = currentException();
      unbox<CallObject>(served).fail(exception);
      if (PyErr_GivenExceptionMatches(exception.ptr(), PyExc_KeyboardInterrupt) ||
          PyErr_GivenExceptionMatches(exception.ptr(), PyExc_SystemExit))
        throw;
    }
    core_.reviewTask();
  } catch (...) {
    core_.interrupt(std::current_exception());
  }
  return served;
}

void PythonActor::run(const py::object& object, const capnp::_::StructReader& params) {
  CallObject& served = unbox<CallObject>(object);
  const py::object context = checked(PyContext_Copy(setup_->context.ptr()));
  py::object result;
  {
    const EnteredContext entered(context);
    checked(PyContextVar_Set(currentCallVariable.ptr(), object.ptr()));
    result = callHandler(served, params);
  }
  if (const PyAsyncMethods* methods = Py_TYPE(result.ptr())->tp_as_async; !methods || !methods->am_await)
    return served.finish(result);

  const py::object coroutine =
      PyCoro_CheckExact(result.ptr()) ? std::move(result) : call(support("wait_for"), result);
  const py::object runner = core_.enterTask();
  PySendResult outcome = PYGEN_ERROR;
  {
    const EnteredContext entered(context);
    PyObject* given = nullptr;
    outcome = resumePython(coroutine, &given);
    result = checked(given);
  }
  if (outcome == PYGEN_RETURN) return served.finish(result);
  served.task = call(runner.attr("adopt"), coroutine, result, context, object);
  core_.leaveTask();
}

const DynamicCall* currentCall(const Core& core, py::object& keeper) {
  PyObject* value = nullptr;
  if (PyContextVar_Get(currentCallVariable.ptr(), Py_None, &value) < 0) throw py::error_already_set();
  keeper = py::reinterpret_steal<py::object>(value);
  const auto* served = tryUnbox<CallObject>(keeper);
  if (served == nullptr || served->params->core() != &core) return nullptr;
  return &served->incoming();
}

Type* interfaceOfActor(py::handle object) {
  if (!py::isinstance(object, support("Actor"))) return nullptr;
  // The object's class keeps it.
  const auto* type =
      tryUnbox<TypeObject>(py::getattr(py::type::handle_of(object), "_errand_type", py::none()));
  return type != nullptr ? type->type.get() : nullptr;
}

AnyRef referenceToActor(const std::shared_ptr<Core>& core, py::handle object) {
  AnyLocal local;
  return PythonActor::of(core, object, true, local).ref();
}

void bindActors(py::module_& module) {
  currentCallVariable = support("CURRENT_CALL").release();
  cancelTask = support("cancel_task").release();
  Class::of<CallObject>(module, "errand.Call")
      .method("_finish", [](CallObject& self, py::handle value) { self.finish(value); })
      .method("_fail", [](CallObject& self, py::handle exception) { self.fail(exception); })
      .property("method", [](CallObject& self) { return self.handler->method->dynamic.name(); })
      .property("metadata", underLock([](DynamicCall& call) { return toPython(call.metadata()); }))
      .property("peer", underLock([](DynamicCall& call) { return toStr(call.peer()); }))
      .property("identity", underLock([](DynamicCall& call) { return toPython(call.identity()); }))
      .property("cancelled", underLock([](DynamicCall& call) { return py::bool_(call.cancelled()); }))
      .property(
          "deadline", underLock([](DynamicCall& call) -> py::object {
            if (call.deadline() == TimePoint::max()) return py::none();
            return py::float_(std::chrono::duration<double>(call.deadline().time_since_epoch()).count());
          }))
      .method(
          "set_reply_metadata",
          [](CallObject& self, py::handle key, py::handle value) {
            const Core::Lock lock(*self.params->core());
            if (self.ended)
              throw Exception(ErrorCode::InvalidArgument, "the call has ended, so its reply cannot change");
            self.incoming().replyMetadata().set(fromStr(key), fromStr(value));
          },
          py::arg("key"), py::arg("value"));
}

}  // namespace errand::python
