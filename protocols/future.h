#pragma once

#include <errand/protocols/pending.h>

#include <memory>
#include <optional>

namespace errand {

namespace detail {
struct Nothing {};
template <class T>
using Stored = std::conditional_t<std::is_void_v<T>, Nothing, T>;

/// `operation` is null if the result came at once.
Status waitAndFlush(Scheduler& scheduler, const Operation* operation);
void setTimeout(Operation& operation, Duration limit);
}  // namespace detail

/// The result of a messaging operation, here already or on its way. Take it once: `wait`, `result`, `then` or
/// `co_await`. An operation that finishes at once is `ready` at once, and leaves no request object behind.
///
/// Dropping it cancels the operation, and by the time that returns, no memory that was lent to the operation
/// is in use. Over RDMA that can cost the connection, which `cancel()` and then taking the result does not.
template <class T = void>
class [[nodiscard]] Future {
 public:
  Future() = default;
  Future(detail::Scheduler& scheduler, detail::Stored<T>&& value)
      : scheduler_(&scheduler), value_(std::move(value)) {}
  explicit Future(detail::Rc<detail::Operation>&& operation) : pending_(std::move(operation)) {}
  Future(Future&&) noexcept = default;
  [[gnu::always_inline]] ~Future() = default;
  [[gnu::always_inline]] Future& operator=(Future&& other) noexcept {
    const Pending<T> old(std::move(pending_));
    std::construct_at(&pending_, std::move(other.pending_));
    if (other.scheduler_ || scheduler_) value_ = std::move(other.value_);
    scheduler_ = std::move(other.scheduler_);
    return *this;
  }

  /// False once the result has been taken, or handed to `then`.
  bool valid() const { return scheduler_ || pending_.valid(); }
  /// Whether the result is here, and so whether the operation's memory is the caller's again.
  bool ready() const { return scheduler_ || pending_.ready(); }

  /// Asks the operation to end as Cancelled. It may still end as it would have.
  void cancel() { pending_.cancel(); }
  /// Ends the operation as DeadlineExceeded unless it is ready within `limit` from now.
  Future& timeout(SaturatingDuration limit) & {
    if (pending_.valid()) detail::setTimeout(pending_.checked(), limit);
    return *this;
  }
  Future timeout(SaturatingDuration limit) && { return std::move(timeout(limit)); }

  /// Only once it is ready.
  [[gnu::always_inline]] Result<T> result() {
    if (!scheduler_) {
      if (!pending_.checked().done()) [[unlikely]]
        detail::raiseMisuse("this result is not ready");
      return pending_.take();
    }
    const auto scheduler = std::move(scheduler_);
    if constexpr (std::is_void_v<T>) {
      return {};
    } else {
      return std::move(*value_);
    }
  }

  /// Runs the worker until the result is here, and sends off what is buffered. Inside a handler or a
  /// callback, waiting for a result that is not ready cancels the operation and gives Deadlock.
  Result<T> wait() {
    const detail::Operation* operation = scheduler_ ? nullptr : &pending_.checked();
    detail::Scheduler& scheduler = scheduler_ ? *scheduler_ : *operation->scheduler();
    if (Status status = detail::waitAndFlush(scheduler, operation); !status) [[unlikely]] {
      *this = {};
      return status.error();
    }
    return result();
  }

  /// Calls `callback(Result<T>)` exactly once, from the worker's loop, or at once if the worker has gone. The
  /// operation no longer depends on this object. In an actor's code, `Pending::then` says when it ends.
  template <class Callback>
  void then(Callback callback) {
    pending().then(std::move(callback));
  }

  /// Gives the `Result<T>`. The operation shares the deadline and cancellation of the task that awaits it.
  auto operator co_await() { return pending().operator co_await(); }

  /// The same operation, for code that handles calls and messages alike.
  operator Pending<T>() && { return std::move(pending()); }

 private:
  friend struct detail::PendingAccess;

  Pending<T>& pending() {
    if (!scheduler_) return pending_;
    auto operation = detail::makeOperation<detail::ValueOperation<T>>(scheduler_.get());
    if constexpr (!std::is_void_v<T>) operation->setValue(std::move(*value_));
    operation->finish();
    scheduler_.reset();
    return pending_ = Pending<T>(std::move(operation));
  }

  detail::Rc<detail::Scheduler> scheduler_;  // Only while it holds a result that came at once.
  // It lies between the pointers so that no move reads both with one load, which would wait for their stores.
  std::optional<detail::Stored<T>> value_;
  Pending<T> pending_;
};

}  // namespace errand
