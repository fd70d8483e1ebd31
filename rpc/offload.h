#pragma once

#include <errand/rpc/node.h>

#include <functional>
#include <memory>

namespace errand {

/// The host's way to have a function called on one of its own threads.
using Executor = std::function<void(std::function<void()>)>;

namespace detail {

/// The part of an operation that lends work to another thread. That thread calls only `execute`, and the
/// operation does not end while it may.
class Offloaded : public Listed<Offloaded> {
 public:
  void start(const Executor& executor);
  void withdraw(const Error& why, Urgency urgency);

 protected:
  explicit Offloaded(Operation& operation) : operation_(operation) {}
  ~Offloaded() = default;

 private:
  struct Handoff;
  class Submission;

  virtual void execute() = 0;
  /// On the node's thread, since the work may hold handles of the node's.
  virtual void end(Status status) = 0;
  void conclude(Status status);

  Operation& operation_;
  std::shared_ptr<Handoff> handoff_;
  Status cancellation_;
};

template <class Work, class T = std::invoke_result_t<Work&>>
class OffloadedWork : public ValueOperation<T>, public Offloaded {
 public:
  OffloadedWork(Scheduler* scheduler, Work work)
      : ValueOperation<T>(scheduler), Offloaded(static_cast<Operation&>(*this)), work_(std::move(work)) {}

  void cancel(const Error& why, Urgency urgency) override { withdraw(why, urgency); }
  std::string_view label() const override { return "offloaded work"; }

 private:
  void execute() override {
    if constexpr (std::is_void_v<T>) {
      (*work_)();
    } else {
      value_.emplace((*work_)());
    }
  }

  void end(Status status) override {
    if constexpr (!std::is_void_v<T>) {
      if (status) this->succeed(std::move(*value_));
    }
    this->finish(std::move(status));
    work_.reset();
  }

  std::optional<Work> work_;
  std::optional<std::conditional_t<std::is_void_v<T>, bool, T>> value_;
};

}  // namespace detail

/// Threads for `offload`, which start as they are needed. Any number of nodes may share it. Work that finds
/// `maxQueued` others waiting fails as Overloaded.
class ThreadPool : detail::Immovable {
 public:
  explicit ThreadPool(size_t maxThreads, size_t maxQueued = 1024);
  /// Waits for the work that has started, and fails the rest.
  ~ThreadPool();

  /// Valid while both exist. For a simulated node it runs the work in that node's loop, and starts no thread.
  Executor executorFor(Node& node);

 private:
  struct State;
  const std::unique_ptr<State> state_;
};

/// Has `executor` run `work()`, and gives what that returns, or what it throws as an error. If the executor
/// throws, or drops the function without calling it, the result is an error too.
///
/// Work that is cancelled before it starts never does. Work that has started is waited for, so it may use the
/// caller's memory: the result comes when it ends, and dropping the result or destroying the node blocks
/// until then. Keep the result in a variable and await that, since g++ 12 miscompiles a capturing lambda
/// within `co_await`.
template <class Work>
Pending<std::invoke_result_t<Work&>> offload(Node& node, const Executor& executor, Work work) {
  const auto operation =
      detail::makeOperation<detail::OffloadedWork<Work>>(&detail::schedulerOf(node), std::move(work));
  operation->start(executor);
  return Pending<std::invoke_result_t<Work&>>(*operation);
}

template <class Work>
Pending<std::invoke_result_t<Work&>> offload(Node& node, ThreadPool& pool, Work work) {
  return offload(node, pool.executorFor(node), std::move(work));
}

}  // namespace errand
