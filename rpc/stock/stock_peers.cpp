#include <errand/rpc/stock/stock_peers.h>

#include <errand/rpc/stock/address.h>
#include <errand/rpc/stock/bootstrap.h>
#include <errand/rpc/stock/connection.h>
#include <errand/transport/accept_limits.h>
#include <errand/transport/base/text.h>

namespace errand::detail::stock {

StockPeers::StockPeers(Engine& engine, Peers& native) : engine_(engine), native_(native) {
  engine.onCredentialsChanged([this] {
    for (const auto& connection : all()) connection->onCredentialsChanged();
  });
}

StockPeers::~StockPeers() = default;

Result<std::string> StockPeers::listen(std::string_view text) {
  if (!open_) return open_.error();
  const auto port = Port::parse(text);
  if (!port) return port.error();
  auto acceptor = engine_.loop().environment().listen(
      port->address, [this, actor = port->actor](auto stream) { accept(std::move(stream), actor); });
  if (!acceptor) return acceptor.error().withContext(concat("cannot listen on ", printable(trim(text))));
  return print(acceptors_.emplace_back(*std::move(acceptor))->address());
}

// A stock client need not speak until it has a call to make, so silence alone is no fault.
void StockPeers::accept(Result<std::unique_ptr<ByteStream>> stream, const std::string& actor) {
  if (!stream) return engine_.loop().log(LogLevel::Warning, stream.error().message());
  for (const size_t limit = handshakeLimit(engine_.loop()); silentCount_ >= limit;)
    silent_.front()->closeNow(Error(ErrorCode::Overloaded, "it was silent, and made way (maxHandshakes)"));
  const Status refusal = checkRoom("the peer");
  const Address from = (*stream)->peerAddress();
  Connection& connection = add(printable(print(from.isUnix ? (*stream)->localAddress() : from)));
  connection.Listed<Connection>::unlink();
  silent_.pushBack(connection);
  ++silentCount_;
  connection.accept(*std::move(stream), actor, refusal);
}

Status StockPeers::checkRoom(std::string_view whose) const {
  Loop& loop = engine_.loop();
  const size_t count = engine_.connectionCount() + connectionCount_;
  if (count >= kAssuredConnections && loop.environment().descriptorRoom().spare <= 0)
    return hostShareError().withContext(concat(whose, " can have no more connections"));
  if (count < loop.options().maxConnections) return {};
  return Error(ErrorCode::Overloaded,
               concat(whose, " has reached maxConnections (", loop.options().maxConnections, ")"));
}

Connection& StockPeers::add(std::string peerName) {
  auto* connection = new Connection(*this, std::move(peerName), native_.nextSessionNumber());
  connections_.pushBack(*connection);
  ++connectionCount_;
  return *connection;
}

void StockPeers::onGreeted(Connection& connection) {
  if (connection.bootstrapActor().empty()) return;
  --silentCount_;
  connection.Listed<Connection>::unlink();
  connections_.pushBack(connection);
}

void StockPeers::forget(Connection& connection) {
  if (!connection.greeted() && !connection.bootstrapActor().empty()) --silentCount_;
  --connectionCount_;
  connection.Listed<Connection>::unlink();
  native_.node().checkDrain();
}

Bootstrap& StockPeers::bootstrapOf(const Address& address) {
  Bootstrap*& bootstrap = bootstraps_[print(address)];
  if (bootstrap == nullptr) bootstrap = new Bootstrap(*this, address);
  return *bootstrap;
}

Rc<PeerChannel> StockPeers::channelTo(const Address& address) {
  return Rc<PeerChannel>(&bootstrapOf(address));
}

AnyRef StockPeers::connect(const Address& address) {
  Bootstrap& bootstrap = bootstrapOf(address);
  AnyRef ref = bootstrap.reference();
  // If this fails, the first call tries again and reports why.
  (void)bootstrap.connect();
  return ref;
}

std::vector<Rc<Connection>> StockPeers::all() const {
  std::vector<Rc<Connection>> found;
  for (const List<Connection>* list : {&connections_, &silent_}) {
    for (Connection& connection : *list) found.emplace_back(&connection);
  }
  return found;
}

std::vector<ConnectionInfo> StockPeers::connections() const {
  std::vector<ConnectionInfo> found;
  for (const Connection& connection : connections_) {
    if (connection.isOpen()) found.push_back(connection.info());
  }
  return found;
}

std::vector<PeerStatistics> StockPeers::statistics() const {
  std::vector<PeerStatistics> found;
  for (const Connection& connection : connections_) {
    if (connection.isOpen()) found.push_back(connection.statistics());
  }
  return found;
}

void StockPeers::addTo(Gauges& gauges) const {
  gauges.connections += connectionCount_;
  for (Connection& connection : connections_) gauges.outgoingCalls += connection.questions().size();
  for (const auto& [name, bootstrap] : bootstraps_) gauges.queuedCalls += bootstrap->queuedCalls();
}

void StockPeers::stopListening() {
  acceptors_.clear();
  while (Connection* connection = silent_.front())
    connection->closeNow(Error(ErrorCode::Disconnected, "the peer is shutting down"));
}

void StockPeers::close(const Error& why) {
  if (open_) open_ = why;
  stopListening();
  for (const auto& connection : all()) connection->abort(why);
}

void StockPeers::cutOff(const Error& why) {
  close(why);
  for (const auto& connection : all()) connection->closeNow(why);
}

}  // namespace errand::detail::stock
