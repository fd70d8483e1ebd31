#pragma once

#include <errand/protocols/async/scheduler.h>
#include <errand/protocols/async/task_frame.h>

#include <coroutine>
#include <exception>
#include <memory>
#include <optional>

namespace errand {

template <class T = void>
class Task;

namespace detail {

class TaskPromiseBase : public TaskFrame, public Pooled {
 public:
  Context* context = nullptr;
  /// The coroutine that awaits this one, from when this one first suspends.
  std::coroutine_handle<> parent;
  bool outermost = false;
  std::exception_ptr exception;

  struct Ending {
    bool await_ready() noexcept { return false; }
    template <class Promise>
    std::coroutine_handle<> await_suspend(std::coroutine_handle<Promise> self) noexcept {
      const TaskPromiseBase& promise = self.promise();
      if (promise.parent) return promise.parent;
      if (promise.outermost) promise.context->onTaskEnded();
      return std::noop_coroutine();
    }
    void await_resume() noexcept {}
  };

  Ending final_suspend() noexcept { return {}; }
  void unhandled_exception() noexcept { exception = std::current_exception(); }
};

template <class T>
class TaskPromise : public TaskPromiseBase {
 public:
  Task<T> get_return_object();
  void return_value(T value) {
    if constexpr (kInFrame) {
      value_.emplace(std::move(value));
    } else {
      value_ = std::make_unique<T>(std::move(value));
    }
  }
  T take() {
    if (exception) std::rethrow_exception(exception);
    return std::move(*value_);
  }

 private:
  // TaskFrame needs a promise that has no padding before it.
  static constexpr bool kInFrame = alignof(T) <= alignof(TaskFrame);
  std::conditional_t<kInFrame, std::optional<T>, std::unique_ptr<T>> value_;
};

template <>
class TaskPromise<void> : public TaskPromiseBase {
 public:
  Task<void> get_return_object();
  void return_void() {}
  void take() {
    if (exception) std::rethrow_exception(exception);
  }
};

/// The context of a coroutine, if it is a Task.
template <class Promise>
Context* contextOf(std::coroutine_handle<Promise> coroutine) {
  if constexpr (std::is_base_of_v<TaskPromiseBase, Promise>) return coroutine.promise().context;
  return nullptr;
}

struct TaskAccess;

}  // namespace detail

/// A coroutine, which starts when it is awaited or given to `Node::start`. Awaiting it gives its value or
/// rethrows its exception. It shares the deadline and cancellation of the task that awaits it.
template <class T>
class [[nodiscard]] Task {
 public:
  using promise_type = detail::TaskPromise<T>;

  /// A task that has nothing to do, so that a handler that never waits need not be a coroutine: `return {};`.
  Task() requires std::is_void_v<T>
  = default;
  Task(Task&& other) noexcept : coroutine_(std::exchange(other.coroutine_, {})) {}
  Task& operator=(Task other) noexcept {
    std::swap(coroutine_, other.coroutine_);
    return *this;
  }
  ~Task() {
    if (coroutine_) coroutine_.destroy();
  }

  auto operator co_await() && { return Awaiter{coroutine_}; }

 private:
  friend promise_type;
  friend struct detail::TaskAccess;
  using Handle = std::coroutine_handle<promise_type>;

  struct Awaiter {
    Handle child;
    bool await_ready() const { return !child; }
    // A plain call, not a symmetric transfer: without optimisation that would use stack for every await.
    template <class Promise>
    bool await_suspend(std::coroutine_handle<Promise> parent) const {
      child.promise().context = detail::contextOf(parent);
      child.resume();
      if (child.done()) return false;
      child.promise().parent = parent;
      return true;
    }
    T await_resume() const {
      if (child) return child.promise().take();
      if constexpr (!std::is_void_v<T>) detail::raiseMisuse("the task has been moved from");
    }
  };

  explicit Task(Handle coroutine) : coroutine_(coroutine) {}

  Handle coroutine_;
};

namespace detail {

template <class T>
Task<T> TaskPromise<T>::get_return_object() {
  return Task<T>(std::coroutine_handle<TaskPromise>::from_promise(*this));
}

inline Task<void> TaskPromise<void>::get_return_object() {
  return Task<void>(std::coroutine_handle<TaskPromise>::from_promise(*this));
}

struct TaskAccess {
  /// Runs an outermost task until it first suspends. Returns true if it ended instead; otherwise the context
  /// hears of the end.
  template <class T>
  static bool start(Task<T>& task, Context& context) {
    if (!task.coroutine_) [[likely]]
      return true;
    task.coroutine_.promise().context = &context;
    task.coroutine_.resume();
    task.coroutine_.promise().outermost = true;
    return task.coroutine_.done();
  }

  template <class T>
  static bool ended(const Task<T>& task) {
    return !task.coroutine_ || task.coroutine_.done();
  }

  /// The value of a task that has ended, or its exception. The task is destroyed.
  template <class T>
  static T take(Task<T> task) {
    return typename Task<T>::Awaiter{task.coroutine_}.await_resume();
  }
};

}  // namespace detail
}  // namespace errand
