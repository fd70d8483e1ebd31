#pragma once

#include <errand/protocols/async/actor_scope.h>
#include <errand/protocols/task.h>

#include <optional>

namespace errand {

template <class T>
class Future;

namespace detail {
struct PendingAccess;
template <class T, class Callback>
class Continuation;
}  // namespace detail

/// A result that is on its way. Take it once, in one of three ways: `co_await`, `then` or `wait`.
///
/// Dropping it cancels the operation, and by the time that returns, no memory that was lent to the operation
/// is in use. Over RDMA that can cost the connection, which `cancel()` and then taking the result does not.
template <class T = void>
class [[nodiscard]] Pending {
 public:
  Pending() = default;
  explicit Pending(detail::Operation& operation) : operation_(&operation) {}
  explicit Pending(detail::Rc<detail::Operation>&& operation) : operation_(std::move(operation)) {}
  Pending(Pending&&) noexcept = default;
  Pending& operator=(Pending other) noexcept {
    std::swap(operation_, other.operation_);
    return *this;
  }
  [[gnu::always_inline]] ~Pending() {
    if (operation_) operation_->abandon();
  }

  /// False once the result has been taken, or handed to `then`.
  bool valid() const { return static_cast<bool>(operation_); }
  /// Whether the result is here.
  bool ready() const { return operation_ && operation_->done(); }

  /// Asks the operation to end as Cancelled. It may still end as it would have.
  void cancel() {
    if (valid()) operation_->askToCancel();
  }

  /// Runs the node until the result is here. Inside a handler, task or callback, that is an error.
  Result<T> wait() {
    detail::Operation& operation = checked();
    if (operation.scheduler() != nullptr) {
      if (Status status = operation.scheduler()->waitFor(operation); !status) [[unlikely]] {
        *this = {};
        return status.error();
      }
    }
    return take();
  }

  /// Calls `callback(Result<T>)` exactly once, from the node's run queue, or at once if the node has gone.
  /// The operation no longer depends on this object, nor on the handler that started it. In an actor's code
  /// it is cancelled when that actor stops or restarts, unless it is independent, and the callback always
  /// runs before the actor is destroyed.
  template <class Callback>
  [[gnu::always_inline]] void then(Callback callback) {
    detail::Operation& operation = checked();
    detail::Scheduler* scheduler = operation.scheduler();
    if (scheduler == nullptr || scheduler->finished()) [[unlikely]]
      return callAtOnce(std::move(callback));
    if (!operation.done() && !operation.belongsToRoot()) scheduler->root().adopt(operation);
    auto* continuation =
        scheduler->make<detail::Continuation<T, Callback>>(std::move(*this), std::move(callback));
    continuation->scheduler = scheduler;
    continuation->membership.join(scheduler->currentScope(), operation);
    if (operation.done()) return continuation->wake();
    operation.setWaiter(continuation);
  }

  /// Gives the `Result<T>`. The operation shares the deadline and cancellation of the task that awaits it.
  auto operator co_await() { return Awaiter(*this); }

 protected:
  detail::Operation& checked() const {
    if (!operation_) [[unlikely]]
      detail::raiseMisuse("this result has been taken already");
    return *operation_;
  }

 private:
  friend struct detail::PendingAccess;
  friend class Future<T>;

  [[gnu::always_inline]] Result<T> take() { return resultOf(std::move(operation_)); }
  [[gnu::always_inline]] static Result<T> resultOf(detail::Rc<detail::Operation> operation) {
    if (detail::isUnlikely(!operation->status())) return operation->status().error();
    return detail::ResultOf<T>::take(std::move(operation));
  }

  template <class Callback>
  [[gnu::cold, gnu::noinline]] void callAtOnce(Callback callback) {
    callback(take());
  }

  class Awaiter final : detail::Waiter {
   public:
    explicit Awaiter(Pending& pending) : pending_(pending), operation_(&pending.checked()) {}
    ~Awaiter() {
      if (operation_ && coroutine_) operation_->setWaiter(nullptr);
    }

    bool await_ready() const { return operation_->done(); }
    template <class Promise>
    bool await_suspend(std::coroutine_handle<Promise> coroutine) {
      const detail::TaskPromiseBase* task = detail::taskOf(coroutine);
      detail::Operation& operation = *operation_;
      context_ = task != nullptr ? task->context : nullptr;
      // A call belongs to the task that made it, and that is usually the one that awaits it.
      if (operation.belongsTo(context_)) [[likely]] {
        scheduler = &context_->scheduler();
      } else {
        if (context_ != nullptr && !operation.independent()) context_->adopt(operation);
        if (operation.done()) return false;
        scheduler = context_ != nullptr ? &context_->scheduler() : operation.scheduler();
      }
      operation.setWaiter(this);
      coroutine_ = coroutine;
      return true;
    }
    [[gnu::always_inline]] Result<T> await_resume() {
      if (pending_.operation_.get() == operation_.get()) pending_.operation_.reset();
      return resultOf(std::move(operation_));
    }

   private:
    void run() override {
      const detail::RunningScope scope(scheduler, context_);
      coroutine_.resume();
    }

    Pending& pending_;
    detail::Rc<detail::Operation> operation_;
    detail::Context* context_;  // Set when it suspends.
    std::coroutine_handle<> coroutine_;
  };

  detail::Rc<detail::Operation> operation_;
};

/// Ends after at least `duration`, or early if the task is cancelled. For handlers, tasks and callbacks.
inline Pending<void> sleep(SaturatingDuration duration) {
  if (detail::running.scheduler == nullptr)
    detail::raiseMisuse("errand::sleep is for handlers, tasks and callbacks; elsewhere use Node::sleep");
  return Pending<void>(detail::makeSleep(*detail::running.scheduler, duration));
}

namespace detail {

inline Pending<void> sleepOn(Scheduler& scheduler, Duration duration) {
  return Pending<void>(makeSleep(scheduler, duration));
}

struct PendingAccess {
  template <class T>
  static Pending<T>& of(Pending<T>& pending) {
    return pending;
  }
  template <class T>
  static Pending<T>& of(Future<T>& future) {
    return future.pending();
  }
  template <class T>
  static Operation& operation(const Pending<T>& pending) {
    return pending.checked();
  }
  /// Only once it is ready.
  template <class T>
  [[gnu::always_inline]] static Result<T> take(Pending<T>& pending) {
    return pending.take();
  }
};

template <class T, class Callback>
class Continuation final : public Waiter {
 public:
  Continuation(Pending<T> pending, Callback callback)
      : pending_(std::move(pending)), callback_(std::move(callback)) {}

  ActorScope::Member membership;

 private:
  void run() override {
    const RunningScope scope(scheduler, nullptr, membership.scope());
    try {
      if (membership.beginCallback()) callback_(PendingAccess::take(pending_));
    } catch (...) {
      scheduler->reportEscapedException();
    }
    scheduler->destroy(this);
  }

  Pending<T> pending_;
  Callback callback_;
};

/// A task that runs by itself, in a context of its own. It lives until it ends, whoever holds it.
template <class T>
class StartedTask : public ValueOperation<T>, InnerContext, Job {
 public:
  StartedTask(Scheduler* scheduler, Task<T> task)
      : ValueOperation<T>(scheduler), InnerContext(*scheduler, *this), task_(std::move(task)) {}

  void start() {
    Scheduler& owner = Context::scheduler();
    if (owner.finished()) return this->finish(owner.root().cancellation());
    this->retain();
    owner.post(*this);
    owner.current().adopt(*this);
    membership_.join(owner.currentScope(), *this);
  }

  void cancel(const Error& why, Urgency) override { cancelAndDetach(why); }
  InnerContext* innerContext() override { return this; }
  std::string_view label() const override { return "a task"; }
  void appendParts(std::vector<const Operation*>& parts) const override {
    for (const Operation& part : operations()) parts.push_back(&part);
  }

 private:
  ActorScope* actorScope() const override { return membership_.scope(); }

  void run() override {
    const RunningScope scope(&Context::scheduler(), this);
    // One that is cancelled before it starts never does, so what it refers to may be gone.
    if (!cancellation() || TaskAccess::start(*task_, *this)) onTaskEnded();
  }

  void onTaskEnded() override {
    try {
      if (!TaskAccess::ended(*task_)) {
        this->finish(cancellation());
      } else if constexpr (std::is_void_v<T>) {
        TaskAccess::take(std::move(*task_));
        this->succeed();
      } else {
        this->succeed(TaskAccess::take(std::move(*task_)));
      }
    } catch (...) {
      this->finish(Context::scheduler().exceptionAsError());
    }
    task_.reset();
    close();
    membership_.leave();
    this->release();
  }

  std::optional<Task<T>> task_;
  ActorScope::Member membership_;
};

template <class T>
Pending<T> startOn(Scheduler& scheduler, Task<T> task) {
  auto started = makeOperation<StartedTask<T>>(&scheduler, std::move(task));
  started->start();
  return Pending<T>(std::move(started));
}

}  // namespace detail
}  // namespace errand
