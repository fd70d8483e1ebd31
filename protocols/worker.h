#pragma once

#include <errand/protocols/messenger.h>
#include <errand/transport/base/counters.h>
#include <errand/transport/base/options.h>
#include <errand/transport/base/transport_info.h>
#include <errand/transport/memory/registration.h>

#include <vector>

namespace errand {

namespace detail {
class Environment;
class WorkerCore;
}  // namespace detail

/// Sends and receives messages, without RPC. It starts no thread, and it and all that comes from it belong to
/// one thread at a time. Setting up throws an Exception on bad input; operations return their errors.
/// Handlers and callbacks run only from its loop. An exception from one is counted and logged.
class Worker : public Messenger {
 public:
  Worker();
  explicit Worker(const Options& options);
  Worker(const Options& options, std::unique_ptr<detail::Environment> environment);
  /// Aborts every endpoint, ends every operation and runs the `then` callbacks of those. From inside one of
  /// its own callbacks, that happens when the turn ends.
  ~Worker();

  /// `host:port`, `[v6]:port`, `*:port` or `unix:PATH`. Returns the address, with the real port if that was
  /// 0. Beyond loopback and Unix sockets it needs TLS, or `Options::allowPlaintext`.
  std::string listen(std::string_view address);
  /// Replaces the TLS credentials. Endpoints that this worker dialled go on over new streams, and those whose
  /// credentials are withdrawn close. If it fails, nothing has changed.
  Status setCredentials(const Credentials& credentials);
  /// A new connection, usable at once: sends queue while it connects.
  Endpoint connect(std::string_view address);
  /// A new endpoint that receives what it sends.
  Endpoint connectToSelf();

  /// Zeroed memory that peers on this host read with a single copy.
  Result<Buffer> allocate(size_t sizeBytes);
  /// The same without clearing it, so it may hold the data of an earlier message. Write every byte before
  /// sending it.
  Result<Buffer> allocateUninitialized(size_t sizeBytes);
  /// Keeps the application's own memory registered with RDMA devices, as Buffers are. Fails if it overlaps a
  /// Buffer or another registration. Harmless without RDMA.
  Result<Registration> registerMemory(Bytes bytes);

  /// Runs a coroutine from the loop. Cancelling or dropping the result cancels its awaits, but one that has
  /// started runs on to its end.
  template <class T>
  Pending<T> start(Task<T> task) {
    return detail::startOn(scheduler(), std::move(task));
  }
  /// Has the loop run `work`, in the order submitted. Safe from any thread. Work that was accepted always
  /// runs.
  Status submit(std::function<void()> work);

  /// Runs the worker until `stop`, waiting as `Options::waiting` says.
  void run();
  /// Makes the current or the next `run` return. Safe from any thread and from a signal handler.
  void stop();
  /// Runs the worker until `condition`, which is asked between turns. False if the time ran out first.
  bool runUntil(const std::function<bool()>& condition, SaturatingDuration timeout = kForever);

  /// For a loop that has no driver: call `progress` when `descriptor` is readable, and before each sleep call
  /// `arm`. If that returns false, there is more to do first. `progress` does bounded work, and says if it
  /// did any.
  int descriptor() const;
  bool arm();
  bool progress();

  /// With the environment applied, and the current credentials.
  const Options& options() const;
  const Counters& counters() const;
  std::vector<TransportInfo> transports() const;

 private:
  friend class detail::WorkerCore;
  explicit Worker(detail::WorkerCore& core);
  detail::Scheduler& scheduler() const;

  detail::WorkerCore& core_;
};

}  // namespace errand
