#pragma once

#include <errand/protocols/message.h>
#include <errand/transport/base/transport_info.h>
#include <errand/transport/memory/registration.h>

#include <vector>

namespace errand {

class ExposedMemory;
struct ExposeOptions;
namespace detail {
class Environment;
class WorkerCore;
}  // namespace detail

/// Which tag messages are wanted. Later releases add fields, so set them by name.
struct TagFilter {
  uint64_t tag = 0;
  /// The bits of the tag that must be equal.
  uint64_t mask = UINT64_MAX;
  /// Empty is any peer.
  Endpoint from = {};
};

/// Later releases add fields.
struct TagInfo {
  uint64_t tag = 0;
  uint64_t sizeBytes = 0;
  Endpoint from = {};
};

/// What a worker holds at this moment. All but the first two are 0 when it is at rest. Later releases add
/// fields.
struct WorkerGauges {
  uint64_t endpoints = 0;
  uint64_t bufferBytes = 0;      ///< In Buffers of 16 KiB and more, whoever holds them.
  uint64_t operations = 0;       ///< Whose result is not ready.
  uint64_t openSends = 0;        ///< Queued, moving, or awaiting a verdict; cancelled ones too.
  uint64_t queuedSends = 0;      ///< Those that wait for a connection, for room or for credit.
  uint64_t waitingReceives = 0;  ///< Tag receives and pulls that have no message yet.
  uint64_t keptMessages = 0;     ///< Unexpected, waiting to be pulled, or moved out and undecided.
  uint64_t keptBytes = 0;        ///< What those count against `maxKeptBytes`.
  uint64_t heldCreditBytes = 0;  ///< What peers cannot have back until kept messages are received.
  uint64_t openTransfers = 0;    ///< Payloads announced to this worker and not yet fetched or declined.
  uint64_t exposedRegions = 0;   ///< Not yet revoked.
  uint64_t openRemoteOps = 0;    ///< Puts, gets, atomics and flushes, started or served here; cancelled too.
  uint64_t grantsGiven = 0;      ///< Native keys to this worker's regions that peers hold.
  uint64_t grantsHeld = 0;       ///< Native keys that this worker holds.
};

/// Sends and receives messages, without RPC. It starts no thread, and it and all that comes from it belong to
/// one thread at a time. Setting up throws an Exception on bad input; operations return their errors.
/// Handlers and callbacks run only from its loop. An exception from one is counted and logged.
class Worker : detail::Immovable {
 public:
  /// Runs on the header, in the order of arrival. If it throws before deciding, that refuses the message.
  using Handler = std::function<void(Message&)>;
  using ErrorCallback = std::function<void(const Endpoint&, const Error&)>;

  Worker() : Worker(Options()) {}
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
  /// Those that have not closed, oldest first.
  std::vector<Endpoint> endpoints() const;

  // Each of these replaces the callback before it. Null removes it.
  /// A message for which there is no handler is refused as Unimplemented.
  void onMessage(uint32_t handlerId, Handler handler);
  void onMessage(const ReceiverName& receiver, Handler handler);
  /// A peer has connected. No handler has seen a message of its yet.
  void onAccept(std::function<void(const Endpoint&)> callback);
  /// An endpoint has closed, for whatever reason but the worker's own end.
  void onClose(ErrorCallback callback);
  /// A message whose send had succeeded was then refused, or was a copy that could not be sent. Without this
  /// callback, that is logged.
  void onLoss(ErrorCallback callback);

  /// Receives the oldest waiting message that the filter admits, or else the first to come that no earlier
  /// receive takes. Truncation is as for `Message::receive`. Once it has a message, `cancel` has no effect.
  Future<TagInfo> receiveTag(const TagFilter& filter, const Destination& into,
                             const ReceiveOptions& options = {});
  /// The waiting message that `receiveTag` would get. Neither of these runs the loop.
  std::optional<TagInfo> probeTag(const TagFilter& filter) const;
  /// Takes that message, so that no receive can.
  std::optional<Message> claimTag(const TagFilter& filter);

  /// Zeroed memory that peers on this host read with a single copy.
  Result<Buffer> allocate(size_t sizeBytes);
  /// The same without clearing it, so it may hold the data of an earlier message. Write every byte before
  /// sending it.
  Result<Buffer> allocateUninitialized(size_t sizeBytes);
  /// Keeps the application's own memory registered with RDMA devices, as Buffers are. Fails if it overlaps a
  /// Buffer or another registration. Harmless without RDMA.
  Result<Registration> registerMemory(Bytes bytes);

  /// Lets peers that are given its key work on `bytes`, which must last until that is revoked.
  Result<ExposedMemory> expose(MutableBytes bytes, const ExposeOptions& options);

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
  WorkerGauges gauges() const;
  std::vector<TransportInfo> transports() const;

 private:
  friend class detail::WorkerCore;
  detail::WorkerCore& core_;
};

}  // namespace errand
