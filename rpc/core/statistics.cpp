// Gathers a node's Gauges and Statistics.
#include <errand/rpc/core/node_core.h>
#include <errand/transport/base/text.h>
#include <errand/transport/memory/buffer_pool.h>

#include <tuple>

namespace errand {

using namespace detail;

namespace {

PeerStatistics statisticsOf(Session& session) {
  Connection& connection = session.connection();
  const Outbox& outbox = connection.outbox();
  const Inbox& inbox = connection.inbox();
  PeerStatistics peer{.connection = session.number(),
                      .peer = printable(connection.peerName()),
                      .transport = connection.transport(),
                      .reason = printable(connection.transportReason()),
                      .creditBytes = outbox.credit().sizeUnits() * wire::kCreditUnitBytes,
                      .availableCreditBytes = outbox.credit().availableUnits() * wire::kCreditUnitBytes,
                      .outgoingCalls = session.carrier().callsInFlight(),
                      .queuedMessages = outbox.queuedMessages(),
                      .queuedBytes = outbox.queuedBytes(),
                      .openTransfers = inbox.openReceives(),
                      .messagesSent = outbox.sentMessages(),
                      .messagesReceived = connection.receipts().acked(),
                      .shortBytesSent = outbox.sentBytes().shortEager,
                      .bcopyBytesSent = outbox.sentBytes().bcopy,
                      .zcopyBytesSent = outbox.sentBytes().zcopy,
                      .rendezvousBytesSent = outbox.sentBytes().rendezvous,
                      .eagerBytesReceived = inbox.eagerBytes(),
                      .rendezvousBytesReceived = inbox.rendezvousBytes()};
  for (const NativeChannel& channel : session.channels()) peer.queuedCalls += channel.queuedCalls();
  for (const Rc<Binding>& binding : session.server().bindings())
    peer.incomingCalls += binding ? binding->window.calls() : 0;
  return peer;
}

ActorStatistics statisticsOf(const std::string& name, const ActorCell& cell) {
  ActorStatistics actor{.name = name, .mailboxBytes = cell.load().sizeBytes()};
  cell.waitingEntries().forEach([&](const MailboxEntry&) { ++actor.waitingCalls; });
  for ([[maybe_unused]] const MailboxEntry& entry : cell.runningEntries()) ++actor.runningCalls;
  return actor;
}

}  // namespace

std::string_view toString(CallSide side) { return side == CallSide::Made ? "made" : "served"; }

Gauges Node::gauges() const {
  Peers& peers = core_.peers();
  Gauges gauges;
  gauges.connections = core_.engine().connectionCount();
  gauges.actors = core_.directory().size();
  gauges.failedActors = core_.directory().failed().size();
  gauges.bufferBytes = core_.loop().buffers().usedBytes();
  gauges.memoryBytes = peers.budget().usedBytes();
  if (const Tls* tls = core_.engine().tls())
    std::tie(gauges.certificateExpiry, gauges.authorityExpiry) = tls->expiries();
  gauges.incomingCalls = core_.incomingCalls();
  gauges.outgoingCalls = peers.local() != nullptr ? peers.local()->callsInFlight() : 0;
  for (Session& session : peers.sessions()) {
    gauges.outgoingCalls += session.carrier().callsInFlight();
    gauges.openTransfers += session.connection().inbox().openReceives();
    for (const NativeChannel& channel : session.channels())
      gauges.queuedCalls += channel.isPromised() ? channel.queuedCalls() : 0;
  }
  for (const auto& [key, channel] : peers.channels()) gauges.queuedCalls += channel->queuedCalls();
  core_.stock().addTo(gauges);
  return gauges;
}

Statistics Node::statistics() const {
  Statistics statistics;
  statistics.counters = counters();
  statistics.gauges = gauges();
  core_.events().report(statistics);
  core_.madeCalls().report(statistics.methods);
  core_.servedCalls().report(statistics.methods);
  std::ranges::sort(statistics.methods, {}, [](const MethodStatistics& method) {
    return std::tie(method.interfaceName, method.methodName, method.side);
  });
  for (Session& session : core_.peers().sessions()) {
    if (session.connection().state() != Connection::State::Opening)
      statistics.peers.push_back(statisticsOf(session));
  }
  for (PeerStatistics& peer : core_.stock().statistics()) statistics.peers.push_back(std::move(peer));
  for (const auto& [name, cell] : core_.directory().published())
    statistics.actors.push_back(statisticsOf(name, *cell));
  return statistics;
}

std::string Node::prometheusText() const {
  const Statistics own = statistics();
  return toPrometheus({&own, 1});
}

}  // namespace errand
