#pragma once

#include <errand/rpc/actor.h>
#include <errand/rpc/async/started_task.h>
#include <errand/transport/base/transport_info.h>
#include <errand/transport/memory/registration.h>

#include <vector>

namespace errand {

namespace detail {
class Environment;
class NodeCore;
Scheduler& schedulerOf(Node& node);
}  // namespace detail

/// What a node holds at this moment. All but the first three are 0 when it is at rest. Later releases add
/// fields.
struct Gauges {
  uint64_t connections = 0;
  uint64_t actors = 0;
  uint64_t bufferBytes = 0;    ///< In Buffers of 16 KiB and more, whoever holds them.
  uint64_t queuedCalls = 0;    ///< Waiting here for a connection or a window.
  uint64_t outgoingCalls = 0;  ///< Sent and not answered, cancelled ones too.
  uint64_t incomingCalls = 0;  ///< In a mailbox, running, or with a reply on its way.
  uint64_t openTransfers = 0;  ///< Large parts announced to this node and not yet fetched or declined.
};

/// A home for actors, and the caller of others. It starts no thread, and it and all that comes from it belong
/// to one thread at a time. Setting up throws an Exception on bad input; calls return their errors.
class Node : detail::Immovable {
 public:
  Node() : Node(Options()) {}
  explicit Node(const Options& options);
  Node(const Options& options, std::unique_ptr<detail::Environment> environment);
  /// Ends every call, runs the callbacks and handlers that this wakes, and destroys the actors. From inside
  /// one of its own callbacks, that happens when the turn ends. For a gentler end, `drain` first.
  ~Node();

  /// Makes an actor of a class that derives from a generated `FooActor`.
  template <class T, class... Args>
  Local<T> spawn(Args&&... args) {
    auto actor = std::make_unique<T>(std::forward<Args>(args)...);
    T& object = *actor;
    constexpr bool kReentrant = requires { requires T::kReentrant; };
    return Local<T>(adopt(std::move(actor), kReentrant), object);
  }
  /// Lets other nodes call it as `ADDRESS/name`. A name is 1 to 255 letters, digits and `_-.:@`.
  void publish(std::string_view name, const AnyLocal& actor);
  void unpublish(std::string_view name);

  /// `host:port`, `[v6]:port`, `*:port` or `unix:PATH`. Returns the address, with the real port if that was
  /// 0.
  std::string listen(std::string_view address);

  /// Replaces the TLS credentials for the connections to come, and leaves those that are open. If it fails,
  /// nothing has changed. `setCredentials(options().tls)` reads the same files again.
  Status setCredentials(const Credentials& credentials);

  /// A reference to `ADDRESS/name`, usable at once: calls queue while it connects. After a connection is
  /// lost, the next call makes another.
  template <class Interface>
  Ref<Interface> connect(std::string_view reference) {
    return connectAny(reference).as<Interface>();
  }

  /// Runs a coroutine from the run queue. Cancelling or dropping the result cancels its awaits, but one that
  /// has started runs on to its end.
  template <class T>
  Pending<T> start(Task<T> task) {
    const auto started =
        detail::makeOperation<detail::StartedTask<T>>(&detail::schedulerOf(*this), std::move(task));
    started->start();
    return Pending<T>(*started);
  }
  Pending<void> sleep(Duration duration);

  /// Memory for bulk fields, with unspecified contents.
  Result<Buffer> allocate(size_t sizeBytes);
  /// Keeps the application's own memory registered with RDMA devices, as Buffers are. Fails if it overlaps a
  /// Buffer or another registration. Harmless without RDMA.
  Result<Registration> registerMemory(Bytes bytes);

  /// Stops listening, refuses new calls as not delivered, lets those under way in both directions finish, and
  /// closes the connections. Whatever remains after `timeout` is cut off, and the result says so.
  Pending<void> drain(Duration timeout = std::chrono::seconds(30));

  /// Runs the node until `stop`, waiting as `Options::waiting` says.
  void run();
  /// Makes the current or the next `run` return. Safe from any thread and from a signal handler.
  void stop();

  /// For a loop that has no driver: call `progress` when `descriptor` is readable, and before each sleep call
  /// `arm`. If that returns false, there is more to do first. `progress` does bounded work, and says if it
  /// did any.
  int descriptor() const;
  bool arm();
  bool progress();

  /// With the environment applied.
  const Options& options() const;
  const Counters& counters() const;
  Gauges gauges() const;
  std::vector<ConnectionInfo> connections() const;
  std::vector<TransportInfo> transports() const;

 private:
  friend class detail::NodeCore;
  friend detail::Scheduler& detail::schedulerOf(Node& node);

  /// The one that actors see, which lasts as long as they do.
  explicit Node(detail::NodeCore& core) : core_(core) {}
  detail::ActorCell& adopt(std::unique_ptr<Actor> actor, bool reentrant);
  AnyRef connectAny(std::string_view reference);

  detail::NodeCore& core_;
  bool owner_ = false;
};

}  // namespace errand
