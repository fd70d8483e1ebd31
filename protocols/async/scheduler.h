// What tasks and pending results need of their node or worker. Users compile this, so it only names the loop.
#pragma once

#include <errand/transport/base/counted.h>
#include <errand/transport/base/error.h>
#include <errand/transport/base/job.h>
#include <errand/transport/memory/mapping.h>

#include <new>

namespace errand {
struct TraceContext;
}  // namespace errand

namespace errand::detail {

class ActorScope;
class Context;
class Loop;
class Operation;
class Scheduler;

/// Whose code this thread is running. Set only while a node runs user code, so nothing outlives a turn.
struct [[gnu::visibility("default")]] Running {
  Scheduler* scheduler = nullptr;
  Context* context = nullptr;
  /// For a callback, which has no context to ask.
  ActorScope* scope = nullptr;
};
// A program that hides its symbols must still share this one with a shared library.
[[gnu::visibility("default")]] inline constinit thread_local Running running;

class RunningScope : Immovable {
 public:
  RunningScope(Scheduler* scheduler, Context* context, ActorScope* scope = nullptr)
      : outer_(std::exchange(running, {scheduler, context, scope})) {}
  ~RunningScope() { running = outer_; }

 private:
  Running outer_;
};

/// What a handler passes on to the calls that it makes, also through its tasks.
struct Inheritance {
  TimePoint deadline = kNever;
  /// The tokens of the calls that led to it and that hold serial actors, 8 bytes each.
  Bytes chain;
  /// Null outside a trace.
  const TraceContext* trace = nullptr;
  bool holdsActor = false;
};

/// A handler or a task, as the operations that it starts see it: they inherit its deadline and cancellation.
class Context : Immovable {
 public:
  explicit Context(Scheduler& scheduler, const Inheritance* inheritance = nullptr)
      : scheduler_(scheduler), inheritance_(inheritance) {}

  Scheduler& scheduler() const { return scheduler_; }
  /// The reason, once it has been cancelled.
  const Status& cancellation() const { return cancellation_; }
  [[gnu::cold, gnu::noinline]] void cancel(const Error& why);
  /// Ties an operation that is not done to this context, and cancels it if this is cancelled already.
  void adopt(Operation& operation);
  /// The same for one that is in no context and has no inner context, while this is not cancelled.
  inline void adoptNew(Operation& operation);
  /// Whether one of its operations, at any depth, is the call that `token` marks.
  bool waitsFor(uint64_t token) const;
  const List<Operation>& operations() const { return operations_; }

  /// Of the handler whose work it is, or null.
  const Inheritance* inheritance() const { return inheritance_; }
  /// Of the actor whose code it is, or null.
  virtual ActorScope* actorScope() const { return nullptr; }
  /// Its outermost coroutine has ended, and may be destroyed within this call.
  virtual void onTaskEnded() {}

 protected:
  ~Context() = default;
  void setInheritance(const Inheritance* inheritance) { inheritance_ = inheritance; }
  /// Hands the operations that outlive it to the node.
  void close() {
    if (running.context == this) running.context = nullptr;
    if (!operations_.empty()) [[unlikely]]
      disown();
  }

 private:
  friend class InnerContext;

  [[gnu::noinline]] void disown();
  template <class Visit>
  bool walk(Visit visit) const;
  bool liesWithin(const Operation& operation) const;
  /// The operation that it is the inner context of, or null.
  virtual const Operation* enclosingOperation() const { return nullptr; }

  Scheduler& scheduler_;
  List<Operation> operations_;
  Status cancellation_;
  const Inheritance* inheritance_;
};

/// The context inside a started task or a `whenAll`. Contexts and operations thus form trees, as deep as the
/// user's data, so nothing walks them by recursion.
class InnerContext : public Context {
 public:
  InnerContext(Scheduler& scheduler, Operation& owner) : Context(scheduler), owner_(owner) {}

  /// Cancels it, and stops inheriting, since its owner may now outlive the handler.
  void cancelAndDetach(const Error& why);

 protected:
  ~InnerContext() = default;

 private:
  friend class Context;
  const Operation* enclosingOperation() const final { return &owner_; }
  void inherit(const Inheritance* inheritance);

  Operation& owner_;
};

/// The part of a node or worker that runs user code. Whatever refers to one keeps this alive, so handles may
/// be dropped in any order.
class Scheduler : public Counted {
 public:
  Loop& loop() const { return loop_; }
  /// The context of whatever belongs to no task. It is cancelled when the node goes.
  Context& root() { return root_; }
  /// The context of the code that is running, if that is this node's.
  Context& current() {
    return running.scheduler == this && running.context != nullptr ? *running.context : root_;
  }
  /// The scope of the actor whose code is running, if that is one of this node's.
  ActorScope* currentScope() const {
    if (running.scheduler != this) return nullptr;
    return running.context != nullptr ? running.context->actorScope() : running.scope;
  }

  /// True once the node has gone, and nothing more will be taken from the run queue.
  bool finished() const { return finished_; }
  /// A child must leave the parent's connections alone.
  bool inForkedChild() const { return mark_.inForkedChild(); }

  /// Why a result that was dropped ends. Made once, since most one-way sends drop theirs.
  const Error& dropped() const { return dropped_; }

  /// Puts a job in the run queue.
  void post(Job& job);
  /// Runs the loop until `operation` is done. Fails if called from the loop.
  virtual Status waitFor(const Operation& operation) = 0;

  /// Blocks from the loop's pool.
  [[gnu::returns_nonnull]] void* allocate(size_t sizeBytes);
  void deallocate(void* block, size_t sizeBytes) noexcept;
  template <class T, class... Args>
  T* make(Args&&... args) {
    static_assert(alignof(T) <= __STDCPP_DEFAULT_NEW_ALIGNMENT__,
                  "keep an over-aligned value behind a pointer");
    return ::new (allocate(sizeof(T))) T(std::forward<Args>(args)...);
  }
  template <class T>
  void destroy(T* object) {
    object->~T();
    deallocate(object, sizeof(T));
  }

  /// What the exception that is being handled amounts to. A node knows Cap'n Proto's too.
  virtual Error exceptionAsError() const { return currentExceptionAsError(); }
  /// Counts and logs the exception that is being handled, which escaped from a callback.
  [[gnu::cold]] Error reportEscapedException();
  /// Runs a callback of the user's.
  template <class Code>
  void guarded(const Code& code) {
    const RunningScope scope(this, nullptr);
    try {
      code();
    } catch (...) {
      reportEscapedException();
    }
  }

 protected:
  explicit Scheduler(Loop& loop);

  Loop& loop_;
  bool finished_ = false;

 private:
  const ProcessMark& mark_;
  struct Root final : Context {
    using Context::Context;
  } root_{*this};
  const Error dropped_{ErrorCode::Cancelled, "cancelled", Delivery::Unknown};
};

}  // namespace errand::detail
