#pragma once

#include <errand/protocols/async/scheduler.h>

#include <vector>

namespace errand::detail {

/// Runs, from its scheduler's queue, when an operation is done.
class Waiter : public Job {
 public:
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
  virtual void onContextCancelled(const Error& why) { cancel(why, Urgency::Agreed); }
  virtual bool waitsFor(uint64_t /*token*/) const { return false; }
  /// For the list of calls in flight: what it is, and the operations that it consists of.
  virtual std::string_view label() const { return "a promise"; }
  virtual void appendParts(std::vector<const Operation*>& /*parts*/) const {}
  /// `context` has adopted it, and lasts until it cancels this or another adopts it.
  virtual void onAdopted(Context* /*context*/) {}

  /// If not, any value that it brings is in a ValueOperation.
  bool isCall() const { return isCall_; }
  bool belongsToRoot() const { return adoptedByRoot_ && linked(); }

  /// Whether it stays apart from the task that makes it, and from any that awaits it.
  bool independent() const { return independent_; }
  void setIndependent() { independent_ = true; }

  /// Whether it should go on when its own result is dropped. It must then use none of the caller's memory.
  virtual bool wantedByOthers() const { return false; }

  /// Does nothing if it is done.
  void finish(Status status = {}) {
    if (isUnlikely(std::exchange(done_, true))) return;
    status_ = std::move(status);
    unlink();
    if (Waiter* waiter = std::exchange(waiter_, nullptr)) waiter->scheduler->loop().post(*waiter);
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
  void prefetchWaiter() const { prefetch<64>(waiter_); }

 protected:
  void markAsCall() { isCall_ = true; }
  /// For `dispose` of a type that `makeOperation` made.
  template <class Self>
  static void destroy(Self* self) {
    const Rc<Scheduler> scheduler = static_cast<Operation*>(self)->scheduler_;
    if (!scheduler) return delete self;
    // A child must leave the parent's connections alone.
    if (!scheduler->inForkedChild()) scheduler->loop().blocks().destroy(self);
  }
  /// For using again one that has succeeded. In between it has no scheduler.
  Rc<Scheduler> retire() { return std::move(scheduler_); }
  void renew(Scheduler& scheduler) {
    std::construct_at(&scheduler_, &scheduler);
    done_ = independent_ = false;
  }

 private:
  friend class Context;

  Rc<Scheduler> scheduler_;
  Waiter* waiter_ = nullptr;
  bool done_ = false;
  bool adoptedByRoot_ = false;
  bool independent_ = false;
  bool isCall_ = false;
  Status status_;
};

inline void Context::adoptNew(Operation& operation) {
  operations_.pushBack(operation);
  operation.adoptedByRoot_ = this == &scheduler_.root();
}

/// An operation whose success brings a T.
template <class T>
class ValueOperation : public Operation {
 public:
  using Operation::Operation;
  void succeed(T value) {
    if (done()) return;
    value_.emplace(std::move(value));
    finish();
  }
  T takeValue() { return std::move(*value_); }

 private:
  std::optional<T> value_;
};

template <>
class ValueOperation<void> : public Operation {
 public:
  using Operation::Operation;
  void succeed() { finish(); }
};

/// Makes an `Op(scheduler, args...)` in the scheduler's pool.
template <class Op, class... Args>
Rc<Op> makeOperation(Scheduler* scheduler, Args&&... args) {
  struct Made final : Op {
    explicit Made(Scheduler* owner, Args&&... rest) : Op(owner, std::forward<Args>(rest)...) {}
    void dispose() override { Operation::destroy(this); }
  };
  if (scheduler == nullptr) return Rc<Op>(new Made(nullptr, std::forward<Args>(args)...));
  return Rc<Op>(scheduler->loop().blocks().make<Made>(scheduler, std::forward<Args>(args)...));
}

/// Turns an operation that has succeeded into what its user sees.
template <class T>
struct ResultOf {
  static Result<T> take(Rc<Operation> operation) {
    if constexpr (std::is_void_v<T>) {
      return {};
    } else {
      return static_cast<ValueOperation<T>&>(*operation).takeValue();
    }
  }
};

}  // namespace errand::detail
