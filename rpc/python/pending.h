// Results that are on their way: errand.Pending, and the C++ operation behind one.
#pragma once

#include <errand/rpc/python/core.h>

#include <coroutine>

namespace errand::python {

/// A C++ `Pending` of any type. It may be destroyed without the GIL, but only under its node's lock.
class Operation {
 public:
  virtual ~Operation() = default;
  virtual void cancel() = 0;
  /// Once it has ended. Throws its error.
  virtual py::object take(const std::shared_ptr<Core>& core) = 0;
  /// Only for a call that has not ended.
  virtual AnyRef pipeline(std::string_view path) = 0;

  std::atomic<bool> ended = false;
  /// The errand.Pending that the loop is to notify.
  py::object listener;
  /// The memory that it uses.
  std::vector<std::shared_ptr<Held>> lent;
};

class Type;

/// In a loop it is both an asyncio future and a coroutine, and runs to its end whoever keeps it. It refers to
/// no Python object that could refer back once it has ended, so the collector need not know of it.
struct PendingObject : Boxed {
  enum class State : uint8_t { Waiting, Succeeded, Failed, Cancelled };

  ~PendingObject();
  /// Takes the result, if the operation has ended. Returns whether there is one.
  bool settle();
  /// Settles it, and runs its callbacks.
  void notify(py::handle self);
  void abandon() { callbacks.clear(); }
  /// Waits for it, if its node is blocking.
  py::object result();
  bool cancel();
  py::object cancelledError() const;

  Owned<std::shared_ptr<Operation>> operation;
  /// For a call that has results.
  std::shared_ptr<Type> results{};
  State state = State::Waiting;
  bool cancelWanted = false;
  bool retrieved = false;
  bool notified = false;
  /// By which asyncio tells `await` from a bare `yield`.
  bool yielded = false;
  py::object value{};
  std::optional<Error> error{};
  py::object cancelMessage = py::none();
  /// Each with its context.
  std::vector<std::pair<py::object, py::object>> callbacks{};
};

/// A coroutine that nobody owns. Unlike `then`, awaiting leaves the Pending there to be cancelled.
struct Detached {
  struct promise_type {
    Detached get_return_object() { return {}; }
    std::suspend_never initial_suspend() noexcept { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
};

/// `Convert` takes the core and any value, and holds no Python object.
template <class AnyPending, class Convert>
class TypedOperation final : public Operation {
 public:
  TypedOperation(AnyPending pending, Convert convert)
      : pending_(std::move(pending)), convert_(std::move(convert)) {}

  static Detached run(Core* core, std::shared_ptr<TypedOperation> self) {
    AnyPending& pending = self->pending_;
    Outcome outcome = co_await pending;
    self->outcome_.emplace(std::move(outcome));
    core->onEnded(*self);
  }

  void cancel() override { pending_.cancel(); }
  py::object take(const std::shared_ptr<Core>& core) override {
    if constexpr (std::is_same_v<Outcome, Status>) {
      outcome_->value();
      return convert_(core);
    } else {
      return convert_(core, std::move(outcome_->value()));
    }
  }
  AnyRef pipeline([[maybe_unused]] std::string_view path) override {
    if constexpr (std::is_same_v<AnyPending, DynamicPendingCall>) return pending_.pipeline(path);
    return {};
  }

 private:
  using Outcome = decltype(std::declval<AnyPending&>().wait());

  AnyPending pending_;
  Convert convert_;
  std::optional<Outcome> outcome_;
};

py::object makePending(const std::shared_ptr<Core>& core, std::shared_ptr<Operation> operation);

/// Under the lock. Gives the errand.Pending.
template <class AnyPending, class Convert>
py::object watch(const std::shared_ptr<Core>& core, AnyPending pending, Convert convert,
                 std::vector<std::shared_ptr<Held>> lent = {}) {
  using Typed = TypedOperation<AnyPending, Convert>;
  auto operation = std::make_shared<Typed>(std::move(pending), std::move(convert));
  operation->lent = std::move(lent);
  Typed::run(core.get(), operation);
  return makePending(core, std::move(operation));
}

/// The same for one whose result is None.
py::object watch(const std::shared_ptr<Core>& core, Pending<void> pending,
                 std::vector<std::shared_ptr<Held>> lent = {});

/// The call that the running Python code serves, if it is of this core. In actors.cpp.
const DynamicCall* currentCall(const Core& core, py::object& keeper);

/// Calls `code(node)` under the lock, as part of the current handler if there is one.
template <class Code>
py::object start(const std::shared_ptr<Core>& core, Code code) {
  py::object keeper;
  const Core::Lock lock(*core);
  Node& node = core->node();
  const DynamicCall* handler = currentCall(*core, keeper);
  return handler != nullptr ? handler->asHandler([&] { return code(node); }) : code(node);
}

/// The result of an errand.Pending if its node is blocking, and otherwise the object itself.
py::object resultIfBlocking(py::object pending);

/// Starts what `code` gives `watch`, and waits for it if the node is blocking.
template <class Code>
py::object perform(const std::shared_ptr<Core>& core, Code code) {
  return resultIfBlocking(start(core, code));
}

Class bindPending(py::module_& module);

}  // namespace errand::python
