#include <errand/protocols/messaging/messenger_core.h>

#include <errand/transport/base/text.h>
#include <errand/transport/memory/buffer_pool.h>

namespace errand::detail {

MessengerCore::MessengerCore(Scheduler& scheduler, Engine& engine, const char* owner)
    : scheduler_(scheduler),
      loop_(scheduler.loop()),
      engine_(engine),
      owner_(owner),
      maxWaitingReceives_(loop_.options().maxWaitingReceives) {}

MessengerCore::~MessengerCore() = default;

Peer& MessengerCore::peerOf(Connection& connection) {
  if (Peer* peer = Peer::of(connection)) return *peer;
  auto* peer = new Peer(*this, connection, ++lastPeerId_);
  peers_.pushBack(*peer);
  peersById_[peer->id()] = peer;
  return *peer;
}

Endpoint MessengerCore::open(Connection& connection) {
  Peer& peer = peerOf(connection);
  peer.invite();
  return peer.endpoint();
}

// A peer that a node dialled for its calls has not been let in, so it reaches only what it was given.
Peer* MessengerCore::admitFirst(Arrival& arrival) {
  Connection& connection = arrival.connection;
  if (!connection.trust()) {
    arrival.refuse(connection.trust().error());
  } else if (connection.dialled()) {
    arrival.refuse(Error(ErrorCode::PermissionDenied,
                         "the peer dialled this connection, and has not asked for its endpoint"));
  } else {
    return &peerOf(connection);
  }
  return nullptr;
}

Peer* MessengerCore::findPeer(uint64_t id) const {
  const auto found = peersById_.find(id);
  return found != peersById_.end() ? found->second : nullptr;
}

WorkerGauges MessengerCore::gauges() const {
  WorkerGauges gauges;
  gauges.bufferBytes = loop_.buffers().usedBytes();
  gauges.operations = sizeOf(operations_);
  gauges.openSends = openSends_;
  gauges.waitingReceives = tags_.waitingReceives();
  gauges.keptMessages = unexpectedTotals_.messages;
  gauges.keptBytes = unexpectedTotals_.bytes;
  extension_->addTo(gauges);
  for (const Peer& peer : peers_) {
    Connection& connection = peer.connection();
    gauges.endpoints += peer.invited() ? 1 : 0;
    gauges.operations += peer.openOperations();
    gauges.queuedSends += connection.outbox().queuedMessages();
    gauges.waitingReceives += peer.waitingPulls();
    gauges.heldCreditBytes += connection.receipts().heldUnits() * wire::kCreditUnitBytes;
    gauges.openTransfers += connection.inbox().openReceives();
  }
  return gauges;
}

Error MessengerCore::noRoomToWait() const {
  return {ErrorCode::Overloaded,
          concat("maxWaitingReceives (", maxWaitingReceives_, ") are waiting already")};
}

// Each callback runs as a copy, since it may replace itself.
void MessengerCore::reportAccept(const Endpoint& endpoint) {
  if (const auto callback = callbacks_.onAccept; callback && !ending_)
    scheduler_.guarded([&] { callback(endpoint); });
}

void MessengerCore::report(Messenger::ErrorCallback Callbacks::*which, const Endpoint& endpoint,
                           const Error& error) {
  Future<>(scheduler_, {}).then([this, which, endpoint, error](const Status&) {
    if (const auto callback = callbacks_.*which; callback && !ending_) callback(endpoint, error);
  });
}

void MessengerCore::reportClose(const Endpoint& endpoint, const Error& error) {
  report(&Callbacks::onClose, endpoint, error);
}

void MessengerCore::reportLoss(const Endpoint& endpoint, const Error& error) {
  if (!callbacks_.onLoss || ending_) return loop_.log(LogLevel::Warning, error.message());
  report(&Callbacks::onLoss, endpoint, error);
}

Error MessengerCore::destroyedError() const {
  return {ErrorCode::Cancelled, concat("the ", owner_, " was destroyed")};
}

void MessengerCore::cancelOperations() {
  do {
    while (MessagingOperation* operation = operations_.popFront())
      Rc(operation)->cancel(destroyedError(), Urgency::Now);
    if (loop_.hasJobs()) loop_.progress();
  } while (loop_.hasJobs() || !operations_.empty());
}

void MessengerCore::clear() {
  tags_.clear();
  activeMessages_.clear();
  callbacks_ = {};
}

}  // namespace errand::detail
