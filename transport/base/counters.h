#pragma once

#include <cstdint>

namespace errand {

/// What a node or worker has done since it started. Later releases add fields.
struct Counters {
  /// Frames of every kind, the handshake apart.
  uint64_t framesSent = 0;
  uint64_t framesReceived = 0;

  /// Messages sent, by protocol.
  uint64_t shortMessages = 0;       ///< Eager, inline in the link's descriptor or ring.
  uint64_t bcopyMessages = 0;       ///< Eager, packed into the link's buffer.
  uint64_t zcopyMessages = 0;       ///< Eager, from the caller's memory.
  uint64_t fragmentedMessages = 0;  ///< Those of the above that took more than one frame.
  uint64_t rendezvousMessages = 0;  ///< With a payload or a bulk field that the receiver fetches.

  /// Rendezvous bytes received, by how they came.
  uint64_t bytesBorrowed = 0;     ///< Used in the peer's own Buffer, with no copy.
  uint64_t bytesMapped = 0;       ///< One memcpy from the peer's Buffer.
  uint64_t bytesProcessRead = 0;  ///< One copy from the peer's ordinary memory.
  uint64_t bytesPlaced = 0;       ///< Read from a socket straight into their destination.
  uint64_t bytesStaged = 0;       ///< Copied out of a ring or a receive buffer.
  uint64_t bytesRdmaRead = 0;     ///< RDMA read straight into their destination. Gets count too.

  /// Rendezvous bytes sent to receivers that cannot read them remotely.
  uint64_t bytesStreamed = 0;

  /// Bulk bytes that were not in host memory at one end.
  uint64_t bytesDeviceCopied = 0;  ///< Received straight from a peer's device memory, on this host.
  uint64_t bytesDeviceStaged = 0;  ///< Copied to or from a device, through host memory.
  uint64_t bytesFileStaged = 0;    ///< Read from files, or written to them.
  uint64_t bytesForwarded = 0;     ///< Passed on as they arrived, and not kept.

  /// Puts, gets and atomics.
  uint64_t remoteOpsNative = 0;     ///< Started here, and left to the link.
  uint64_t remoteOpsByMessage = 0;  ///< Started here, as messages.
  uint64_t remoteOpsServed = 0;     ///< Accepted from peers, as messages.

  /// RDMA.
  uint64_t bytesRdmaWritten = 0;
  uint64_t rdmaAtomics = 0;
  uint64_t rdmaWorkRequests = 0;
  uint64_t rdmaDoorbells = 0;         ///< Each posts a chain of work requests.
  uint64_t rdmaRegistrations = 0;     ///< Times that memory was pinned.
  uint64_t rdmaPinFailures = 0;       ///< Transfers that were copied because it could not be.
  uint64_t rdmaBinds = 0;             ///< Keys that were granted by work request.
  uint64_t rdmaPathFailures = 0;      ///< Times that a pair of ports did not answer, or not at its MTU.
  uint64_t rdmaRailsOpened = 0;       ///< Further queue pairs that became ready for large transfers.
  uint64_t rdmaRailsLost = 0;         ///< Those that failed before their connection closed.
  uint64_t bytesRdmaReadOnRails = 0;  ///< Those of `bytesRdmaRead` that were asked of them.

  /// The mlx5 transports.
  uint64_t mlx5BlueFlamePosts = 0;    ///< Doorbells that carried their work request.
  uint64_t mlx5ScatteredPackets = 0;  ///< Received inside their completion entry.
  uint64_t mlx5InitiatorWaits = 0;    ///< Times that a peer had work and no DC initiator was free.
  uint64_t mlx5InitiatorResets = 0;
  uint64_t mlx5Resends = 0;            ///< Work requests that were posted again after a reset.
  uint64_t mlx5Duplicates = 0;         ///< Packets that were received again, and dropped.
  uint64_t mlx5MaskedAtomics = 0;      ///< Those of `rdmaAtomics` that only mlx5 devices have.
  uint64_t mlx5DeviceMemorySends = 0;  ///< Packets that were sent from the device's own memory.
  uint64_t mlx5DevxQueues = 0;         ///< Queue pairs, DC targets and receive queues made through DEVX.
  uint64_t mlx5LastWqeEvents = 0;      ///< DEVX events that let a queue pair be retired.
  uint64_t mlx5TrueCyclicPosts = 0;    ///< Buffers that were posted to a true cyclic receive queue.
  uint64_t mlx5TunedQueuePairs = 0;    ///< Those that were given `mlx5PacketsPerAck` and `mlx5RetryBackoff`.
  uint64_t mlx5Strides = 0;            ///< Strides of a multi-packet receive queue that the device used.
  uint64_t mlx5Fillers = 0;            ///< Those that it skipped.
  uint64_t mlx5Reassemblies = 0;       ///< Packets that were put together from several strides.
  uint64_t mlx5PartialsDropped = 0;    ///< Those that were begun and never finished.

  /// Tag matching by a device.
  uint64_t tagOffloadPosts = 0;      ///< Receives that were put in its list.
  uint64_t tagOffloadRemovals = 0;   ///< Those that were taken out again, unmatched.
  uint64_t tagOffloadMatches = 0;    ///< Messages that it matched.
  uint64_t tagOffloadMisses = 0;     ///< Messages for which it had no receive.
  uint64_t tagOffloadSyncs = 0;      ///< Times that it was told only how many of those had been handled.
  uint64_t tagOffloadReads = 0;      ///< Matched rendezvous messages that it fetched.
  uint64_t tagOffloadHandBacks = 0;  ///< Matched rendezvous messages that it left to software.
  uint64_t tagOffloadFins = 0;       ///< Rendezvous messages from here that a peer's device fetched.

  /// System calls made to move frames or to wait for them.
  uint64_t streamReads = 0;
  uint64_t streamWrites = 0;
  uint64_t kernelPolls = 0;
  uint64_t wakeUpsSent = 0;
  /// Times that the loop went to sleep, or told its host that it may.
  uint64_t sleeps = 0;

  /// Further attempts at calls through balanced references.
  uint64_t retries = 0;
  /// Second attempts that began while the first was unanswered.
  uint64_t hedges = 0;
  /// Times that a member of a balanced reference was lost, fell silent or said that it is not serving.
  uint64_t ejections = 0;
  /// Calls that were refused early, because they could not have been served by their deadlines.
  uint64_t callsShed = 0;

  /// Streams that TLS ended: for a certificate or key that either side refused, or for a peer without TLS.
  uint64_t tlsFailures = 0;

  /// Exceptions that escaped from callbacks. Each is also logged.
  uint64_t callbackExceptions = 0;
};

}  // namespace errand
