#pragma once

#include <errand/protocols/async/task_promise.h>

#include <coroutine>
#include <exception>
#include <memory>
#include <optional>

namespace errand {

template <class T = void>
class Task;

namespace detail {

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

struct TaskAccess;

}  // namespace detail

/// A coroutine, which starts when it is awaited or given to `start` of a node or worker. Awaiting it gives
/// its value or rethrows its exception. It shares the deadline and cancellation of the task that awaits it.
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
    if (coroutine_) coroutine_.promise().drop();
  }

  auto operator co_await() && { return Awaiter(std::exchange(coroutine_, {})); }

 private:
  friend promise_type;
  friend struct detail::TaskAccess;
  using Handle = std::coroutine_handle<promise_type>;

  class Awaiter final : public detail::NestedAwait {
   public:
    explicit Awaiter(Handle child) : NestedAwait(child ? &child.promise() : nullptr) {}
    T await_resume() const {
      if (child_ != nullptr) return static_cast<promise_type*>(child_)->take();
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
    if (!task.coroutine_) return true;
    task.coroutine_.promise().context = &context;
    task.coroutine_.resume();
    if (task.coroutine_.done()) return true;
    task.coroutine_.promise().reportsEnd = true;
    return false;
  }

  template <class T>
  static bool ended(const Task<T>& task) {
    return !task.coroutine_ || task.coroutine_.done();
  }

  /// The value of a task that has ended, or its exception. The task is destroyed.
  template <class T>
  static T take(Task<T>&& task) {
    if (!task.coroutine_) {
      if constexpr (std::is_void_v<T>) return;
      raiseMisuse("the task has been moved from");
    }
    struct Frame {
      typename Task<T>::Handle handle;
      ~Frame() { handle.destroy(); }
    } const frame{std::exchange(task.coroutine_, {})};
    return frame.handle.promise().take();
  }
};

}  // namespace detail
}  // namespace errand
