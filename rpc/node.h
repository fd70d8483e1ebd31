#pragma once

#include <errand/rpc/actor.h>
#include <errand/rpc/cluster.h>
#include <errand/rpc/health.h>
#include <errand/rpc/interceptor.h>
#include <errand/rpc/poster.h>
#include <errand/rpc/statistics.h>
#include <errand/rpc/tracing.h>
#include <errand/transport/base/options.h>
#include <errand/transport/base/transport_info.h>
#include <errand/transport/memory/registration.h>

#include <vector>

namespace errand {

class NodeMessenger;
namespace detail {
class Environment;
class NodeCore;
Scheduler& schedulerOf(Node& node);
}  // namespace detail

/// Later releases add fields.
struct AdminOptions {
  /// Shows peers and calls in flight even if the port is not on loopback.
  bool showPeers = false;
};

/// A home for actors, and the caller of others. It starts no thread, and it and all that comes from it belong
/// to one thread at a time. Setting up throws an Exception on bad input; calls return their errors.
class Node : detail::Immovable {
 public:
  Node() : Node(Options()) {}
  explicit Node(const Options& options);
  Node(const Options& options, std::unique_ptr<detail::Environment> environment);
  /// Ends every call, runs the callbacks and handlers that this wakes, and destroys the actors. From inside
  /// one of its own callbacks, that happens when the turn ends. For a gentler end, `drain` first. Whatever is
  /// started meanwhile ends as Cancelled at once, so a callback that starts again on that error never lets
  /// this return.
  ~Node();

  /// Makes an actor of a class that derives from a generated `FooActor`.
  template <class T, class... Args>
  Local<T> spawn(Args&&... args) {
    return Local<T>(adopt({instantiate<T>(std::forward<Args>(args)...), kIsReentrant<T>}));
  }
  /// An actor that stops by itself once it is idle and nothing holds it. Its holds are the returned handle,
  /// references on this node, and references that this node has sent to others, until those are dropped or
  /// their connections end. Names, printed references and those passed on to a third node are not.
  template <class T, class... Args>
  Local<T> spawnOwned(Args&&... args) {
    return Local<T>(adopt({instantiate<T>(std::forward<Args>(args)...), kIsReentrant<T>, true}));
  }
  /// The same, with a lease. Without one, a holder that freezes keeps the actor for as long as its connection
  /// lasts.
  template <class T, class... Args>
  Local<T> spawnOwned(Lease lease, Args&&... args) {
    return Local<T>(adopt(
        {instantiate<T>(std::forward<Args>(args)...), kIsReentrant<T>, true, nullptr, {}, lease.silence}));
  }

  /// An actor that is made anew, from copies of `args`, when it crashes. It keeps its names, references and
  /// mailbox. An exception from a handler is a crash, unless it is an errand::Exception or one of Cap'n
  /// Proto's.
  template <class T, class... Args>
  Local<T> supervise(const RestartPolicy& policy, Args... args) {
    const auto make = [args...] { return instantiate<T>(args...); };
    return Local<T>(adopt({make(), kIsReentrant<T>, false, make, policy}));
  }
  /// Lets other nodes call it as `ADDRESS/name`. A name is 1 to 255 letters, digits and `_-.:@`. Those
  /// that start with `errand.` are reserved.
  void publish(std::string_view name, const AnyLocal& actor);
  void unpublish(std::string_view name);

  /// `host:port`, `[v6]:port`, `*:port` or `unix:PATH`. Returns the address, with the real port if that was
  /// 0. Beyond loopback and Unix sockets it needs TLS, or `Options::allowPlaintext`.
  /// `capnp://ADDRESS/name` speaks Cap'n Proto RPC, with that actor as its bootstrap capability.
  std::string listen(std::string_view address);

  /// Sets what `ADDRESS/errand.health` and `/readyz` say. Balanced references avoid a node that is not
  /// Serving, but it refuses no call. It is Serving at first. Whatever is set, it is Draining once `drain`
  /// has been called, and NotServing from when a published actor crashes for good until its name is published
  /// again or unpublished.
  void setHealth(Health health, std::string_view reason = {});
  HealthReport health() const;

  /// Lists this node at `etcd://HOST:PORT[,HOST:PORT]/PREFIX` until it starts to drain, and again after each
  /// outage. The result is that of the first try; dropping it changes nothing. Listen first.
  Pending<void> announce(std::string_view etcd, const AnnounceOptions& options = {});
  /// Serves `/metrics`, `/healthz`, `/readyz` and a page at `/` in plain HTTP, read-only, until the node
  /// goes. In a group it covers every member. The address and the result are as for `listen`.
  std::string serveAdmin(std::string_view address, const AdminOptions& options = {});

  /// Replaces the TLS credentials, in a group for every member. Connections that this node dialled go on over
  /// new streams. One whose credentials are withdrawn refuses new calls, and closes within `graceTime`. If
  /// this fails, nothing has changed. `setCredentials(options().tls)` reads the current files again.
  Status setCredentials(const Credentials& credentials);

  /// The addresses that references to this node carry, in place of those that it listens on.
  void advertise(const std::vector<std::string>& addresses);
  /// Decides whether to dial an address that came in a message. It must not call into the node. Without a
  /// filter, an address from another host may not lead to loopback, a Unix socket or a link-local address;
  /// one that the filter allows may lead anywhere.
  void setDialFilter(std::function<bool(std::string_view address)> allow);

  /// A reference to `ADDRESS/name`, or to what `AnyRef::toString` gave, usable at once: calls queue while it
  /// connects. After a connection is lost, the next call makes another. `etcd://HOST:PORT/PREFIX/name` gives
  /// a balanced reference, and `capnp://ADDRESS` the bootstrap capability of a Cap'n Proto RPC server.
  template <class Interface>
  Ref<Interface> connect(std::string_view reference) {
    return connectAny(reference).as<Interface>();
  }

  /// A reference that spreads calls over the actors of one name on several nodes, skips nodes that are not
  /// serving, and retries calls that were not delivered or whose methods are `$Errand.idempotent`. Its calls
  /// are not ordered. It cannot be printed, sent, monitored or streamed to. With one member, it is a
  /// reference that retries.
  template <class Interface>
  Ref<Interface> balance(std::string_view name, Members members, const BalanceOptions& options = {}) {
    return cluster<Interface>(name, std::move(members), options).ref();
  }
  /// The same, with its members at hand: to set or watch them, and to find and call the owners of a key.
  template <class Interface>
  Cluster<Interface> cluster(std::string_view name, Members members, const BalanceOptions& options = {}) {
    Cluster<Interface> made;
    made.ref_ = balanceAny(name, std::move(members), options);
    return made;
  }

  /// It stays until the node goes.
  void intercept(std::shared_ptr<Interceptor> interceptor);
  /// Gives the calls from now on spans of their own. Null removes it. Traces pass through without one too.
  void setTracer(std::shared_ptr<Tracer> tracer);

  /// Runs a coroutine from the run queue. Cancelling or dropping the result cancels its awaits, but one that
  /// has started runs on to its end.
  template <class T>
  Pending<T> start(Task<T> task) {
    return detail::startOn(detail::schedulerOf(*this), std::move(task));
  }
  Pending<void> sleep(SaturatingDuration duration);
  /// The clock of its deadlines and sleeps, which in a simulation is virtual.
  TimePoint now() const;
  /// The way for other threads to have work run here.
  Poster poster();

  /// Lets the node's connections carry tags, active messages and remote memory. Until the first call of this,
  /// they are refused. Include <errand/rpc/messaging.h>.
  NodeMessenger& messaging();

  /// Zeroed memory for bulk fields.
  Result<Buffer> allocate(size_t sizeBytes);
  /// The same without clearing it, so it may hold the data of an earlier call. Write every byte before
  /// sending it.
  Result<Buffer> allocateUninitialized(size_t sizeBytes);
  /// Keeps the application's own memory registered with RDMA devices, as Buffers are. Fails if it overlaps a
  /// Buffer or another registration. Harmless without RDMA.
  Result<Registration> registerMemory(Bytes bytes);

  /// Stops listening, refuses new calls as not delivered, lets those under way in both directions finish, and
  /// closes the connections. Whatever remains after `timeout` is cut off, and the result says so. Handlers of
  /// one-way calls need no connection, and run on.
  Pending<void> drain(SaturatingDuration timeout = std::chrono::seconds(30));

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

  /// With the environment applied, and the current credentials.
  const Options& options() const;
  const Counters& counters() const;
  Gauges gauges() const;
  std::vector<ConnectionInfo> connections() const;
  std::vector<TransportInfo> transports() const;
  /// These three gather their answers when asked, and may be called from a handler.
  Statistics statistics() const;
  std::string prometheusText() const;
  /// The oldest, oldest first. Monitors are left out.
  std::vector<CallInFlight> callsInFlight(size_t maxCalls = 1000) const;

 private:
  friend class detail::NodeCore;
  friend detail::Scheduler& detail::schedulerOf(Node& node);

  /// The one that actors see, which lasts as long as they do.
  explicit Node(detail::NodeCore& core) : core_(core) {}
  template <class T>
  static constexpr bool kIsReentrant = requires {
    requires T::kReentrant;
  };
  template <class T, class... Args>
  static detail::ActorInstance instantiate(Args&&... args) {
    T* object = new T(std::forward<Args>(args)...);
    return {std::unique_ptr<Actor>(object), object};
  }
  detail::ActorCell& adopt(detail::ActorSpec spec);
  AnyRef connectAny(std::string_view reference);
  AnyRef balanceAny(std::string_view name, Members members, const BalanceOptions& options);

  detail::NodeCore& core_;
  bool owner_ = false;
};

}  // namespace errand
