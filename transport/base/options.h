#pragma once

#include <errand/transport/base/error.h>
#include <errand/transport/base/security.h>
#include <errand/transport/base/types.h>

#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace errand {

/// How a node passes the time when there is nothing to do, in its own loop or in a host's.
enum class Waiting : uint8_t {
  Adaptive,  ///< Spins for up to `spinTime` while that pays off, then sleeps.
  Spin,      ///< Never sleeps. Lowest latency, for a core of its own.
  Sleep,     ///< Never spins.
};

enum class LogLevel : uint8_t { Debug, Info, Warning };

/// How an mlx5 device is told of work.
enum class Mlx5Doorbell : uint8_t {
  BlueFlame,  ///< A lone work request is written to the device, where it has a register for that.
  Plain,      ///< The device always fetches it.
};

/// The packets that an mlx5 device puts in their completion entry instead of a buffer, by size in bytes.
enum class Mlx5Scatter : uint8_t { Off, UpTo32, UpTo64 };

/// The order in which the entries of an mlx5 device's shared receive queue are reused.
enum class Mlx5ReceiveQueue : uint8_t {
  List,        ///< As they come free.
  Cyclic,      ///< As a ring, which is less work, but waits for an entry that a stalled sender holds.
  TrueCyclic,  ///< The same, and the device follows no links. It needs `mlx5Devx`.
};

/// Kinds of receive queue in order of preference, or one alone.
struct Mlx5ReceiveQueues {
  Mlx5ReceiveQueues(Mlx5ReceiveQueue only) : kinds{only} {}
  Mlx5ReceiveQueues(std::initializer_list<Mlx5ReceiveQueue> preferred) : kinds(preferred) {}
  bool operator==(const Mlx5ReceiveQueues&) const = default;

  std::vector<Mlx5ReceiveQueue> kinds;
};

/// How peers get DC initiators.
enum class Mlx5DcPolicy : uint8_t {
  Dcs,       ///< A peer borrows one until all its work there has ended.
  DcsQuota,  ///< The same, but while others wait it stops adding work after `mlx5DcQuota` requests.
  Random,    ///< A peer shares one, chosen at random, for good.
};

/// Every setting and limit. Each, the hooks apart, can be overridden by an environment variable:
/// `callTimeout` by ERRAND_CALL_TIMEOUT, and so on. Later releases add fields, so set them by name.
struct Options {
  /// The transports that may carry traffic, best first, or "auto".
  std::string transports = "auto";
  Waiting waiting = Waiting::Adaptive;
  SaturatingDuration spinTime = std::chrono::microseconds(200);

  /// The deadline of a call that sets none and inherits none.
  SaturatingDuration callTimeout = std::chrono::seconds(30);
  /// For resolving, connecting and the handshake together.
  SaturatingDuration connectTimeout = std::chrono::seconds(10);
  /// After a failure to connect, the next dial waits this long, doubled for each further failure up to the
  /// most, and cut by up to half at random. Calls queue meanwhile.
  SaturatingDuration reconnectDelay = std::chrono::milliseconds(20);
  SaturatingDuration maxReconnectDelay = std::chrono::seconds(2);
  /// A peer that is awaited and stays silent this long is gone. kForever turns heartbeats off.
  SaturatingDuration peerTimeout = std::chrono::seconds(10);
  /// A large transfer that moves no bytes for this long fails.
  SaturatingDuration progressTimeout = std::chrono::seconds(20);
  /// A reply's bulk fields are withdrawn once the caller has fetched nothing of them for this long.
  SaturatingDuration unfetchedTimeout = std::chrono::seconds(60);
  /// How long closing, or taking back borrowed memory, waits for the peer's help.
  SaturatingDuration graceTime = std::chrono::seconds(2);

  /// Payloads of this size or more go by rendezvous. 0 lets each link decide.
  uint64_t rendezvousBytes = 0;
  /// The same, for payloads that the receiver cannot read remotely and that move as messages.
  uint64_t streamedRendezvousBytes = 0;
  /// Eager payloads of this size or more are sent from the caller's memory. 0 lets each link decide.
  uint64_t zeroCopyBytes = 0;

  /// The largest Cap'n Proto message accepted.
  uint64_t maxMessageBytes = 256ULL << 20;
  /// How deeply the structs and lists of a message that is received may nest.
  uint64_t maxNestingDepth = 512;
  /// The largest bulk field or messaging payload accepted.
  uint64_t maxBulkBytes = 16ULL << 30;
  /// Calls that one connection may have at one actor, and their bytes. Past these, the caller queues.
  uint64_t windowCalls = 1024;
  uint64_t windowBytes = 16ULL << 20;
  /// Bytes of streaming calls that one reference may have unanswered before its producer is made to wait.
  uint64_t streamAheadBytes = 1ULL << 20;
  /// What may queue in the caller for one actor, or in an endpoint. Past these, sends fail as Overloaded.
  uint64_t maxQueuedCalls = 16384;
  uint64_t maxQueuedBytes = 256ULL << 20;
  /// What an actor may hold, waiting or running, from all its callers together.
  uint64_t maxMailboxCalls = 65536;
  uint64_t maxMailboxBytes = 1ULL << 30;
  /// Actors that a peer may address at a time over one connection.
  uint64_t maxActorsPerConnection = 65536;
  /// Replies on one connection whose large parts the caller has not yet taken or dropped.
  uint64_t maxOpenReplies = 4096;
  /// Replies that one connection may leave unread before its handlers are held back.
  uint64_t maxUnreadReplyBytes = 64ULL << 20;
  /// Monitors that a peer may have on this node's actors over one connection.
  uint64_t maxMonitorsPerConnection = 65536;
  /// Holds that a peer may have on this node's owned actors over one connection.
  uint64_t maxHoldsPerConnection = 1ULL << 20;
  uint64_t maxConnections = 16384;
  /// Accepted connections that have not finished their handshake.
  uint64_t maxHandshakes = 1024;
  /// Work that other threads have posted to a node, and that it has not yet run.
  uint64_t maxPosts = 65536;
  /// Bytes of messages that a peer may have sent and this side not yet admitted.
  uint64_t creditBytes = 4ULL << 20;
  /// What a worker keeps of messages that nobody has received yet. Past this they hold their sender's credit.
  uint64_t maxKeptBytes = 256ULL << 20;
  /// Tag receives in a worker, or pulls on one endpoint, that wait for a message.
  uint64_t maxWaitingReceives = 1ULL << 20;
  /// Regions that a worker has exposed to its peers.
  uint64_t maxExposedRegions = 65536;
  /// The most bulk bytes that a connection may have on their way, ahead of other traffic. Its window grows up
  /// to this, as far as the path needs.
  uint64_t streamWindowBytes = 256ULL << 20;
  /// Threads that read and write the files of bulk fields. They start as files are used, and with 0 no file
  /// can be.
  uint64_t fileThreads = 4;

  /// The node's one budget for the memory that its peers make it hold. 0 takes a quarter of the machine's
  /// memory, or of the cgroup's limit if that is less.
  uint64_t maxMemoryBytes = 0;
  /// All of this node's Buffers together. Only address space is reserved in advance.
  uint64_t maxBufferBytes = 64ULL << 30;
  /// Freed Buffers that are kept for reuse.
  uint64_t bufferCacheBytes = 256ULL << 20;

  /// Each direction of a shared-memory link. A power of two.
  uint64_t shmRingBytes = 256ULL << 10;
  /// Lets shared memory join processes of different users. They share rings, but never map each other's
  /// Buffers.
  bool shmAcrossUsers = false;
  /// Reads the ordinary memory of a peer of the same user with process_vm_readv. When off, it is copied
  /// through the ring.
  bool shmProcessRead = true;

  /// The RDMA ports that may be used, as a list of DEVICE, DEVICE:PORT or DEVICE:PORT:GID_INDEX; or "auto".
  std::string devices = "auto";
  /// What RDMA may pin. Past this, transfers are copied. 0 takes it from RLIMIT_MEMLOCK.
  uint64_t maxPinnedBytes = 0;
  /// The most receive buffers, of 8 KiB each, on one RDMA device. A connection needs at least four.
  uint64_t rdmaReceiveBuffers = 8192;
  /// In the same form as `devices`, the ports of a listener that a dialler may choose.
  std::string peerDevices = "auto";
  /// For the options that are read and shown as "auto".
  static constexpr uint64_t kAuto = UINT64_MAX;
  /// The InfiniBand service level.
  uint64_t rdmaServiceLevel = 0;
  /// On RoCE v2, the DSCP times 4. kAuto is the port's own class or else 106 there, and 0 elsewhere.
  uint64_t rdmaTrafficClass = kAuto;
  /// The InfiniBand partition, without its membership bit. kAuto is the first that the port is a full member
  /// of.
  uint64_t rdmaPartitionKey = kAuto;
  /// The largest path MTU to try.
  uint64_t rdmaMtuBytes = 4096;
  /// The most queue pairs of one connection, on any ports, that large transfers are striped over.
  uint64_t rdmaRails = 8;
  /// How long a pair of ports that has failed is passed over, or keeps the MTU that it was lowered to.
  SaturatingDuration rdmaRetryTime = std::chrono::seconds(60);
  /// Lets the bus reorder a device's accesses, except to regions that are exposed for put, get and atomics.
  bool rdmaRelaxedOrdering = true;
  /// Grants keys by work request where the device can. Otherwise each grant is a registration.
  bool rdmaWindows = true;

  Mlx5Doorbell mlx5Doorbell = Mlx5Doorbell::BlueFlame;
  Mlx5Scatter mlx5Scatter = Mlx5Scatter::UpTo64;
  /// The first that the device can have is used, or else a list.
  Mlx5ReceiveQueues mlx5ReceiveQueue = Mlx5ReceiveQueue::List;
  /// The 64-byte blocks of work requests that one mlx5 send queue may have outstanding. A request is 1 to 4.
  uint64_t mlx5SendBlocks = 256;
  /// A sleeping node is woken by the last packet that a peer posts at a time, instead of the first.
  bool mlx5SolicitedWakeUps = false;
  /// A new connection takes mlx5-dc before mlx5-rc if either side has this many already. The dialler's
  /// counts.
  uint64_t mlx5DcPeers = 64;
  /// DC initiators on each port.
  uint64_t mlx5DcInitiators = 16;
  Mlx5DcPolicy mlx5DcPolicy = Mlx5DcPolicy::DcsQuota;
  uint64_t mlx5DcQuota = 32;
  /// The most of an mlx5 device's own memory that each transport takes, for packets of up to 2 KiB.
  uint64_t mlx5DeviceMemoryBytes = 8ULL << 10;
  /// Makes the mlx5 transports' queues through DEVX, where that is possible, instead of through verbs.
  bool mlx5Devx = false;
  /// With `mlx5Devx` and `tagOffload`, each packet on the wire takes one MTU of the receive buffers.
  bool mlx5MultiPacket = false;
  /// An mlx5 device asks for an acknowledgement at least this often within a message.
  uint64_t mlx5PacketsPerAck = 256;
  /// Each time that an mlx5 device sends a packet again, it waits this many times as long for the answer.
  uint64_t mlx5RetryBackoff = 1;
  /// Lets a device that can do so match a worker's tag messages, and fetch the large ones.
  bool tagOffload = false;

  /// Any of these turns TLS on. As options they are `tlsKeyFile` (ERRAND_TLS_KEY_FILE) and so on.
  Credentials tls{};
  /// Lets a node without TLS listen beyond loopback and Unix sockets, where anybody who can connect can call.
  bool allowPlaintext = false;
  /// Lets a node with TLS use RDMA, which is not encrypted. Both sides must allow it.
  bool allowPlaintextRdma = false;

  /// For each request to etcd. After this, the next of its members is tried.
  SaturatingDuration etcdTimeout = std::chrono::seconds(2);
  /// How long etcd goes on listing a node that has died. Whole seconds.
  SaturatingDuration etcdLeaseTime = std::chrono::seconds(10);
  std::string etcdUser{};
  std::string etcdPassword{};
  /// PEM. The authorities turn TLS to etcd on. The other two are for an etcd that asks for a certificate.
  std::string etcdAuthoritiesFile{};
  std::string etcdCertificateFile{};
  std::string etcdKeyFile{};

  /// Lets peers list this node's actors and read their schemas.
  bool reflection = true;
  /// Counts and times the calls of each method.
  bool callStatistics = true;
  /// Lets peers read this node's statistics and its calls in flight.
  bool remoteStatistics = true;
  /// Gives `log` a Debug line for every frame, decoded.
  bool traceFrames = false;
  /// Whether ERRAND_* variables override the fields above. If so, an unknown ERRAND_TLS_* variable is an
  /// error, and so is an empty or ignored one that leaves the node without TLS.
  bool readEnvironment = true;
  /// Receives diagnostics, on the node's thread. Without it nothing is printed. It may run in the middle
  /// of a frame, and must not use the node.
  std::function<void(LogLevel, std::string_view)> log = nullptr;
  /// Asked about each peer, dialled or accepted, before any of its messages is read. An error or an exception
  /// refuses the connection, and the peer sees the message. It must not use the node.
  std::function<Status(const NewPeer&)> authorize = nullptr;

  /// Sets one option from text, as its variable would: `set("callTimeout", "250ms")`.
  Status set(std::string_view name, std::string_view value);
  /// These options with the environment applied and every range checked: what a node would use.
  Result<Options> effective() const;
  /// Every option's name and value, as text that `set` accepts. A secret reads "(hidden)", which `set`
  /// takes to mean the one that is there.
  std::vector<std::pair<std::string, std::string>> describe() const;
};

/// An ERRAND_* variable that stands for no option.
struct UnknownVariable {
  std::string name;
  /// Empty if no variable is spelt much like it.
  std::string nearest;

  std::string describe() const;
};
/// Those in the environment, for a program that wants to warn of a misspelt one.
std::vector<UnknownVariable> unknownVariables();

}  // namespace errand
