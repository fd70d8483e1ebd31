#include <errand/rpc/session/session.h>

#include <errand/rpc/session/peers.h>

namespace errand::detail {
namespace {

/// A copy of a small message that has to wait for the link.
class Notification final : public Send {
 public:
  Notification(uint16_t id, Bytes headerBytes, Bytes payloadBytes) {
    append(bytes_, headerBytes);
    append(bytes_, payloadBytes);
    handler = id;
    protocol = Protocol::Eager;
    header = Bytes(bytes_).first(headerBytes.size());
    payload = Bytes(bytes_).last(payloadBytes.size());
  }

 private:
  void onFinished(const Status&) override { delete this; }
  ByteVector bytes_;
};

}  // namespace

Session::Session(Peers& peers, Connection& connection, std::string key, std::optional<Address> dialled)
    : Caller(peers.directory(), peers.budget()),
      peers_(peers),
      connection_(&connection),
      key_(std::move(key)),
      dialled_(std::move(dialled)),
      number_(peers.nextSessionNumber()),
      wasOpen_(connection.state() != Connection::State::Opening) {
  retain();
  connection.setObserver(this);
}

Session::~Session() = default;

ConnectionInfo Session::info() const {
  return {connection_->peerName(), connection_->transport(), connection_->transportReason(),
          connection_->identity(), connection_->transportPath()};
}

bool Session::peerIsOnThisHost() const {
  const Address& peer = connection_->peerAddress();
  return isToMember() || peer.isLoopback() || peer.host == connection_->localAddress().host;
}

bool Session::isOpenToOutside() const {
  return connection_->state() == Connection::State::Open && !connection_->peerAddress().isInternal();
}

void Session::onSending(const ActorCell& cell) {
  if (dialled_) sentActors_[cell.id()] = cell.token();
}

Status Session::checkMayCall(const Responder::ActorAddress& address) const {
  if (!dialled_) return {};
  // Neither error says whether the actor exists.
  if (!address.name.empty())
    return Error(ErrorCode::PermissionDenied, "a node serves no names over a connection that it dialled");
  const auto sent = sentActors_.find(address.actor);
  return sent != sentActors_.end() && sent->second == address.token ? Status() : noActor("");
}

bool Session::unused() const {
  return channels_.empty() && waiters_.empty() && holds_.empty() &&
         connection_->inbox().openReceives() == 0 && !server_.hasBindings() &&
         connection_->observer(Connection::Use::Messaging) == nullptr;
}

void Session::closeWhenUnused() {
  unwanted_ = true;
  if (connection_->state() != Connection::State::Closed) node().loop().startTimer(closeTimer_, Duration(0));
}

void Session::closeIfUnused() {
  if (unused()) {
    peers_.stopReusing(*this);
    return connection_->close();
  }
  // Nothing tells when the last bulk field of a reply has been taken.
  if (channels_.empty() && connection_->inbox().openReceives() > 0)
    node().loop().startTimer(closeTimer_, node().loop().options().graceTime);
}

void Session::watchHealth() {
  if (!std::exchange(watchesHealth_, true)) notify(wire::kWatchHealth, {});
}

void Session::tellHealth() {
  if (!toldHealth_) return;
  const Health health = directory().health().state;
  if (std::exchange(*toldHealth_, health) != health)
    notify(wire::kHealth, bytesOf(static_cast<uint32_t>(health)));
}

void Session::onOpen() {
  const Rc<Session> self(this);
  wasOpen_ = true;
  peers_.backoff().onConnected(key_);
  while (SessionWaiter* waiter = waiters_.popFront()) waiter->onSettled({});
}

// References by name go to whichever node has the address. Those by identity have no other way to this one.
void Session::onSuperseded() {
  peers_.stopReusing(*this);
  for (NativeChannel& channel : channels_) {
    if (!channel.isPromised() && !channel.target().name.empty()) channel.leaveSession();
  }
  if (unused() && carrier_.callsInFlight() == 0) connection_->close();
}

void Session::onClosed(const Error& error) {
  peers_.forget(*this);
  closeTimer_.stop();
  if (!wasOpen_) peers_.backoff().onFailed(key_, error);
  while (SessionWaiter* waiter = waiters_.popFront()) waiter->onSettled(error);
  while (NativeChannel* channel = channels_.popFront()) channel->onSessionClosed(error);
  carrier_.onClosed(error);
  server_.onClosed(error);
  replies_.onClosed();
  holds_.onClosed();
  release();
}

void Session::onNotification(const Arrival& arrival) {
  // Refusing would not do: after a bad Bind, the calls that follow would reach the wrong actor.
  const Rc<Session> self(this);
  if (!applyNotification(arrival))
    return connection_->abort(
        Error(ErrorCode::Protocol, "a message about channels or references broke the rules"));
  onLessUsed();
}

bool Session::applyNotification(const Arrival& arrival) {
  ByteReader reader(arrival.header);
  if (!arrival.isWhole()) return false;
  switch (arrival.handler) {
    case wire::kBind: {
      const auto name = reader.read<wire::ActorName>();
      return reader.ok() && server_.onBind(name, arrival.payload());
    }
    case wire::kBindPromise: {
      const auto name = reader.read<wire::PromiseName>();
      return reader.ok() && server_.onBindPromise(name, arrival.payload());
    }
    case wire::kUnbind:
      server_.onUnbind(reader.read<wire::CallName>().channel);
      break;
    case wire::kCancel:
      server_.onCancel(reader.read<wire::CallName>());
      break;
    case wire::kFinish:
      replies_.onFinish(reader.read<wire::CallName>().call);
      break;
    case wire::kEndStream:
      streams().end(reader.read<uint64_t>());
      break;
    case wire::kWatchHealth:
      // Once only, or a peer that reads nothing could have answers pile up.
      if (toldHealth_ || dialled_) return false;
      toldHealth_ = directory().health().state;
      notify(wire::kHealth, bytesOf(static_cast<uint32_t>(*toldHealth_)));
      break;
    case wire::kHealth: {
      const auto health = reader.read<uint32_t>();
      if (!watchesHealth_) return false;
      // Only Serving is healthy, whatever later releases add.
      peerHealth_ = health <= static_cast<uint32_t>(Health::Draining) ? static_cast<Health>(health)
                                                                      : Health::NotServing;
      for (NativeChannel& channel : channels_) channel.tellWatchers({});
      break;
    }
    default: {
      const auto name = reader.read<wire::ActorName>();
      (holds_.*(arrival.handler == wire::kRetain ? &Holds::onRetain : &Holds::onRelease))(name.actor,
                                                                                          name.token);
    }
  }
  return reader.ok();
}

void Session::notify(uint16_t handler, Bytes header, Bytes payload) {
  Outbox& outbox = connection_->outbox();
  if (!outbox.trySend(handler, header, payload)) outbox.send(*new Notification(handler, header, payload));
}

}  // namespace errand::detail
