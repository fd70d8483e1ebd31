#include <errand/rpc/core/session.h>

#include <errand/rpc/client/outgoing_call.h>
#include <errand/rpc/core/node_core.h>
#include <errand/rpc/server/incoming_call.h>
#include <errand/transport/base/text.h>

namespace errand::detail {
namespace {

constexpr size_t kCallsThatFitTheCache = 256;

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

Session::Session(NodeCore& node, Connection& connection, std::string key, std::optional<Address> dialled)
    : node_(&node),
      connection_(&connection),
      streams_(node.loop().options().maxActorsPerConnection),
      key_(std::move(key)),
      dialled_(std::move(dialled)),
      number_(node.nextSessionNumber()),
      wasOpen_(connection.state() != Connection::State::Opening) {
  retain();
  connection.setObserver(this);
}

Session::~Session() = default;

ConnectionInfo Session::info() const {
  return {connection_->peerName(), connection_->transport(), connection_->transportReason(),
          connection_->identity()};
}

bool Session::peerIsOnThisHost() const {
  const Address& peer = connection_->peerAddress();
  return isLocal() || peer.isLoopback() || peer.host == connection_->localAddress().host;
}

bool Session::isOpenToOutside() const {
  return connection_->state() == Connection::State::Open && !connection_->peerAddress().isInternal();
}

void Session::onSending(const ReferenceTable& references) {
  if (!dialled_) return;
  for (const Rc<Reference>& reference : references) {
    if (const ActorCell* cell = reference ? reference->actorHere() : nullptr)
      sentActors_[cell->id()] = cell->token();
  }
}

Status Session::checkMayCall(const Binding& binding) const {
  if (!dialled_) [[likely]]
    return {};
  // Neither error says whether the actor exists.
  if (!binding.name().empty())
    return Error(ErrorCode::PermissionDenied, "a node serves no names over a connection that it dialled");
  const auto sent = sentActors_.find(binding.actor());
  return sent != sentActors_.end() && sent->second == binding.token() ? Status() : binding.noActor();
}

bool Session::unused() const {
  const auto bound = [](const Rc<Binding>& binding) { return static_cast<bool>(binding); };
  return channels_.empty() && holds_.empty() && connection_->inbox().openReceives() == 0 &&
         std::none_of(bindings_.begin(), bindings_.end(), bound);
}

void Session::onOpen() {
  wasOpen_ = true;
  node_->backoff().onConnected(key_);
  std::vector<Rc<Channel>> channels;
  for (Channel& channel : channels_) channels.emplace_back(&channel);
  for (const auto& channel : channels) channel->onSessionOpen();
}

// References by name go to whichever node has the address. Those by identity have no other way to this one.
void Session::onSuperseded() {
  node_->stopReusing(*this);
  for (Channel& channel : channels_) {
    if (!channel.isPromised() && !channel.target().name.empty()) channel.leaveSession();
  }
  if (unused() && calls_.empty()) connection_->close();
}

void Session::onClosed(const Error& error) {
  node_->forget(*this);
  if (!wasOpen_) node_->backoff().onFailed(key_);
  while (Channel* channel = channels_.popFront()) channel->onSessionClosed(error, wasOpen_);
  calls_.forEach([&](OutgoingCall& call) { call.onSessionClosed(error); });
  for (const Rc<Binding>& binding : std::exchange(bindings_, {})) {
    while (IncomingCall* call = binding ? binding->calls.popFront() : nullptr) call->onCallerGone(error);
  }
  unfinished_.clear();
  holds_.onClosed();
  release();
}

void Session::onMessage(Arrival& arrival) {
  if (arrival.handler == wire::kCall) return onCall(arrival);
  if (arrival.handler == wire::kReply) return onReply(arrival);
  onNotification(arrival);
}

[[gnu::hot, gnu::flatten]] void Session::onCall(Arrival& arrival) {
  if (IncomingCall::tryAdmitPlain(*this, arrival)) [[likely]]
    return;
  if (Status status = IncomingCall::admit(*this, arrival); !status) [[unlikely]] {
    arrival.refuse(status.error());
    node_->events().onRefused(*this, arrival, status.error());
  }
}

[[gnu::hot, gnu::flatten]] void Session::onReply(Arrival& arrival) {
  ByteReader reader(arrival.header);
  const auto header = reader.read<wire::ReplyHeader>();
  OutgoingCall* call = calls_.find(header.call);
  if (call == nullptr || !reader.ok() || call->sessionAwaitingAnswer() == nullptr) [[unlikely]] {
    return arrival.refuse(Error(ErrorCode::Protocol, "the reply answers no call"));
  }
  if (calls_.size() > kCallsThatFitTheCache) [[unlikely]] {
    if (const OutgoingCall* later = calls_.likelyAfter(header.call, 12))
      prefetch<sizeof(OutgoingCall)>(later);
    if (const OutgoingCall* soon = calls_.likelyAfter(header.call, 4)) soon->prefetchWaiter();
  }
  const bool plain = header.errorCode == 0 && header.flags == 0 && reader.rest().empty();
  if (!plain || !call->tryEndPlain(arrival)) [[unlikely]]
    call->onReply(arrival, header, reader.rest());
}

void Session::onNotification(const Arrival& arrival) {
  // Refusing would not do: after a bad Bind, the calls that follow would reach the wrong actor.
  if (!applyNotification(arrival))
    connection_->abort(Error(ErrorCode::Protocol, "a message about channels or references broke the rules"));
}

bool Session::applyNotification(const Arrival& arrival) {
  ByteReader reader(arrival.header);
  if (!arrival.isWhole()) return false;
  switch (arrival.handler) {
    case wire::kBind: {
      const auto name = reader.read<wire::ActorName>();
      return reader.ok() && arrival.payloadBytes <= wire::kMaxActorNameBytes &&
             addBinding(name.channel,
                        Rc(new Binding(std::string(asText(arrival.payload())), name.actor, name.token)));
    }
    case wire::kBindPromise: {
      const auto name = reader.read<wire::PromiseName>();
      return reader.ok() && onBindPromise(name, arrival.payload());
    }
    case wire::kUnbind: {
      const uint32_t channel = reader.read<wire::CallName>().channel;
      // One that still has calls stays, so that a caller cannot escape its window.
      const Binding* bound = binding(channel);
      if (bound != nullptr && bound->window.empty() && bound->monitors.empty()) bindings_[channel].reset();
      break;
    }
    case wire::kCancel:
      if (IncomingCall* call = findCall(reader.read<wire::CallName>())) {
        call->interrupt(Error(ErrorCode::Cancelled, "the caller cancelled it"));
      }
      break;
    case wire::kFinish:
      unfinished_.erase(reader.read<wire::CallName>().call);
      break;
    case wire::kEndStream:
      streams_.end(reader.read<uint64_t>());
      break;
    default: {
      const auto name = reader.read<wire::ActorName>();
      (holds_.*(arrival.handler == wire::kRetain ? &Holds::onRetain : &Holds::onRelease))(name.actor,
                                                                                          name.token);
    }
  }
  return reader.ok();
}

bool Session::addBinding(uint32_t channel, const Rc<Binding>& made) {
  if (channel > bindings_.size() || channel >= node_->loop().options().maxActorsPerConnection ||
      binding(channel) != nullptr) {
    return false;
  }
  if (channel == bindings_.size()) bindings_.emplace_back();
  bindings_[channel] = made;
  return true;
}

bool Session::onBindPromise(const wire::PromiseName& name, Bytes encodedPath) {
  if (encodedPath.size() > 2 * wire::kMaxPathFields || encodedPath.size() % 2 != 0) return false;
  FieldPath path;
  for (ByteReader fields(encodedPath); !fields.rest().empty();) path.push_back(fields.read<uint16_t>());
  IncomingCall* parent = findCall(name.parent);
  if (const auto answered = unfinished_.find(name.parent.call); answered != unfinished_.end())
    parent = answered->second.get();
  const Rc<Binding> promise(new Binding(std::move(path)));
  if (!addBinding(name.channel, promise)) return false;
  if (parent != nullptr) {
    parent->promiseTo(*promise);
  } else {
    // It was refused, or answered with no references.
    promise->keep(*node_, {});
  }
  return true;
}

// Cancels are mostly of the oldest calls and promises of the newest, so a search saves every call an index.
IncomingCall* Session::findCall(const wire::CallName& name) const {
  const Binding* bound = binding(name.channel);
  if (bound == nullptr || bound->calls.empty()) return nullptr;
  if (bound->calls.back()->id() == name.call) return bound->calls.back();
  for (IncomingCall& call : bound->calls) {
    if (call.id() == name.call) return &call;
  }
  return nullptr;
}

Result<uint32_t> Session::takeChannelId() {
  if (!vacantChannelIds_.empty()) {
    const uint32_t id = vacantChannelIds_.back();
    vacantChannelIds_.pop_back();
    return id;
  }
  if (channelIdsUsed_ < connection_->peer().maxActors) return channelIdsUsed_++;
  return Error(ErrorCode::Overloaded,
               concat("this connection has reached the peer's maxActorsPerConnection (",
                      connection_->peer().maxActors, ")"));
}

Result<uint32_t> Session::bind(const Target& target) {
  auto id = takeChannelId();
  if (id)
    notify(wire::kBind, bytesOf(wire::ActorName{*id, target.actor, target.token}), textBytes(target.name));
  return id;
}

Result<uint32_t> Session::bindPromise(wire::CallName parent, Bytes path) {
  auto id = takeChannelId();
  if (id) notify(wire::kBindPromise, bytesOf(wire::PromiseName{*id, parent}), path);
  return id;
}

void Session::unbind(uint32_t channel) {
  notify(wire::kUnbind, bytesOf(wire::CallName{channel, 0}));
  vacantChannelIds_.push_back(channel);
}

void Session::notify(uint16_t handler, Bytes header, Bytes payload) {
  Outbox& outbox = connection_->outbox();
  if (!outbox.trySend(handler, header, payload)) outbox.send(*new Notification(handler, header, payload));
}

Status Session::checkRoomForReply() const {
  const uint64_t limit = node_->loop().options().maxOpenReplies;
  if (largeReplies_ < limit && unfinished_.size() < limit) return {};
  return Error(ErrorCode::Overloaded,
               concat("the caller has left maxOpenReplies (", limit, ") large replies unread"));
}

void Session::keepUntilFinished(IncomingCall& call) {
  if (connection_->state() != Connection::State::Closed) unfinished_[call.id()] = Rc(&call);
}

}  // namespace errand::detail
