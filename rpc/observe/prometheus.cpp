// The name and meaning of each metric.
#include <errand/rpc/observe/exposition.h>

namespace errand {
namespace {

using detail::Exposition;

/// A number in a struct of statistics. Rows of one metric follow each other, and the first has the help.
template <class Owner>
struct MetricRow {
  std::string_view name;
  uint64_t Owner::*field;
  std::string_view help;
  std::string_view label{};
  std::string_view value{};
};

constexpr MetricRow<Gauges> kGaugeRows[] = {
    {"connections", &Gauges::connections, "Connections, those still opening too."},
    {"actors", &Gauges::actors, "Actors that have not been stopped."},
    {"failed_actors", &Gauges::failedActors, "Published actors that crashed, and were not restarted."},
    {"memory_bytes", &Gauges::memoryBytes, "How much of the memory budget peers are using."},
    {"buffer_bytes", &Gauges::bufferBytes, "Memory in Buffers of 16 KiB and more."},
    {"calls_in_flight", &Gauges::queuedCalls, "Calls that have not ended.", "state", "queued"},
    {"calls_in_flight", &Gauges::outgoingCalls, "", "state", "outgoing"},
    {"calls_in_flight", &Gauges::incomingCalls, "", "state", "incoming"},
    {"open_transfers", &Gauges::openTransfers, "Large parts announced, and not yet fetched or declined."},
};

constexpr MetricRow<Gauges> kExpiryRows[] = {
    {"tls_expiry_timestamp_seconds", &Gauges::certificateExpiry, "When the first certificate expires.", "of",
     "node"},
    {"tls_expiry_timestamp_seconds", &Gauges::authorityExpiry, "", "of", "authorities"},
};

constexpr MetricRow<Statistics> kEventRows[] = {
    {"handler_exceptions_total", &Statistics::handlerExceptions, "Unintended exceptions from handlers."},
    {"actor_restarts_total", &Statistics::actorRestarts, "Crashes after which the actor was restarted."},
};

constexpr MetricRow<Counters> kCounterRows[] = {
    {"frames_total", &Counters::framesSent, "Frames of every kind.", "direction", "sent"},
    {"frames_total", &Counters::framesReceived, "", "direction", "received"},
    {"sent_messages_total", &Counters::shortMessages, "Messages sent.", "protocol", "short"},
    {"sent_messages_total", &Counters::bcopyMessages, "", "protocol", "bcopy"},
    {"sent_messages_total", &Counters::zcopyMessages, "", "protocol", "zcopy"},
    {"sent_messages_total", &Counters::rendezvousMessages, "", "protocol", "rendezvous"},
    {"fetched_bytes_total", &Counters::bytesBorrowed, "Rendezvous bytes received.", "way", "borrowed"},
    {"fetched_bytes_total", &Counters::bytesMapped, "", "way", "mapped"},
    {"fetched_bytes_total", &Counters::bytesProcessRead, "", "way", "process_read"},
    {"fetched_bytes_total", &Counters::bytesPlaced, "", "way", "placed"},
    {"fetched_bytes_total", &Counters::bytesStaged, "", "way", "staged"},
    {"fetched_bytes_total", &Counters::bytesRdmaRead, "", "way", "rdma_read"},
    {"fetched_bytes_total", &Counters::bytesDeviceCopied, "", "way", "device_copied"},
    {"staged_bytes_total", &Counters::bytesDeviceStaged, "Bulk bytes that passed through staging buffers.",
     "for", "device"},
    {"staged_bytes_total", &Counters::bytesFileStaged, "", "for", "file"},
    {"staged_bytes_total", &Counters::bytesForwarded, "", "for", "forwarding"},
    {"streamed_bytes_total", &Counters::bytesStreamed, "Rendezvous bytes sent in chunks, and not read."},
    {"rdma_work_requests_total", &Counters::rdmaWorkRequests, "Work requests posted."},
    {"rdma_doorbells_total", &Counters::rdmaDoorbells, "Chains of work requests posted."},
    {"rdma_registrations_total", &Counters::rdmaRegistrations, "Times that memory was pinned."},
    {"rdma_pin_failures_total", &Counters::rdmaPinFailures, "Transfers copied for want of pinned memory."},
    {"rdma_path_failures_total", &Counters::rdmaPathFailures, "Pairs of ports that did not answer."},
    {"rdma_rails_lost_total", &Counters::rdmaRailsLost, "Rails that failed under an open connection."},
    {"system_calls_total", &Counters::streamReads, "System calls to move or await frames.", "kind", "read"},
    {"system_calls_total", &Counters::streamWrites, "", "kind", "write"},
    {"system_calls_total", &Counters::kernelPolls, "", "kind", "poll"},
    {"system_calls_total", &Counters::wakeUpsSent, "", "kind", "wake"},
    {"sleeps_total", &Counters::sleeps, "Times that the loop slept, or told its host that it may."},
    {"retries_total", &Counters::retries, "Further attempts at calls through balanced references."},
    {"hedges_total", &Counters::hedges, "Second attempts that began while the first was unanswered."},
    {"ejections_total", &Counters::ejections, "Times that a member was lost, silent or not serving."},
    {"tls_failures_total", &Counters::tlsFailures, "Streams that TLS ended, as for a refused certificate."},
    {"calls_shed_total", &Counters::callsShed, "Calls refused because they could not be served in time."},
    {"callback_exceptions_total", &Counters::callbackExceptions, "Exceptions that escaped from callbacks."},
};

constexpr MetricRow<PeerStatistics> kPeerRows[] = {
    {"peer_credit_bytes", &PeerStatistics::creditBytes, "The credit that the peer grants."},
    {"peer_available_credit_bytes", &PeerStatistics::availableCreditBytes, "The credit left to spend."},
    {"peer_calls_in_flight", &PeerStatistics::queuedCalls, "Calls that have not ended.", "state", "queued"},
    {"peer_calls_in_flight", &PeerStatistics::outgoingCalls, "", "state", "outgoing"},
    {"peer_calls_in_flight", &PeerStatistics::incomingCalls, "", "state", "incoming"},
    {"peer_queued_messages", &PeerStatistics::queuedMessages, "Messages that wait for credit or the link."},
    {"peer_queued_bytes", &PeerStatistics::queuedBytes, "The size of the messages that wait."},
    {"peer_open_transfers", &PeerStatistics::openTransfers, "Large parts not yet fetched or declined."},
    {"peer_messages_total", &PeerStatistics::messagesSent, "Messages.", "direction", "sent"},
    {"peer_messages_total", &PeerStatistics::messagesReceived, "", "direction", "received"},
    {"peer_sent_bytes_total", &PeerStatistics::shortBytesSent, "Payload sent.", "protocol", "short"},
    {"peer_sent_bytes_total", &PeerStatistics::bcopyBytesSent, "", "protocol", "bcopy"},
    {"peer_sent_bytes_total", &PeerStatistics::zcopyBytesSent, "", "protocol", "zcopy"},
    {"peer_sent_bytes_total", &PeerStatistics::rendezvousBytesSent, "", "protocol", "rendezvous"},
    {"peer_received_bytes_total", &PeerStatistics::eagerBytesReceived, "Payload received.", "protocol",
     "eager"},
    {"peer_received_bytes_total", &PeerStatistics::rendezvousBytesReceived, "", "protocol", "rendezvous"},
};

constexpr MetricRow<ActorStatistics> kActorRows[] = {
    {"actor_calls", &ActorStatistics::waitingCalls, "Calls that a published actor has.", "state", "waiting"},
    {"actor_calls", &ActorStatistics::runningCalls, "", "state", "running"},
    {"actor_mailbox_bytes", &ActorStatistics::mailboxBytes, "The size of those calls' parameters."},
};

template <class Owner, size_t kRows>
void expose(Exposition& out, const Exposition::Labels& labels, const Owner& owner,
            const MetricRow<Owner> (&rows)[kRows]) {
  for (const MetricRow<Owner>& row : rows)
    out.add(row.name, row.help, row.label.empty() ? labels : labels.with(row.label, row.value),
            owner.*row.field);
}

void expose(Exposition& out, const Exposition::Labels& node, const MethodStatistics& method) {
  const Exposition::Labels labels = node.with("side", toString(method.side))
                                        .with("interface", method.interfaceName)
                                        .with("method", method.methodName);
  out.add("calls_total", "Calls that have ended, failed ones too.", labels, method.calls);
  for (const auto& [code, count] : method.errors)
    out.add("call_errors_total", "Calls that failed.", labels.with("code", toString(code)), count);
  out.add("call_duration_seconds", "How long calls took. Sampled for busy methods.", labels, method.latency);
  out.add("call_mailbox_seconds", "How long calls waited for their handler to start.", labels,
          method.mailboxTime);
}

void expose(Exposition& out, const Exposition::Labels& node, const Statistics& statistics) {
  out.add("uptime_seconds", "The time since the node was made.", node, statistics.uptime);
  expose(out, node, statistics.gauges, kGaugeRows);
  if (statistics.gauges.certificateExpiry != 0) expose(out, node, statistics.gauges, kExpiryRows);
  expose(out, node, statistics.counters, kCounterRows);
  expose(out, node, statistics, kEventRows);
  for (const auto& [code, count] : statistics.refusals)
    out.add("refused_calls_total", "Calls turned away before a mailbox.", node.with("code", toString(code)),
            count);
  for (const MethodStatistics& method : statistics.methods) expose(out, node, method);
  for (const PeerStatistics& peer : statistics.peers) {
    const Exposition::Labels labels =
        node.with("peer", peer.peer).with("connection", std::to_string(peer.connection));
    out.add("peer_info", "A connection's transport, and why it has no better.",
            labels.with("transport", peer.transport).with("reason", peer.reason), 1);
    expose(out, labels, peer, kPeerRows);
  }
  for (const ActorStatistics& actor : statistics.actors)
    expose(out, node.with("actor", actor.name), actor, kActorRows);
}

}  // namespace

std::string toPrometheus(std::span<const Statistics> nodes) {
  Exposition out;
  const Exposition::Labels none;
  for (size_t i = 0; i < nodes.size(); ++i)
    expose(out, nodes.size() > 1 ? none.with("member", std::to_string(i)) : none, nodes[i]);
  return out.text();
}

}  // namespace errand
