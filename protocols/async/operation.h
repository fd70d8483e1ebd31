#pragma once

#include <errand/protocols/async/scheduler.h>

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

namespace errand::detail {

/// Runs, from its scheduler's queue, when an operation is done.
class Waiter : public Job {
 public:
  /// Puts it in that queue.
  void wake();

  Scheduler* scheduler = nullptr;

 protected:
  ~Waiter() = default;
};

/// Something asynchronous that is done exactly once. It is listed in the context that it belongs to until
/// then.
class Operation : public Counted, public Listed<Operation> {
 public:
  /// With no scheduler, it must be finished before anybody sees it.
  explicit Operation(Scheduler* scheduler) : scheduler_(scheduler) {}

  Scheduler* scheduler() const { return scheduler_.get(); }
  bool done() const { return done_; }
  const Status& status() const { return status_; }

  /// Brings it to an end, at once or soon. It may be called again, and with more urgency.
  virtual void cancel(const Error& why, Urgency /*urgency*/) { finish(why); }
  /// As `cancel`, but it comes from the context, which independent parts do not share.
  void onContextCancelled(const Error& why);
  /// The context that holds its parts, if it has any.
  virtual InnerContext* innerContext() { return nullptr; }
  /// Whether it is the call that `token` marks.
  virtual bool waitsFor(uint64_t /*token*/) const { return false; }
  /// For the list of calls in flight: what it is, and the operations that it consists of.
  virtual std::string_view label() const { return "a promise"; }
  virtual void appendParts(std::vector<const Operation*>& /*parts*/) const {}
  /// Where a ValueOperation keeps its value.
  virtual void* valueSlot() { return nullptr; }

  /// If not, any value that it brings is in a ValueOperation.
  bool isCall() const { return isCall_; }
  bool belongsTo(const Context* context) const { return linked() && context_ == context; }
  bool belongsToRoot() const { return belongsTo(&scheduler_->root()); }

  /// Whether it stays apart from the task that makes it, and from any that awaits it.
  bool independent() const { return independent_; }
  void setIndependent() { independent_ = true; }

  /// Whether it should go on when its own result is dropped. It must then use none of the caller's memory.
  virtual bool wantedByOthers() const { return false; }

  /// These do nothing if it is done.
  void finish(Status status) {
    if (isLikely(!done_)) status_ = std::move(status);
    finish();
  }
  void finish() {
    done_ = true;
    unlink();
    if (Waiter* waiter = std::exchange(waiter_, nullptr)) waiter->wake();
  }
  /// One at a time, and only while it is not done. Null removes it.
  void setWaiter(Waiter* waiter) {
    if (waiter != nullptr && waiter_ != nullptr) raiseMisuse("two are waiting for one result");
    waiter_ = waiter;
  }
  void askToCancel();
  /// Nobody wants the result but a coroutine that already awaits it. When this returns, the caller's memory
  /// is no longer in use.
  void abandon();

 protected:
  void markAsCall() { isCall_ = true; }
  /// For `dispose` of a type that `makeOperation` made.
  template <class Self>
  static void destroy(Self* self) {
    const Rc<Scheduler> scheduler = static_cast<Operation*>(self)->scheduler_;
    if (!scheduler) return delete self;
    if (!scheduler->inForkedChild()) scheduler->destroy(self);
  }
  /// For using again one that has succeeded.
  void renew() { done_ = independent_ = false; }

 private:
  friend class Context;

  Rc<Scheduler> scheduler_;
  Waiter* waiter_ = nullptr;
  Context* context_ = nullptr;  // Valid while it is linked.
  bool done_ = false;
  bool independent_ = false;
  bool isCall_ = false;
  Status status_;
};

inline void Context::adoptNew(Operation& operation) {
  operations_.pushBack(operation);
  operation.context_ = this;
}

/// An operation whose success brings a T.
template <class T, class Base = Operation>
class ValueOperation : public Base {
 public:
  using Base::Base;
  void succeed(T value) {
    if (this->done()) return;
    value_.emplace(std::move(value));
    this->finish();
  }
  /// For one that knows its value before it knows whether it succeeds.
  void setValue(T value) { value_.emplace(std::move(value)); }
  T takeValue() { return std::move(*value_); }

 private:
  void* valueSlot() final { return std::addressof(*value_); }

  std::optional<T> value_;
};

template <class Base>
class ValueOperation<void, Base> : public Base {
 public:
  using Base::Base;
  void succeed() { this->finish(); }
};

/// Makes an `Op(scheduler, args...)` in the scheduler's pool.
template <class Op, class... Args>
Rc<Op> makeOperation(Scheduler* scheduler, Args&&... args) {
  struct Made final : Op {
    explicit Made(Scheduler* owner, Args&&... rest) : Op(owner, std::forward<Args>(rest)...) {}
    [[gnu::flatten]] void dispose() override { Operation::destroy(this); }
  };
  if (scheduler == nullptr) return Rc<Op>(new Made(nullptr, std::forward<Args>(args)...));
  return Rc<Op>(scheduler->make<Made>(scheduler, std::forward<Args>(args)...));
}

/// An operation that ends after `duration`, in the context of the code that is running.
Rc<Operation> makeSleep(Scheduler& scheduler, Duration duration);
/// Cancels `operation` as DeadlineExceeded after `limit`, unless the result is dropped first.
Rc<Counted> makeTimeLimit(Operation& operation, Duration limit);

/// Turns an operation that has succeeded into what its user sees.
template <class T>
struct ResultOf {
  static Result<T> take(Rc<Operation> operation) {
    if constexpr (std::is_void_v<T>) {
      return {};
    } else {
      return std::move(*static_cast<T*>(operation->valueSlot()));
    }
  }
};

}  // namespace errand::detail
