#pragma once

#include <errand/protocols/messaging/flight.h>

namespace errand {

namespace detail {
template <class T, class Callback>
class FutureCallback;
}  // namespace detail

/// The result of a messaging operation, here already or on its way. Take it once: `wait`, `result` or `then`.
/// An operation that finishes at once is `ready` at once, and leaves no request object behind.
///
/// Dropping it cancels the operation, and by the time that returns, no memory that was lent to the operation
/// is in use. Over RDMA that can cost the connection, which `cancel()` and then taking the result does not.
template <class T = void>
class [[nodiscard]] Future {
 public:
  Future() = default;
  Future(detail::Home& home, detail::Stored<T>&& value) : home_(&home), value_(std::move(value)) {}
  explicit Future(detail::ValueFlight<T>& flight) : home_(&flight.home()), flight_(&flight) {}
  Future(Future&&) noexcept = default;
  Future& operator=(Future&& other) noexcept {
    const Future old = std::move(*this);
    home_ = std::move(other.home_);
    flight_ = std::move(other.flight_);
    value_ = std::move(other.value_);
    return *this;
  }
  ~Future() {
    if (flight_ && !flight_->done()) flight_->abandon();
  }

  /// False once the result has been taken, or handed to `then`.
  bool valid() const { return static_cast<bool>(home_); }
  /// Whether the result is here, and so whether the operation's memory is the caller's again.
  bool ready() const { return flight_ ? flight_->done() : valid(); }

  /// Asks the operation to end as Cancelled. It may still end as it would have.
  void cancel() {
    if (flight_) flight_->askToCancel();
  }
  /// Ends the operation as DeadlineExceeded unless it is ready within `limit` from now.
  Future& timeout(SaturatingDuration limit) & {
    if (flight_) flight_->expireAfter(limit);
    return *this;
  }
  Future timeout(SaturatingDuration limit) && { return std::move(timeout(limit)); }

  /// Only once it is ready.
  Result<T> result() {
    if (!ready()) [[unlikely]]
      detail::raiseMisuse(valid() ? "this result is not ready" : kTaken);
    const auto home = std::move(home_);
    const auto flight = std::move(flight_);
    if (flight && !flight->status()) return flight->status().error();
    if constexpr (std::is_void_v<T>) {
      return {};
    } else {
      return std::move(flight ? *flight->value : *value_);
    }
  }

  /// Runs the worker until the result is here, and sends off what is buffered. Inside a handler or a
  /// callback, waiting for a result that is not ready cancels the operation and gives Deadlock.
  Result<T> wait() {
    if (Status status = checkedHome().waitFor(flight_.get()); !status) [[unlikely]] {
      *this = {};
      return status.error();
    }
    return result();
  }

  /// Calls `callback(Result<T>)` exactly once, from the worker's loop, or at once if the worker has gone. The
  /// operation no longer depends on this object.
  template <class Callback>
  void then(Callback callback) {
    detail::Home& home = checkedHome();
    if (home.finished()) [[unlikely]] {
      callback(result());
      return;
    }
    detail::Flight* waitedFor = ready() ? nullptr : flight_.get();
    auto* job = home.loop().blocks().make<detail::FutureCallback<T, Callback>>(home, std::move(*this),
                                                                               std::move(callback));
    if (waitedFor == nullptr) return home.loop().post(*job);
    waitedFor->setWaiter(*job);
  }

 private:
  static constexpr const char* kTaken = "this result has been taken already";

  detail::Home& checkedHome() const {
    if (!home_) [[unlikely]]
      detail::raiseMisuse(kTaken);
    return *home_;
  }

  detail::Rc<detail::Home> home_;
  // It lies between the pointers so that no move reads both with one load, which would wait for their stores.
  std::optional<detail::Stored<T>> value_;
  detail::Rc<detail::ValueFlight<T>> flight_;  // Null if it finished at once.
};

namespace detail {

template <class T, class Callback>
class FutureCallback final : public Job {
 public:
  FutureCallback(Home& home, Future<T> future, Callback callback)
      : home_(home), future_(std::move(future)), callback_(std::move(callback)) {}

 private:
  void run() override {
    home_.guarded([this] { callback_(future_.result()); });
    home_.loop().blocks().destroy(this);
  }

  Home& home_;
  Future<T> future_;
  Callback callback_;
};

/// An operation that has failed at once.
template <class T>
Future<T> failedFuture(Home& home, const Error& error) {
  const auto flight = makeFlight<ValueFlight<T>>(home);
  flight->finish(error);
  return Future<T>(*flight);
}

}  // namespace detail
}  // namespace errand
