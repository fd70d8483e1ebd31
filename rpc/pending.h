#pragma once

#include <errand/protocols/async/actor_scope.h>
#include <errand/rpc/task.h>

namespace errand {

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
    auto* continuation = scheduler->loop().blocks().make<detail::Continuation<T, Callback>>(
        std::move(*this), std::move(callback));
    continuation->scheduler = scheduler;
    continuation->membership.join(scheduler->currentScope(), operation);
    if (operation.done()) return scheduler->loop().post(*continuation);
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

  [[gnu::always_inline]] Result<T> take() {
    detail::Rc<detail::Operation> operation = std::move(operation_);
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
      context_ = detail::contextOf(coroutine);
      if (context_ != nullptr && !operation_->independent()) context_->adopt(*operation_);
      if (operation_->done()) return false;
      scheduler = context_ != nullptr ? &context_->scheduler() : operation_->scheduler();
      operation_->setWaiter(this);
      coroutine_ = coroutine;
      return true;
    }
    Result<T> await_resume() {
      if (pending_.operation_.get() == operation_.get()) pending_.operation_.reset();
      Pending done;
      done.operation_ = std::move(operation_);
      return done.take();
    }

   private:
    void run() override {
      const detail::RunningScope scope(scheduler, context_);
      coroutine_.resume();
    }

    Pending& pending_;
    detail::Rc<detail::Operation> operation_;
    detail::Context* context_ = nullptr;
    std::coroutine_handle<> coroutine_;
  };

  detail::Rc<detail::Operation> operation_;
};

/// Ends after at least `duration`, or early if the task is cancelled. For handlers, tasks and callbacks.
Pending<void> sleep(SaturatingDuration duration);

namespace detail {

Pending<void> sleepOn(Scheduler& scheduler, Duration duration);

struct PendingAccess {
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
    scheduler->loop().blocks().destroy(this);
  }

  Pending<T> pending_;
  Callback callback_;
};

}  // namespace detail
}  // namespace errand
