#include <errand/protocols/connection/engine.h>

#include <errand/protocols/connection/renewal.h>
#include <errand/transport/accept_limits.h>
#include <errand/transport/base/text.h>
#include <errand/transport/tls/tls.h>

namespace errand::detail {

Engine::Engine(const Options& options, std::unique_ptr<Environment> environment)
    : loop_(options.effective().value(), std::move(environment)),
      transports_(loop_),
      facts_(PeerFacts::of(loop_.options(), loop_.environment().random() | 1, transports_.enabled())),
      handshakes_(loop_,
                  [this](auto stream, bool inHostShare) { startAccepted(std::move(stream), inHostShare); }) {
  if (loop_.options().tls.empty()) return;
  tls_ = Tls::load(loop_.options().tls).value();
  // It may yet be replaced, or come into its time.
  if (Status status = tls_->checkDates(); !status) loop_.log(LogLevel::Warning, status.error().message());
}

Engine::~Engine() = default;

Status Engine::setCredentials(const Credentials& credentials) {
  auto loaded = loadReplacement(tls_ != nullptr, credentials);
  if (loaded) useCredentials(credentials, *loaded);
  return loaded.status();
}

Result<std::shared_ptr<Tls>> Engine::loadReplacement(bool hasTls, const Credentials& credentials) {
  if (!hasTls || credentials.empty()) {
    return Error(ErrorCode::InvalidArgument, concat("TLS cannot be turned ", hasTls ? "off" : "on",
                                                    " in a running node; see Options::tls"));
  }
  auto loaded = Tls::load(credentials);
  if (!loaded) return loaded.error();
  if (Status status = (*loaded)->checkDates(); !status) return status.error();
  return loaded;
}

void Engine::useCredentials(const Credentials& credentials, std::shared_ptr<Tls> loaded) {
  loop_.showCredentials(credentials);
  if (loaded->sameAs(*tls_)) return;
  tls_ = std::move(loaded);
  if (onCredentialsChanged_) onCredentialsChanged_();
  for (const Rc<Connection>& connection : connections()) {
    if (connection->handshake_) connection->handshake_->onCredentialsChanged();
    if (connection->renewal_ && connection->status()) connection->renewal_->onCredentialsChanged();
  }
}

void Engine::setHandler(uint16_t id, MessageHandler* handler) {
  if (id >= handlers_.size()) handlers_.resize(id + 1);
  handlers_[id] = handler;
}

Result<Address> Engine::listen(std::string_view text) {
  if (!running_) return running_.error();
  const auto address = Address::parse(text);
  if (!address) return address.error();
  const auto bound = handshakes_.listen(*address);
  return bound ? bound : bound.error().withContext(concat("cannot listen on ", printable(trim(text))));
}

void Engine::stopListening() {
  handshakes_.stopListening();
  while (Connection* connection = greeting_.front()) {
    connection->fail(Error(ErrorCode::Disconnected, "this node has stopped listening"));
  }
}

Connection& Engine::add(std::string peerName, bool dialled) {
  auto* connection = new Connection(*this, std::move(peerName), dialled);
  connection->retain();
  (dialled ? connections_ : greeting_).pushBack(*connection);
  ++connectionCount_;
  return *connection;
}

void Engine::startAccepted(std::unique_ptr<ByteStream> stream, bool inHostShare) {
  const Address from = stream->peerAddress();
  add(printable((from.isUnix ? stream->localAddress() : from).toString()), false)
      .startHandshake()
      .accept(std::move(stream), inHostShare);
}

// Peers that have been welcomed count, or many handshakes at once would all find room.
Status Engine::checkRoom(std::string_view whose, bool inHostShare) const {
  const size_t connections = connectionCount_ - handshakes_.size();
  if (inHostShare && connections >= kAssuredConnections)
    return hostShareError().withContext(concat(whose, " can have no more connections"));
  if (connections + lingeringCount_ < loop_.options().maxConnections) return {};
  return Error(
      ErrorCode::Overloaded,
      concat(whose, " has reached maxConnections (", loop_.options().maxConnections, ")",
             lingeringCount_ > 0 ? ", counting closed ones whose messages wait past maxKeptBytes" : ""));
}

Status Engine::checkMayContinue(const ByteVector& streamName) const {
  if (acceptedStreams_.contains(streamName)) return {};
  return Error(ErrorCode::NotFound,
               "the listener does not have the connection that this stream is to continue");
}

Result<Rc<Connection>> Engine::connect(const Address& address, uint64_t wantedIncarnation) {
  if (!running_) return running_.error();
  if (Status status = checkRoom("this node", loop_.environment().descriptorRoom().spare <= 0); !status)
    return status.error();
  Connection& connection = add(address.toString(), true);
  connection.startHandshake().dial(address, wantedIncarnation);
  return Rc(&connection);
}

Rc<Connection> Engine::connectToSelf() {
  Rc connection(&add("this node", true));
  Agreement agreement;
  agreement.upgrade = transports_.linkToSelf();
  agreement.peer = facts_;
  agreement.identity.proof = PeerIdentity::Proof::SameNode;
  agreement.version = wire::kNewestVersion;
  agreement.transport = "local";
  connection->open(std::move(agreement));
  return connection;
}

Result<Rc<Connection>> Engine::adopt(Agreement agreement, std::string peerName, bool dialled) {
  if (!running_) return running_.error();
  Rc connection(&add(std::move(peerName), dialled));
  connection->open(std::move(agreement));
  return connection;
}

std::vector<Rc<Connection>> Engine::connections() const {
  std::vector<Rc<Connection>> all;
  for (const List<Connection>* list : {&connections_, &greeting_}) {
    for (Connection& connection : *list) all.emplace_back(&connection);
  }
  return all;
}

void Engine::onOpened(Connection& connection) {
  if (connection.dialled()) return;
  connection.unlink();
  connections_.pushBack(connection);
  if (onAccepted_) onAccepted_(connection);
}

void Engine::onClosed(Connection& connection) {
  --connectionCount_;
  connection.unlink();
  closed_.pushBack(connection);
  loop_.atTurnEnd(graveyardJob_);
}

void Engine::shutDown(const Error& why) {
  running_ = why;
  stopListening();
  loop_.flush();
  while (Connection* connection = connections_.front()) connection->abort(why);
  loop_.flush();
  transports_.shutDown();
}

void Engine::bury(std::unique_ptr<Link> link) {
  if (!link) return;
  link->close();
  deadLinks_.push_back(std::move(link));
  loop_.atTurnEnd(graveyardJob_);
}

void Engine::bury(std::unique_ptr<Handshake> handshake) {
  if (!handshake) return;
  deadHandshakes_.push_back(std::move(handshake));
  loop_.atTurnEnd(graveyardJob_);
}

void Engine::emptyGraveyard() {
  deadLinks_.clear();
  deadHandshakes_.clear();
  while (Connection* connection = closed_.popFront()) connection->release();
}

}  // namespace errand::detail
