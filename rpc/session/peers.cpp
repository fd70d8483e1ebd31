#include <errand/rpc/session/peers.h>

#include <errand/transport/base/text.h>
#include <errand/transport/environment.h>

namespace errand::detail {

Peers::Peers(Engine& engine, Directory& directory)
    : engine_(engine),
      directory_(directory),
      budget_(engine.loop(), engine.loop().options().maxMemoryBytes),
      backoff_(engine.loop()) {
  engine.setHandler(wire::kCall, &callHandler_);
  engine.setHandler(wire::kReply, &replyHandler_);
  for (uint16_t id = wire::kCancel; id <= wire::kLastRpcHandler; ++id)
    engine.setHandler(id, &notificationHandler_);
  engine.onAccepted([this](Connection& connection) { addSession(connection, ""); });
  directory.onHealthChanged([this] {
    for (Session& session : sessions_) session.tellHealth();
  });
}

[[gnu::hot, gnu::flatten]] void Peers::CallHandler::onMessage(Arrival& arrival) {
  Session::of(arrival.connection).server().onCall(arrival);
}

void Peers::CallHandler::onTurnedAway(Arrival& arrival, const Error& why) {
  Session::of(arrival.connection).server().refuse(arrival, why);
}

[[gnu::hot, gnu::flatten]] void Peers::ReplyHandler::onMessage(Arrival& arrival) {
  Session::of(arrival.connection).carrier().onReply(arrival);
}

void Peers::NotificationHandler::onMessage(Arrival& arrival) {
  Session::of(arrival.connection).onNotification(arrival);
}

Rc<Channel> Peers::channelTo(Target target) {
  if (!directory_.isOwn(target)) return remoteChannelTo(std::move(target));
  // However a reference to an actor here was come by, its calls take one channel, and so stay in order.
  target.addresses.clear();
  Channel*& channel = channels_[target.key()];
  if (channel == nullptr) {
    const Rc<LocalCarrier> carrier = local_ ? local_ : Rc(new LocalCarrier(directory_));
    if (open_) {
      local_ = carrier;
    } else {
      carrier->close(open_.error());
    }
    channel = &carrier->makeChannel(std::move(target), channels_);
  }
  return Rc(channel);
}

Rc<NativeChannel> Peers::remoteChannelTo(Target target) {
  Channel*& channel = channels_[target.key()];
  if (channel == nullptr) channel = new NativeChannel(*this, std::move(target), channels_);
  return Rc(static_cast<NativeChannel*>(channel));
}

Rc<Reference> Peers::referenceTo(Target target, bool holding) {
  ActorCell* cell = holding ? directory_.findOwn(target) : nullptr;
  return Rc(
      new Reference(*channelTo(std::move(target)), cell != nullptr ? holdLocally(*cell) : Rc<Counted>()));
}

Status Peers::applyDialFilter(Address& address) const {
  if (!dialFilter_) return {};
  try {
    if (dialFilter_(address.toString())) {
      address.foreign = false;
      return {};
    }
  } catch (...) {
    return describeException().withContext("the dial filter threw");
  }
  return Error(ErrorCode::PermissionDenied,
               concat("the dial filter does not allow ", printable(address.toString())));
}

Session& Peers::addSession(Connection& connection, std::string key, std::optional<Address> dialled) {
  auto* session = new Session(*this, connection, std::move(key), std::move(dialled));
  sessions_.pushBack(*session);
  if (connection.dialled()) dialled_[session->key()] = session;
  return *session;
}

Result<Session*> Peers::sessionTo(const Address& address, uint64_t wanted, DialBackoff::Record& last) {
  if (!open_) return open_.error();
  std::string key = address.toString();
  auto found = dialled_.find(key);
  // A connection that this node made for itself may lead where a foreign address must not.
  if (address.foreign && (found == dialled_.end() || !found->second->isOpenToOutside()))
    found = dialled_.find(key += " foreign");
  if (wanted != 0 && (found == dialled_.end() || found->second->connection().peer().incarnation != wanted)) {
    found = dialled_.find(key += concat(" ", wanted));
  }
  last = backoff_.recordOf(key);
  if (found != dialled_.end()) return found->second;
  if (last.wait > Duration(0)) return nullptr;
  Loop& loop = node().loop();
  if (engine_.connectionCount() >= loop.options().maxConnections ||
      loop.environment().descriptorRoom().spare <= 0)
    closeAnUnusedSession();
  const auto connection = engine_.connect(address, wanted);
  if (!connection) return connection.error();
  return &addSession(**connection, std::move(key), address);
}

Result<Session*> Peers::sessionToMember(uint64_t incarnation) {
  if (!open_) return open_.error();
  const size_t member = *group_->indexOf(incarnation);
  std::string key = concat("member ", member);
  if (const auto found = dialled_.find(key); found != dialled_.end()) return found->second;
  const auto connection = group_->connect(member);
  if (!connection) return connection.error();
  return &addSession(**connection, std::move(key));
}

// A connection outlives the references that used it, in case more come, until its place is needed.
void Peers::closeAnUnusedSession() {
  for (const Session& session : sessions_) {
    if (!session.connection().dialled() || !session.unused()) continue;
    return session.connection().abort(
        Error(ErrorCode::Disconnected, "it was unused, and its place was needed"));
  }
}

void Peers::stopReusing(const Session& session) {
  const auto found = dialled_.find(session.key());
  if (found != dialled_.end() && found->second == &session) dialled_.erase(found);
}

void Peers::forget(Session& session) {
  session.unlink();
  stopReusing(session);
  node().checkDrain();
}

void Peers::close(const Error& why) {
  open_ = why;
  if (local_) local_->close(why);
}

void Peers::release() {
  local_.reset();
  group_.reset();
  dialFilter_ = nullptr;
}

}  // namespace errand::detail
