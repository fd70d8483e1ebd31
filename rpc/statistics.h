// What a node says of its own work. docs/observability.md is the manual. Later releases add fields and
// enumerators.
#pragma once

#include <errand/transport/base/counters.h>
#include <errand/transport/base/error.h>
#include <errand/transport/base/types.h>

#include <map>
#include <string>
#include <vector>

namespace errand {

/// What a node holds at this moment. Those of calls and transfers are 0 when it is at rest.
struct Gauges {
  uint64_t connections = 0;
  uint64_t actors = 0;
  uint64_t bufferBytes = 0;    ///< In Buffers of 16 KiB and more, whoever holds them.
  uint64_t queuedCalls = 0;    ///< Waiting here for a connection or a window.
  uint64_t outgoingCalls = 0;  ///< Sent and not answered, cancelled ones and monitors too.
  uint64_t incomingCalls = 0;  ///< In a mailbox, running, or with a reply on its way.
  uint64_t openTransfers = 0;  ///< Large parts announced to this node and not yet fetched or declined.
  uint64_t failedActors = 0;   ///< Published names whose actors crashed, and were not restarted.
  uint64_t memoryBytes = 0;    ///< How much of `maxMemoryBytes` peers are using.
  /// In seconds since 1970, or 0 without certificates: when the first of this node's chain expires, and the
  /// first of its authorities.
  uint64_t certificateExpiry = 0;
  uint64_t authorityExpiry = 0;
};

/// Which end of a call this node is.
enum class CallSide : uint8_t { Made, Served };
/// "made" or "served".
std::string_view toString(CallSide side);

/// How long calls took. Those of a busy method are sampled, and a sample counts for the calls it stands for.
struct Histogram {
  struct Bucket {
    /// It holds what took longer than the one before, and this long at most. The last has kForever.
    Duration upTo{};
    uint64_t count = 0;
  };
  std::vector<Bucket> buckets;
  std::chrono::duration<double> sum{};

  uint64_t count() const;
  /// An estimate of the time that this fraction of the calls kept within. Zero if there were none.
  Duration quantile(double fraction) const;
};

/// The calls of one method that have ended, on one side, since the node started.
struct MethodStatistics {
  CallSide side = CallSide::Made;
  std::string interfaceName;
  std::string methodName;
  /// Failed ones too.
  uint64_t calls = 0;
  std::map<ErrorCode, uint64_t> errors;
  /// Made: from `send` to the result. Served: from admission until the reply is ready.
  Histogram latency;
  /// Served only: from admission until the handler starts.
  Histogram mailboxTime;
};

/// One open connection. Bytes are those of messages and their bulk fields, without headers.
struct PeerStatistics {
  /// Tells apart the connections of one node. It is never used again.
  uint64_t connection = 0;
  /// These three are as in ConnectionInfo.
  std::string peer;
  std::string transport;
  std::string reason;

  /// The credit that the peer grants, and how much of it this node may still spend.
  uint64_t creditBytes = 0;
  uint64_t availableCreditBytes = 0;

  uint64_t queuedCalls = 0;     ///< Waiting for an actor's window.
  uint64_t outgoingCalls = 0;   ///< Sent and not answered.
  uint64_t incomingCalls = 0;   ///< Admitted, with no reply started.
  uint64_t queuedMessages = 0;  ///< Waiting for credit or for room on the link.
  uint64_t queuedBytes = 0;     ///< Of those messages, with their headers.
  uint64_t openTransfers = 0;   ///< Large parts that the peer has announced, not yet fetched or declined.

  uint64_t messagesSent = 0;
  uint64_t messagesReceived = 0;
  uint64_t shortBytesSent = 0;
  uint64_t bcopyBytesSent = 0;
  uint64_t zcopyBytesSent = 0;
  uint64_t rendezvousBytesSent = 0;  ///< Offered, whether or not the peer fetched them.
  uint64_t eagerBytesReceived = 0;
  uint64_t rendezvousBytesReceived = 0;  ///< Fetched or borrowed.
};

/// A published actor, once for each of its names.
struct ActorStatistics {
  std::string name;
  uint64_t waitingCalls = 0;  ///< In its mailbox. Its alarms and hooks count as calls.
  uint64_t runningCalls = 0;
  uint64_t mailboxBytes = 0;  ///< Of the parameters of both.
};

struct Statistics {
  Duration uptime{};
  Counters counters;
  Gauges gauges;
  /// Calls that were turned away before they reached a mailbox, and so count for no method here.
  std::map<ErrorCode, uint64_t> refusals;
  uint64_t handlerExceptions = 0;  ///< Other than errand::Exception, which is an answer.
  uint64_t actorRestarts = 0;
  /// Sorted by interface, method and side. Empty if `Options::callStatistics` is off.
  std::vector<MethodStatistics> methods;
  std::vector<PeerStatistics> peers;
  std::vector<ActorStatistics> actors;
};

/// Prometheus's text format, version 0.0.4. With several nodes, such as the members of a group, each sample
/// gets its node's position as the label `member`.
std::string toPrometheus(std::span<const Statistics> nodes);

/// What keeps a call from its next step.
enum class CallWait : uint8_t {
  Connection,  ///< Its connection is being made, or may not be tried again yet.
  Route,       ///< A balanced reference has no members yet, or pauses before another attempt.
  Promise,     ///< The call whose results name its actor.
  Window,      ///< Answers to earlier calls to the same actor.
  Credit,      ///< The peer, to return credit for the link.
  Link,        ///< Room on the link, which the peer makes by reading.
  Admission,   ///< It has been sent, and the peer has not acknowledged it.
  Reply,       ///< It has been admitted, and the peer has not answered.
  Transfer,    ///< Large parameters or results are on their way.
  Mailbox,     ///< Its actor is busy, starting or restarting.
  Handler,     ///< Its handler is running or suspended.
};
/// The enumerator's name in lower case.
std::string_view toString(CallWait wait);

/// A call that has not ended. Its text is safe for a terminal.
struct CallInFlight {
  CallSide side = CallSide::Made;
  std::string interfaceName;
  std::string methodName;
  /// The name that the actor was called by, if any.
  std::string actor;
  /// The node at the other end.
  std::string peer;
  Duration age{};
  /// Until its deadline: kForever if it has none, and negative once that has passed.
  Duration remaining = kForever;
  CallWait waitsFor = CallWait::Reply;
  /// The same for people, such as "behind load, which holds the actor" or "awaits Store.get to node1:7000".
  std::string detail;
  /// In hexadecimal, if it belongs to a trace.
  std::string traceId;
};

}  // namespace errand
