// What lies behind a Future.
#pragma once

#include <errand/transport/base/counted.h>
#include <errand/transport/loop.h>

namespace errand::detail {

class Flight;

/// What a Future needs of its worker. Whatever refers to the worker keeps this alive, so handles may be
/// dropped in any order.
class Home : public Counted {
 public:
  Loop& loop() const { return loop_; }
  /// True once the worker has gone, and no more jobs will run.
  bool finished() const { return finished_; }
  /// A child must leave the parent's connections alone.
  bool inForkedChild() const { return loop_.processMark().inForkedChild(); }

  /// Runs the loop until `flight`, if there is one, is done, and flushes.
  virtual Status waitFor(const Flight* flight) = 0;

  /// Runs user code.
  template <class Code>
  void guarded(const Code& code) {
    try {
      code();
    } catch (...) {
      reportEscapedException();
    }
  }
  /// Call while handling an exception from user code.
  Error reportEscapedException();

 protected:
  explicit Home(Loop& loop) : loop_(loop) {}

  Loop& loop_;
  bool finished_ = false;
  uint64_t openFlights_ = 0;

 private:
  friend class Flight;
};

/// An operation that is done exactly once. Until then it must be tracked by a Peer or the WorkerCore, which
/// cancel it when they end.
class Flight : public Counted, public Listed<Flight>, Timer {
 public:
  explicit Flight(Home& home) : home_(&home) { ++home.openFlights_; }

  Home& home() const { return *home_; }
  bool done() const { return done_; }
  const Status& status() const { return status_; }

  /// Brings it to an end, at once or soon, and runs no user code. It may be called again, with more urgency.
  /// After Urgency::Now it must be done, and use none of the caller's memory.
  virtual void cancel(const Error& why, Urgency /*urgency*/) { finish(why); }

  /// Does nothing if it is done. Runs no user code.
  void finish(Status status = {}) {
    if (std::exchange(done_, true)) return;
    status_ = std::move(status);
    --home_->openFlights_;
    Listed<Flight>::unlink();
    stop();
    if (waiter_ != nullptr) home_->loop().post(*waiter_);
  }

  // For Future.
  void setWaiter(Job& waiter) { waiter_ = &waiter; }
  void askToCancel();
  void abandon();
  /// Cancels it as DeadlineExceeded after `limit`, unless an earlier call does so sooner.
  void expireAfter(Duration limit);

 protected:
  template <class Self>
  static void destroy(Self* self) {
    const Rc<Home> home = std::move(static_cast<Flight*>(self)->home_);
    if (!home->inForkedChild()) home->loop().blocks().destroy(self);
  }

 private:
  void run() override;

  Rc<Home> home_;
  Job* waiter_ = nullptr;
  bool done_ = false;
  Status status_;
};

struct Nothing {};
template <class T>
using Stored = std::conditional_t<std::is_void_v<T>, Nothing, T>;

/// A flight whose success brings a T.
template <class T>
class ValueFlight : public Flight {
 public:
  using Flight::Flight;
  /// Unless T is void, this is set before it finishes without an error.
  std::optional<Stored<T>> value;
};

/// Makes an `F(home, args...)` in the worker's pool.
template <class F, class H, class... Args>
Rc<F> makeFlight(H& home, Args&&... args) {
  struct Made final : F {
    explicit Made(H& owner, Args&&... rest) : F(owner, std::forward<Args>(rest)...) {}
    void dispose() override { Flight::destroy(this); }
  };
  return Rc<F>(home.loop().blocks().template make<Made>(home, std::forward<Args>(args)...));
}

}  // namespace errand::detail
