// How tasks start, hand over to each other and are destroyed. However deep they nest, the stack does not
// grow.
#pragma once

#include <errand/protocols/async/scheduler.h>
#include <errand/protocols/async/task_frame.h>

#include <coroutine>
#include <exception>

namespace errand::detail {

class NestedAwait;

class TaskPromiseBase : public TaskFrame {
 public:
  /// Frames come from the running node's pool, if there is one.
  static void* operator new(size_t sizeBytes) {  // NOLINT(misc-new-delete-overloads): the sized form follows.
    Scheduler* scheduler = running.scheduler;
    return isLikely(scheduler != nullptr) ? scheduler->allocate(sizeBytes) : allocateUnpooled(sizeBytes);
  }
  static void operator delete(void* frame, size_t sizeBytes) {
    Scheduler* scheduler = running.scheduler;
    isLikely(scheduler != nullptr) ? scheduler->deallocate(frame, sizeBytes) : deallocateUnpooled(frame);
  }

  struct Ending : std::suspend_always {
    template <class Promise>
    void await_suspend(std::coroutine_handle<Promise> self) noexcept {
      TaskPromiseBase& promise = self.promise();
      if (promise.reportsEnd) promise.reportEnd();
    }
  };
  Ending final_suspend() noexcept { return {}; }
  void unhandled_exception() noexcept { exception = std::current_exception(); }

  std::coroutine_handle<> handle() { return std::coroutine_handle<TaskPromiseBase>::from_promise(*this); }
  /// Destroys a task that nobody awaits.
  void drop() noexcept;

  Context* context = nullptr;
  std::exception_ptr exception;
  /// Set once whoever started it no longer looks for its end. It then tells its awaiter, or else its context.
  bool reportsEnd = false;

 private:
  friend class NestedAwait;

  static void* allocateUnpooled(size_t sizeBytes);
  static void deallocateUnpooled(void* frame) noexcept;
  void reportEnd() noexcept;

  NestedAwait* awaitedBy_ = nullptr;
  NestedAwait* awaiting_ = nullptr;
  TaskPromiseBase* nextDropped_;  // Set by `drop`.
};

/// The promise of a coroutine, if it is a Task.
template <class Promise>
TaskPromiseBase* taskOf(std::coroutine_handle<Promise> coroutine) {
  if constexpr (std::is_base_of_v<TaskPromiseBase, Promise>) return &coroutine.promise();
  return nullptr;
}

/// One `co_await` of a task, which it owns. It lies in the frame of the coroutine that awaits.
class NestedAwait : Immovable {
 public:
  bool await_ready() const { return child_ == nullptr; }
  template <class Promise>
  bool await_suspend(std::coroutine_handle<Promise> parent) {
    return start(parent, taskOf(parent));
  }

 protected:
  explicit NestedAwait(TaskPromiseBase* child) : child_(child) {}
  ~NestedAwait();

  TaskPromiseBase* child_;

 private:
  friend class TaskPromiseBase;
  /// False if the child has ended already.
  bool start(std::coroutine_handle<> parent, TaskPromiseBase* parentTask) noexcept;

  std::coroutine_handle<> parent_;
  TaskPromiseBase* parentTask_ = nullptr;  // Null if the parent is another library's coroutine.
};

}  // namespace errand::detail
